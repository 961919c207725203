"""A batch as a timeline sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ctr_features.model.fields import xxh64
from ctr_features.model.history import Timeline
from ctr_features.serving.factors import Factor
from ctr_features.serving.hashing import text_digests

UNLABELLED = 2


class Events(NamedTuple):
    """The rows that have a key, in order of the key's hash and then of the clock."""

    size: int  # of the whole batch
    rows: np.ndarray
    keys: np.ndarray
    clocks: np.ndarray
    times: np.ndarray
    items: Factor  # of the whole batch

    @classmethod
    def of(cls, step: Timeline, inputs: Sequence[Factor]) -> "Events":
        clocks, parts = inputs[1].integers(), inputs[step.first_key :]
        digests = text_digests(parts) if parts else Factor.constant(xxh64([]), len(clocks))
        keys, ranks = np.unique(digests.distinct, return_inverse=True)
        ranks, first = ranks.take(digests.codes), clocks.min(initial=2**62)
        rows = np.argsort(ranks * (clocks.max(initial=first) - first + 1) + (clocks - first))
        for is_there in map(is_filled, parts if step.skips_missing else ()):
            rows = rows if is_there.all() else rows[is_there.take(rows)]
        clocks = clocks.take(rows)
        times = clocks if inputs[0] is inputs[1] else inputs[0].integers().take(rows)
        return cls(len(ranks), rows, keys.take(ranks.take(rows)), clocks, times, inputs[step.first_key - 1])

    def where(self, is_kept: np.ndarray) -> "Events":
        return Events(
            self.size, self.rows[is_kept], self.keys[is_kept], self.clocks[is_kept], self.times[is_kept], self.items
        )

    def questions(self, step: Timeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct keys and cut-offs, and each row's place among them. A row with no key has the place after."""
        cut_offs = step.cut_off(self.clocks)
        starts = np.flatnonzero(is_new := begins_run(self.keys, cut_offs))
        places = np.full(self.size, len(starts), np.int32)
        places[self.rows] = is_new.cumsum(dtype=np.int32) - 1
        return self.keys.take(starts), cut_offs.take(starts), places


def is_filled(values: Factor) -> np.ndarray:
    return pc.not_equal(values.texts(), "").to_numpy(zero_copy_only=False).take(values.codes)


def begins_run(keys: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Whether each pair differs from the one before it."""
    is_new = np.ones(len(keys), bool)
    np.logical_or(keys[1:] != keys[:-1], ticks[1:] != ticks[:-1], out=is_new[1:])
    return is_new
