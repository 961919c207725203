"""What happened to a key before a row's cut-off.

Every row of a log is an event. Time is cut into ticks, so that each cut-off and each window's edge lies between two of
them, and the events of one key in one tick are merged into an entry. A row sees the entries of the ticks before its
cut-off, so never itself or another row of its instant.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ctr_features.errors import BadInput, FeatureError
from ctr_features.model.cross_fitting import log_rate, smoothed_rate
from ctr_features.model.durations import DAY, shown_time
from ctr_features.model.steps import Function, Step

# The figures of an entry, and how those of two entries merge. An outcome is a view that has a label.
MERGES = {
    "views": "sum",
    "outcomes": "sum",
    "clicks": "sum",
    "first_seen": "min",
    "last_seen": "max",
    "last_click": "max",
}


class Span(NamedTuple):
    """The times of some rows."""

    first: int
    last: int
    rows: int

    def first_new(self, log_start: int) -> int:
        """From when the rows of a log are new events. One that begins earlier repeats those of the last instant too."""
        return self.last + (log_start < self.last)

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last), self.rows + other.rows)


@dataclass(frozen=True)
class Timeline(Step):
    """The events of each key. Its inputs are the row's time, that time on the clock that cut-offs go by, and the key.

    An engine computes it for a whole log at once, and the encoder from the entries that it holds.
    """

    slot: int
    every: int
    delay: int
    keep: int | None  # how much older than the newest event a row may be. None for any age.
    skips_missing: bool  # a row that lacks part of its key is no event, and has no history

    first_key: ClassVar = 2

    @property
    def keys(self) -> list[str]:
        return self.inputs[self.first_key :]

    @property
    def windows(self) -> list[int]:
        return []

    @cached_property
    def tick(self) -> int:
        return math.gcd(self.every, *self.windows)

    def cut_off(self, clock: Any) -> Any:
        """The first tick that a row may not see, for one time or an array of them."""
        return (clock - self.delay) // self.every * (self.every // self.tick)

    def last_merged_tick(self, newest: int) -> int | None:
        """The entries up to this tick can be merged, as no row within `keep` of the newest event tells them apart."""
        if self.keep is None:
            return None
        zone_margin = DAY * (self.inputs[0] != self.inputs[1])
        return self.cut_off(newest - self.keep - zone_margin) - max(self.windows, default=0) // self.tick - 1


@dataclass(frozen=True)
class Totals(Timeline):
    """Gives some figures, each of which is a name from `MERGES` and a window in seconds, with 0 for all time."""

    figures: list[list[Any]]

    table = "totals"

    @property
    def windows(self) -> list[int]:
        return sorted({window for _, window in self.figures if window})


@dataclass(frozen=True)
class LastClicks(Timeline):
    """The items of the last clicks, oldest first, with ties by item. The item is the input before the key."""

    length: int

    table = "last_clicks"
    first_key = 3
    is_list = True


@dataclass(frozen=True)
class Figure(Step):
    """One of the figures of a `Totals`."""

    position: int

    def function(self) -> Function:
        position = self.position
        return lambda figures: figures[position]


@dataclass(frozen=True)
class Since(Step):
    """The seconds from an earlier time, which is the second input, to the row's."""

    def function(self) -> Function:
        return lambda time, earlier: None if earlier is None else time - earlier


@dataclass(frozen=True)
class Frequent(Step):
    """A count, or 0 if it is below `min_frequency`."""

    min_frequency: int

    def function(self) -> Function:
        return lambda count: count if count and count >= self.min_frequency else 0


@dataclass(frozen=True)
class Rate(Step):
    """The smoothed click rate. Its inputs are a key's outcomes and clicks, and then those of all keys."""

    min_frequency: int
    smoothing: float
    relative: bool

    def function(self) -> Function:
        def rate(outcomes: float | None, clicks: float, *overall: float) -> float | None:
            return None if outcomes is None else smoothed_rate(self, outcomes, clicks, log_rate(*overall))

        return rate


def too_old(subject: str, time: int, horizon: int, remedy: str) -> FeatureError:
    return BadInput(
        f"{subject} {shown_time(time)}, but the model can only give the history of rows from {shown_time(horizon)} on, "
        f"which is history.keep before its newest event. {remedy}, or fit with a longer history.keep, such as 'all'."
    )
