"""Entries in order of key and then of time, in flat arrays: a Python object for each would take far more memory."""

from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Ordered:
    """Entry k is the given one at `order[k]`. Those of the key `keys[n]` run from `starts[n]` up to `starts[n + 1]`."""

    def __init__(self, keys: np.ndarray, times: np.ndarray, keeps_ties: bool = False) -> None:
        encoded = pc.dictionary_encode(pa.array(keys, pa.int64()))
        distinct = encoded.dictionary.to_numpy()
        by_key, ranks = np.argsort(distinct), np.empty(len(distinct), np.int64)
        ranks[by_key] = np.arange(len(distinct))
        numbers = ranks.take(encoded.indices.to_numpy())
        self._first, last = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        self._span = last - self._first + 1
        places = numbers * self._span + (times - self._first)  # each key has a stretch of one number line
        self.order = np.argsort(places, kind="stable" if keeps_ties else None)
        self.keys, self._places = distinct.take(by_key), places.take(self.order)
        self.starts = np.append(0, np.bincount(numbers).cumsum())

    def numbers(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place in `keys`. One that is not there is given the place after the last, which has no entries."""
        found = self.keys.searchsorted(keys)
        return np.where(self.keys.take(found, mode="clip") == keys, found, len(self.keys)) if len(self.keys) else found

    def ends(self, numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Where each key's entries before a time end. If it has none, that is where its entries start."""
        return self._places.searchsorted(numbers * self._span + (times - self._first).clip(0, self._span))

    def before(self, key: int, time: int) -> range:
        """The entries of one key before a time."""
        keys, starts = self.keys.data, self.starts.data
        if (number := bisect_left(keys, key)) == len(keys) or keys[number] != key:
            return range(0)
        place, start = number * self._span + time - self._first, starts[number]
        return range(start, bisect_left(self._places.data, place, start, starts[number + 1]))
