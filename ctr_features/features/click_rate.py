"""A value's smoothed click rate. It comes from other rows only: see `model/cross_fitting.py`."""

import math
from dataclasses import dataclass
from typing import Literal

from ctr_features.features.base import KEYS, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.cross_fitting import count_by_part
from ctr_features.model import cross_fitting
from ctr_features.model.steps import Bins, Scale

_WIDEST_LOG_RATIO = 4


def log_edges(bin_width: float) -> list[float]:
    """Edges at equal steps, with 0 in the middle of a bin."""
    steps = math.ceil(_WIDEST_LOG_RATIO / bin_width)
    return [round((step + 0.5) * bin_width, 9) for step in range(-steps, steps)]


@dataclass(frozen=True, kw_only=True)
class ClickRate(Feature):
    # In clicks, not rows, so that one default suits a click rate of 25% and of 0.1%.
    smoothing: float = bounded(5.0, 1e-3)
    min_frequency: int = bounded(2, 1)
    bin_width: float = bounded(0.2, 0.01, _WIDEST_LOG_RATIO)
    output: Literal["bins", "rate", "log_ratio"] = "bins"
    weight: float = bounded(1.0, 1e-3, 1e3)  # of a log ratio, against the 1 of other fields
    accepts = KEYS
    takes_column_name = False
    is_number_to_trees = True

    @property
    def gives(self) -> str:
        return "bins" if self.output == "bins" else "number"

    def fit(self, context: FitContext) -> Fit:
        inputs, folds, clicks = yield from count_by_part(context, self.min_frequency)
        settings = folds, self.min_frequency, float(self.smoothing), self.output != "rate", clicks.totals
        rate = context.add(cross_fitting.ClickRate, inputs, clicks.slot, *settings)
        if self.output != "bins":
            value = rate if self.output == "rate" else context.add(Scale, [rate], "log", 0.0, float(self.weight))
            return [FittedFeature(value, "number", ("number", rate))]
        # Fixed edges: fitted ones would carry every row's label to every row.
        edges = [round(math.exp(edge), 9) for edge in log_edges(self.bin_width)]
        return [FittedFeature(context.add(Bins, [rate], edges, False), "code", ("number", rate))]
