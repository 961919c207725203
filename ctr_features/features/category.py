"""A dictionary of a column's frequent values."""

from dataclasses import dataclass
from typing import Literal

from ctr_features import limits
from ctr_features.features.base import KEYS, CountValues, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.model.lookups import Dictionary


@dataclass(frozen=True, kw_only=True)
class Category(Feature):
    min_frequency: int = bounded(1, 1)
    max_categories: int | None = bounded(None, 1, limits.VOCABULARY)
    fold_from: int | None = bounded(None, 1)
    missing: Literal["reserved", "value"] = "reserved"
    accepts = KEYS

    def problem(self) -> str | None:
        if self.fold_from and not 0 < self.min_frequency - self.fold_from <= limits.BUCKETS:
            return f"fold_from must be below min_frequency ({self.min_frequency}), by {limits.BUCKETS:,} at most"
        return None

    def fit(self, context: FitContext) -> Fit:
        floor = self.fold_from or self.min_frequency
        reserves_missing = self.missing == "reserved"
        limit = self.max_categories or limits.VOCABULARY + 1
        request = CountValues(context.input, self.min_frequency, floor, limit, reserves_missing)
        [counted] = yield [request]
        code = context.add(
            Dictionary, context.inputs, counted.slot, reserves_missing, [*request.codes.folded], counted.kept
        )
        return [FittedFeature(code, "code", ("category", context.input))]
