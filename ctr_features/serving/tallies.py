"""The `Tally` of each value, in flat arrays: a Python object for each would take several times the memory."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.model.cross_fitting import Tally
from ctr_features.serving.factors import Factor

_PART_SPAN = 2**32


def tally_entries(rows: pa.Table) -> list[np.ndarray]:
    """For each value and part: the value's row, the part, and that part's own rows and clicks."""
    owners = pc.list_parent_indices(rows["parts"].combine_chunks()).to_numpy()
    parts, *running = (pc.list_flatten(rows[name]).to_numpy() for name in Tally._fields)
    return [owners, parts, *(np.where(np.diff(owners, prepend=-1), each, np.diff(each, prepend=0)) for each in running)]


class Tallies(Mapping[str, Tally]):
    def __init__(self, rows: pa.Table) -> None:
        self._numbers = {value: number for number, value in enumerate(rows["value"].to_pylist())}
        self._starts = np.append(0, pc.list_value_length(rows["parts"]).to_numpy()).cumsum()
        self._arrays = [pc.list_flatten(rows[name]).to_numpy() for name in Tally._fields]

    def __getitem__(self, value: str) -> Tally:
        number, starts, (parts, counts, clicks) = self._numbers[value], self._starts.data, self._arrays
        span = slice(starts[number], starts[number + 1])
        return Tally(parts.data[span], counts.data[span], clicks.data[span])  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def seen_from(self, keys: Factor, parts: np.ndarray) -> np.ndarray:
        """`Tally.seen_from` for many keys at once: an array of rows, and one of clicks."""
        texts = keys.texts().tolist()
        numbers = np.fromiter(map(self._numbers.get, texts, repeat(-1)), np.int64, len(texts)).take(keys.codes)
        known = np.flatnonzero(numbers >= 0)
        numbers, seen = numbers[known], np.zeros((2, len(parts)), np.int64)
        wanted, first, end = numbers * _PART_SPAN + parts[known], self._starts[numbers], self._starts[numbers + 1]
        before = self._sorted_entries.searchsorted(wanted)
        after = before + (self._sorted_entries.take(before, mode="clip") == wanted) if len(known) else before
        for found, totals in zip(seen, self._arrays[1:], strict=True):
            up_to_before, up_to_after = (np.where(each > first, totals[each - 1], 0) for each in (before, after))
            found[known] = up_to_before + totals[end - 1] - up_to_after
        return seen

    @cached_property
    def _sorted_entries(self) -> np.ndarray:
        """Each entry's value and part as one number."""
        return np.repeat(np.arange(len(self)), np.diff(self._starts)) * _PART_SPAN + self._arrays[0]
