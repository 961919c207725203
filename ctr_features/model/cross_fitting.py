"""Counts and click rates that never include the row that they describe.

The training rows are divided into folds. Every row, old or new, has a fold, which follows from its own cells. It sees
the other folds, so nothing has to know whether it was fitted on.
"""

import struct
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ctr_features.model.fields import xxh64
from ctr_features.model.lookups import Lookup
from ctr_features.model.steps import Function, Step, as_text


@dataclass(frozen=True)
class Digest(Step):
    """A 64-bit hash of typed values, as Spark's `xxhash64` makes it. A row's fold is its remainder."""

    seed: int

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


class Tally(NamedTuple):
    """The folds in which a value occurs, in order, with its rows and clicks up to and including each."""

    parts: Sequence[int]
    counts: Sequence[int]
    clicks: Sequence[int]

    def seen_from(self, part: int) -> tuple[int, int]:
        """The rows and clicks of the other folds."""
        parts, counts, clicks = self
        before = bisect_left(parts, part)
        count, clicked = (counts[before - 1], clicks[before - 1]) if before else (0, 0)
        if before == len(parts) or parts[before] != part:
            return counts[-1], clicks[-1]
        return count + counts[-1] - counts[before], clicked + clicks[-1] - clicks[before]


@dataclass(frozen=True)
class CrossFitted(Lookup):
    """Its inputs are a key and the row's fold. A key seen in fewer than `min_frequency` rows counts as unseen."""

    folds: int
    min_frequency: int
    table = "tallies"

    def reading(self, entries: Mapping[str, Tally]) -> Function:
        figure = self.figure()

        def read(key: str | int | None, part: int) -> Any:
            tally = entries.get(as_text(key))
            return figure(*(tally.seen_from(part) if tally else (0, 0)), part)

        return read

    def figure(self) -> Function:
        """A function from the rows and clicks that a row may see, and from its fold, to the step's value."""
        raise NotImplementedError


@dataclass(frozen=True)
class Count(CrossFitted):
    def figure(self) -> Function:
        return lambda count, clicks, part: count if count >= self.min_frequency else 0


@dataclass(frozen=True)
class ClickRate(CrossFitted):
    """The `smoothed_rate`. The log's rate leaves out the row's own fold too."""

    smoothing: float
    relative: bool
    totals: list[list[int]]  # the `Tally` of all rows

    def figure(self) -> Function:
        priors = [log_rate(*Tally(*self.totals).seen_from(fold)) for fold in range(self.folds)]
        return lambda count, clicks, fold: smoothed_rate(self, count, clicks, priors[fold])


class RateSettings(Protocol):
    @property
    def min_frequency(self) -> int: ...
    @property
    def smoothing(self) -> float: ...
    @property
    def relative(self) -> bool: ...


def log_rate(count: float, clicks: float) -> float | None:
    return (clicks + 0.5) / (count + 1) if count else None  # the halves keep it off 0 and 1


def smoothed_rate(settings: RateSettings, count: float, clicks: float, prior: float | None) -> float | None:
    """A key's click rate or, with `relative`, its ratio to the log's rate, which is 1 when the key is unseen."""
    if prior is None:
        return 1.0 if settings.relative else None
    smoothing = settings.smoothing
    lift = (clicks + smoothing) / (count * prior + smoothing) if count >= settings.min_frequency else 1.0
    return lift if settings.relative else min(lift * prior, 1.0)
