"""How often a value was seen in other training rows, in bins. See `model/cross_fitting.py`."""

from dataclasses import dataclass

from ctr_features.features.base import KEYS, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.cross_fitting import count_by_part
from ctr_features.model import cross_fitting
from ctr_features.model.steps import Bins, LogSquared


@dataclass(frozen=True, kw_only=True)
class Count(Feature):
    min_frequency: int = bounded(2, 1)
    base: float | None = bounded(None, 1.1)  # bins that grow by this factor, instead of log-squared ones
    accepts = KEYS
    takes_column_name = False
    is_number_to_trees = True

    def fit(self, context: FitContext) -> Fit:
        inputs, folds, clicks = yield from count_by_part(context, self.min_frequency)
        count = context.add(cross_fitting.Count, inputs, clicks.slot, folds, self.min_frequency)
        if self.base:
            edges = [float(self.min_frequency)]
            while (edge := round(edges[-1] * self.base + 0.49)) <= clicks.most:
                edges.append(float(edge))
            code = context.add(Bins, [count], edges, False)
        else:
            code = context.add(LogSquared, [count], LogSquared("", [], None).function()(max(clicks.most, 3)))
        return [FittedFeature(code, "code", ("number", count))]
