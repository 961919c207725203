"""Numbers as bins, or as normalised values."""

import dataclasses
import math
from collections.abc import Generator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.features.base import NUMERIC, Feature, Fit, FitContext, FittedFeature, Summarise, Summary, bounded
from ctr_features.model import steps

_FLAT = 1e-5  # values are written in millionths, so under ten steps are left between 0 and this


def log_squared_bins(context: FitContext, number: str) -> Generator[list[Any], list[Any], str]:
    """Adds the step. Dense indices end at the greatest bin seen in training, and hashed ones need no end."""
    top = None
    if context.is_dense:
        [summary] = yield [Summarise(number)]
        top = steps.LogSquared("", [], None).function()(max(summary.high, 3))
    return context.add(steps.LogSquared, [number], top)


@dataclass(frozen=True, kw_only=True)
class LogSquared(Feature):
    accepts = NUMERIC

    def fit(self, context: FitContext) -> Fit:
        code = yield from log_squared_bins(context, context.input)
        return [FittedFeature(code, "code", ("number", context.input))]


@dataclass(frozen=True, kw_only=True)
class Buckets(Feature):
    quantiles: int | None = bounded(None, 2, limits.BUCKETS)
    edges: list[float] = dataclasses.field(default_factory=list)
    accepts = NUMERIC

    def problem(self) -> str | None:
        if bool(self.quantiles) == bool(self.edges):
            return "quantiles (how many equal buckets) or edges (a list) must be set, and not both"
        if len(self.edges) > limits.BUCKETS or any(low >= high for low, high in pairwise(self.edges)):
            return f"edges must rise, and number {limits.BUCKETS:,} at most"
        return None

    def fit(self, context: FitContext) -> Fit:
        edges = self.edges
        if self.quantiles:
            [summary] = yield [Summarise(context.input, self.quantiles)]
            # An edge at the least value would leave an empty bucket below it, so it moves just above.
            edges = sorted(
                {max(edge, math.nextafter(summary.low, math.inf)) for edge in summary.quantiles} - {math.inf}
            )
        code = context.add(steps.Bins, context.inputs, [float(edge) for edge in edges], context.can_be_missing)
        return [FittedFeature(code, "code", ("number", context.input))]


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    scale: Literal["standard", "minmax", "log", "log_standard", "none"] = "standard"
    accepts = NUMERIC

    @property
    def gives(self) -> str:
        return "number"

    def fit(self, context: FitContext) -> Fit:
        value = context.input
        if self.scale in ("log", "log_standard"):
            value = context.add(steps.Scale, [value], "signed log1p", 0.0, 1.0)
        if self.scale not in ("log", "none"):
            [summary] = yield [Summarise(value)]
            shift, spread = summary.low, summary.high - summary.low
            if self.scale != "minmax" and spread:
                shift, spread = summary.mean, summary.deviation
            factor = 1 / spread if spread > 1e-300 else 0.0
            _check_not_flattened(context, summary, factor)
            value = context.add(steps.Scale, [value], None, shift, factor)
        elif self.scale == "none":
            value = context.add(steps.Scale, [value], None, 0.0, 1.0)
        return [FittedFeature(value, "number", ("number", context.input))]


def _check_not_flattened(context: FitContext, summary: Summary, factor: float) -> None:
    extreme = max(summary.low, summary.high, key=abs)
    if 0 < summary.typical < _FLAT * abs(extreme) and summary.typical * factor < _FLAT:
        marker = str(min(int(extreme), 2**63 - 1)) if extreme.is_integer() and abs(extreme) <= 2**63 else repr(extreme)
        raise FeatureError(
            f"features.{context.name}: beside the value {marker}, usual ones such as {summary.typical:g} would all be "
            f"scaled to the same number. If it means 'missing', list \"{marker}\" in input.null_values. "
            'If it is real, set scale = "log_standard".'
        )
