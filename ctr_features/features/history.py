"""Views, clicks, click rates and recency of a key, from the events before each row. See `model/history.py`."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from ctr_features import limits
from ctr_features.features.base import KEYS, Feature, FindSpan, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.rates import WIDEST_LOG_RATIO, ratio_edges
from ctr_features.features.timelines import KeyFigures, Timed, click_rate
from ctr_features.model.durations import ALL_TIME, duration_problem, seconds
from ctr_features.model.history import Since
from ctr_features.model.steps import Bins, Scale

FigureName = Literal["views", "clicks", "rate", "since_first", "since_last", "since_click"]
_COUNTS = {"views": ["views"], "clicks": ["clicks"], "rate": ["outcomes", "clicks"]}  # what each is made from
_TIMES = {"since_first": "first_seen", "since_last": "last_seen", "since_click": "last_click"}
_LAST_EDGE = 2**32


@dataclass(frozen=True, kw_only=True)
class History(Timed, Feature):
    figures: list[FigureName] = dataclasses.field(default_factory=lambda: [*_COUNTS, *_TIMES])  # type: ignore[list-item]
    windows: list[str] = dataclasses.field(default_factory=lambda: [ALL_TIME])
    output: Literal["bins", "number"] = "bins"
    base: float = bounded(2.0, 1.1)
    smoothing: float = bounded(5.0, 1e-3)
    bin_width: float = bounded(0.2, 0.01, WIDEST_LOG_RATIO)

    accepts = KEYS
    fewest_columns = 1
    is_number_to_trees = True

    @property
    def gives(self) -> str:
        return self.output

    @property
    def follows_time(self) -> bool:
        return True

    def problem(self) -> str | None:
        if not self.figures or len(set(self.figures)) < len(self.figures):
            return "figures must name one or more, each once"
        if not 0 < len(self.windows) <= limits.WINDOWS or len(set(self.windows)) < len(self.windows):
            return f"windows must name from 1 to {limits.WINDOWS}, each once"
        problems = (duration_problem("windows", each, 1) for each in self.windows if each != ALL_TIME)
        return self.timing_problem() or next(filter(None, problems), None)

    def parts(self) -> dict[str, Feature]:
        named = {
            figure if window == ALL_TIME else f"{figure}_{window.replace(' ', '')}": (figure, window)
            for figure in self.figures
            for window in (self.windows if figure in _COUNTS else [ALL_TIME])
        }
        return {
            name: _OneFigure(**vars(self), figure=figure, window=_seconds(window))
            for name, (figure, window) in named.items()
        }


@dataclass(frozen=True, kw_only=True)
class _OneFigure(History):
    figure: str
    window: int

    def fit(self, context: FitContext) -> Fit:
        yield [FindSpan()]
        figures = KeyFigures(context, context.inputs, self.timing(context), self._all_needed())
        as_bins = self.output == "bins"
        if self.figure == "rate":
            value = click_rate(figures, self.window, 1, self.smoothing, relative=as_bins)
        elif self.figure in _TIMES:
            value = context.add(Since, [context.time, figures.get(_TIMES[self.figure])])
        else:
            value = figures.get(self.figure, self.window)
        if not as_bins:
            return [FittedFeature(context.add(Scale, [value], None, 0.0, 1.0), "number", ("number", value))]
        # Fixed edges: fitted ones would carry later rows' labels to earlier rows.
        edges = ratio_edges(self.bin_width) if self.figure == "rate" else _growing_edges(self.base)
        return [FittedFeature(context.add(Bins, [value], edges, True), "code", ("number", value))]

    def _all_needed(self) -> list[tuple[str, int]]:
        """What all the table's figures are made from, so that they share one timeline."""
        counts = dict.fromkeys(name for figure in self.figures for name in _COUNTS.get(figure, []))
        times = [(_TIMES[figure], 0) for figure in self.figures if figure in _TIMES]
        return [(name, _seconds(window)) for window in self.windows for name in counts] + times


def _seconds(window: str) -> int:
    return 0 if window == ALL_TIME else seconds(window)


def _growing_edges(base: float) -> list[float]:
    edges = [1.0]
    while (edge := max(edges[-1] + 1, round(edges[-1] * base, 0))) <= _LAST_EDGE:
        edges.append(edge)
    return edges
