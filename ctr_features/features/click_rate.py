"""A value's smoothed click rate. It comes from other rows only: those of other folds, or of earlier periods."""

from dataclasses import dataclass
from typing import Literal

from ctr_features.features.base import KEYS, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.cross_fitting import count_by_fold
from ctr_features.features.rates import WIDEST_LOG_RATIO, ratio_edges
from ctr_features.features.timelines import by_period, click_rate
from ctr_features.model import cross_fitting
from ctr_features.model.steps import Bins, Scale


@dataclass(frozen=True, kw_only=True)
class ClickRate(Feature):
    # In clicks, not rows, so that one default suits a click rate of 25% and of 0.1%.
    smoothing: float = bounded(5.0, 1e-3)
    min_frequency: int = bounded(2, 1)
    bin_width: float = bounded(0.2, 0.01, WIDEST_LOG_RATIO)
    output: Literal["bins", "rate", "log_ratio"] = "bins"
    weight: float = bounded(1.0, 1e-3, 1e3)  # of a log ratio, against the 1 of other fields
    accepts = KEYS
    takes_column_name = False
    is_number_to_trees = True

    @property
    def gives(self) -> str:
        return "bins" if self.output == "bins" else "number"

    def fit(self, context: FitContext) -> Fit:
        settings = self.min_frequency, float(self.smoothing), self.output != "rate"
        if period := context.spec.cross_fitting.period_seconds:
            rate = click_rate((yield from by_period(context, period)), 0, *settings)
        else:
            inputs, folds, clicks = yield from count_by_fold(context, self.min_frequency)
            rate = context.add(cross_fitting.ClickRate, inputs, clicks.slot, folds, *settings, clicks.totals)
        if self.output != "bins":
            value = rate if self.output == "rate" else context.add(Scale, [rate], "log", 0.0, float(self.weight))
            return [FittedFeature(value, "number", ("number", rate))]
        # Fixed edges: fitted ones would carry every row's label to every row.
        edges = ratio_edges(self.bin_width)
        return [FittedFeature(context.add(Bins, [rate], edges, False), "code", ("number", rate))]
