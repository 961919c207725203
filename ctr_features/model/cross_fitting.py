"""Counts and click rates that never include the row that they describe.

The training rows are divided into parts: folds or periods. Every row, old or new, has a part, which follows from
its own cells. It sees the other folds, or the earlier periods, so nothing has to know whether it was fitted on.
"""

import struct
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ctr_features import limits
from ctr_features.model.fields import xxh64
from ctr_features.model.lookups import Lookup
from ctr_features.model.steps import Function, Step, as_text


@dataclass(frozen=True)
class Digest(Step):
    """A 64-bit hash of typed values, as Spark's `xxhash64` makes it. A row's fold is its remainder."""

    seed: int
    type = "integer"

    def function(self) -> Function:
        return lambda *values: xxh64([piece for value in (self.seed, *values) for piece in hashed_pieces(value)])


def hashed_pieces(value: Any) -> tuple[bytes, ...]:
    """The bytes that stand for a value in a hash. A list has a piece for each item, and None has no piece."""
    if type(value) is tuple:
        return tuple(map(_hashed_bytes, value))
    return () if value is None else (_hashed_bytes(value),)


def _hashed_bytes(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return struct.pack("<d", value + 0.0) if isinstance(value, float) else struct.pack("<q", value)  # -0.0 is 0.0


@dataclass(frozen=True)
class Period(Step):
    """How many whole periods lie between 1970 and a time."""

    seconds: int
    type = "integer"

    def function(self) -> Function:
        return lambda time: time // self.seconds


class Tally(NamedTuple):
    """The parts in which a value occurs, in order, with its rows and clicks up to and including each."""

    parts: Sequence[int]
    counts: Sequence[int]
    clicks: Sequence[int]

    def seen_from(self, part: int, by_period: bool) -> tuple[int, int]:
        """The rows and clicks that a row of this part may see."""
        parts, counts, clicks = self
        before = bisect_left(parts, part)
        count, clicked = (counts[before - 1], clicks[before - 1]) if before else (0, 0)
        if by_period:
            return count, clicked
        if before == len(parts) or parts[before] != part:
            return counts[-1], clicks[-1]
        return count + counts[-1] - counts[before], clicked + clicks[-1] - clicks[before]


@dataclass(frozen=True)
class CrossFitted(Lookup):
    """Its inputs are a key and the row's part. A key seen in fewer than `min_frequency` rows counts as unseen."""

    folds: int | None  # None where the parts are periods
    min_frequency: int
    table = "tallies"

    def reading(self, entries: Mapping[str, Tally]) -> Function:
        figure, by_period = self.figure(), self.folds is None

        def read(key: str | int | None, part: int) -> Any:
            tally = entries.get(as_text(key))
            return figure(*(tally.seen_from(part, by_period) if tally else (0, 0)), part)

        return read

    def figure(self) -> Function:
        """A function from the rows and clicks that a row may see, and from its part, to the step's value."""
        raise NotImplementedError


@dataclass(frozen=True)
class Count(CrossFitted):
    type = "integer"

    def figure(self) -> Function:
        return lambda count, clicks, part: count if count >= self.min_frequency else 0


@dataclass(frozen=True)
class ClickRate(CrossFitted):
    """The smoothed click rate or, with `relative`, its ratio to the log's rate, which is 1 when unseen.

    The log's rate leaves out the row's own part too. Where that leaves no rows, the rate is missing.
    """

    smoothing: float
    relative: bool
    totals: list[list[int]]  # the `Tally` of all rows
    type = "number"

    def figure(self) -> Function:
        @lru_cache(limits.PERIODS)
        def log_rate(part: int) -> float | None:
            count, clicks = Tally(*self.totals).seen_from(part, self.folds is None)
            return (clicks + 0.5) / (count + 1) if count else None  # the halves keep it off 0 and 1

        def rate(count: int, clicks: int, part: int) -> float | None:
            if (prior := log_rate(part)) is None:
                return 1.0 if self.relative else None
            lift = (clicks + self.smoothing) / (count * prior + self.smoothing) if count >= self.min_frequency else 1.0
            return lift if self.relative else min(lift * prior, 1.0)

        return rate
