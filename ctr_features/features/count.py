"""How often a value was seen in other folds, or in earlier periods, in bins."""

from dataclasses import dataclass

from ctr_features.features.base import KEYS, CountValues, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.cross_fitting import count_by_fold
from ctr_features.features.timelines import by_period
from ctr_features.model import cross_fitting
from ctr_features.model.history import Frequent
from ctr_features.model.steps import Bins, LogSquared

_MOST_AFTER_UPDATES = 2**32  # counts grow with each, and the bins cannot


@dataclass(frozen=True, kw_only=True)
class Count(Feature):
    min_frequency: int = bounded(2, 1)
    base: float | None = bounded(None, 1.1)  # bins that grow by this factor, instead of log-squared ones
    accepts = KEYS
    takes_column_name = False
    is_number_to_trees = True

    def fit(self, context: FitContext) -> Fit:
        if period := context.spec.cross_fitting.period_seconds:
            figures = yield from by_period(context, period)
            count = context.add(Frequent, [figures.get("outcomes")], self.min_frequency)
            [counted] = yield [CountValues(context.input, self.min_frequency, self.min_frequency, limit=1)]
            most = sum(rows for _, rows in counted.commonest)
        else:
            inputs, folds, clicks = yield from count_by_fold(context, self.min_frequency)
            count, most = context.add(cross_fitting.Count, inputs, clicks.slot, folds, self.min_frequency), clicks.most
        most = _MOST_AFTER_UPDATES if context.spec.updatable else most
        if self.base:
            edges = [float(self.min_frequency)]
            while (edge := round(edges[-1] * self.base + 0.49)) <= most:
                edges.append(float(edge))
            code = context.add(Bins, [count], edges, False)
        else:
            code = context.add(LogSquared, [count], LogSquared("", [], None).function()(max(most, 3)))
        return [FittedFeature(code, "code", ("number", count))]
