"""Entries in order of key and then of time, in flat arrays: a Python object for each would take far more memory."""

from bisect import bisect_left

import numpy as np


class Ordered:
    """Entry k is the given one at `order[k]`. Those of the key `keys[n]` run from `starts[n]` up to `starts[n + 1]`."""

    def __init__(self, keys: np.ndarray, times: np.ndarray) -> None:
        """Ties keep their order. It is quickest for entries that come in runs that are in order."""
        by_key = np.argsort(keys, kind="stable")
        keys, is_new = keys.take(by_key), np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        self.keys, self.starts = keys[is_new], np.append(np.flatnonzero(is_new), len(keys))
        self._first, last = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        self._span = last - self._first + 1
        # Each key has a stretch of one number line.
        places = (is_new.cumsum() - 1) * self._span + (times.take(by_key) - self._first)
        by_place = np.argsort(places, kind="stable")
        self.order, self._places = by_key.take(by_place), places.take(by_place)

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
