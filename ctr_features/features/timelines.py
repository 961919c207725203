"""What the features that look into the past have in common."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.features.base import FindSpan, FitContext
from ctr_features.model.durations import DAY, duration_problem, seconds
from ctr_features.model.history import Figure, LastClicks, Rate, Totals
from ctr_features.model.zones import LocalTime


class Timing(NamedTuple):
    """A `Timeline`'s clock and settings."""

    clock: str
    every: int
    delay: int
    keep: int | None
    skips_missing: bool


@dataclass(frozen=True, kw_only=True)
class Timed:
    """A feature's own cut-off, in place of that of `[history]`."""

    every: str | None = None
    delay: str | None = None

    def timing_problem(self) -> str | None:
        return duration_problem("every", self.every, 1) or duration_problem("delay", self.delay)

    def timing(self, context: FitContext) -> Timing:
        usual = context.spec.history
        every, delay = seconds(self.every or usual.every), seconds(self.delay or usual.delay)
        # Only whole days go by local time. Where the clocks go back, a shorter step would let a row see later ones.
        clock = context.time if every % DAY else context.local_time(context.time)
        return Timing(clock, every, delay, usual.keep_seconds, True)


def timeline(
    context: FitContext, kind: type[Totals | LastClicks], inputs: list[str], timing: Timing, setting: Any
) -> str:
    """Adds the step, unless the model has one that differs only in its slot."""
    new = kind("", [context.time, timing.clock, *inputs], len(context.steps), *timing[1:], setting)
    same = (s.name for s in context.steps if isinstance(s, kind) and replace(s, name="", slot=new.slot) == new)
    return next(same, None) or context.add(kind, new.inputs, new.slot, *timing[1:], setting)


class KeyFigures:
    """Steps for the figures of one key. Each of `needed` is a name and a window."""

    def __init__(self, context: FitContext, keys: list[str], timing: Timing, needed: list[tuple[str, int]]) -> None:
        self.context, self.timing, self._needed = context, timing, needed
        self._totals = timeline(context, Totals, keys, timing, list(map(list, needed)))

    def get(self, name: str, window: int = 0) -> str:
        return self.context.share(Figure, [self._totals], self._needed.index((name, window)))


_FOR_RATES = [("outcomes", 0), ("clicks", 0)]


def click_rate(figures: KeyFigures, window: int, min_frequency: int, smoothing: float, relative: bool) -> str:
    overall = KeyFigures(figures.context, [], figures.timing, _FOR_RATES)
    inputs = [figures.get("outcomes", window), figures.get("clicks", window), *(overall.get(*f) for f in _FOR_RATES)]
    return figures.context.add(Rate, inputs, min_frequency, float(smoothing), relative)


def by_period(context: FitContext, period: int) -> Generator[list[Any], list[Any], KeyFigures]:
    """The history behind a count or a click rate. It keeps every period, so that it can encode a row of any age."""
    [span] = yield [FindSpan()]
    clock = context.local_time(context.time)
    local = next((step.function() for step in context.steps if step.name == clock and isinstance(step, LocalTime)), int)
    if local(span.first) // period == local(span.last) // period:
        raise FeatureError(
            f"features.{context.name}: the training rows all lie in one {context.spec.cross_fitting.period}, so this "
            "feature would be the same in every row. Fit on a longer log, or make cross_fitting.period shorter, or "
            "remove it."
        )
    return KeyFigures(context, context.inputs, Timing(clock, period, 0, None, False), _FOR_RATES)
