"""A list, such as tags, as a bag with an L2 norm of 1."""

from dataclasses import dataclass

from ctr_features import limits
from ctr_features.features.base import CountValues, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.model.steps import Tags


@dataclass(frozen=True, kw_only=True)
class Bag(Feature):
    min_frequency: int = bounded(1, 1)
    max_categories: int = bounded(10_000, 1, limits.BAG_VOCABULARY)
    size: int | None = bounded(None, 1, limits.WIDTH)  # hash the items instead of keeping a dictionary
    accepts = frozenset({"list"})

    @property
    def gives(self) -> str:
        return "bag"

    def fit(self, context: FitContext) -> Fit:
        if self.size:
            return [FittedFeature(context.input, "key", ("category", context.input), self.size)]
        floor = self.min_frequency
        [counted] = yield [CountValues(context.input, floor, floor, self.max_categories, lists_values=True)]
        codes = context.add(Tags, context.inputs, [value for value, _ in counted.commonest], counted.slot)
        return [FittedFeature(codes, "code", ("category", context.input))]
