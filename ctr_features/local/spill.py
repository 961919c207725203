"""Keeps objects on disk, so that memory does not grow with the rows."""

import os
import pickle
import threading
import weakref
from collections.abc import Iterable
from itertools import accumulate
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 64  # as Arrow wants its buffers


class Place(NamedTuple):
    start: int
    size: int


class Spill:
    """Safe to share between threads. Its file has no name, so it goes with the process, and no other can write it."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder, self._file = folder, TemporaryFile(dir=folder)  # noqa: SIM115
        self._end, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, item: Any) -> Place:
        """It writes the sizes of the pieces, the pickle, and the arrays' own memory, which is thus never copied."""
        buffers: list[pickle.PickleBuffer] = []
        pieces = [memoryview(pickle.dumps(item, 5, buffer_callback=buffers.append)), *(each.raw() for each in buffers)]
        pieces.insert(0, np.array([len(pieces), *map(len, pieces)], np.int64).data.cast("B"))
        starts = _starts(map(len, pieces))
        with self._lock:
            place = Place(self._end, starts[-1])
            self._end += place.size
        for piece, start in zip(pieces, starts, strict=False):
            written = 0
            while written < len(piece):
                written += os.pwrite(self._file.fileno(), piece[written:], place.start + start + written)
        return place

    def get(self, place: Place) -> Any:
        data = np.empty(place.size, np.uint8)
        os.preadv(self._file.fileno(), [data.data], place.start)
        count = int(data[:8].view(np.int64)[0])
        sizes = data[8 : 8 * (count + 1)].view(np.int64).tolist()
        pickled, *buffers = (
            data[start : start + size].data
            for start, size in zip(_starts([8 * (count + 1), *sizes])[1:], sizes, strict=False)
        )
        return pickle.loads(pickled, buffers=buffers)


def _starts(sizes: Iterable[int]) -> list[int]:
    """Of pieces that are laid end to end, each at a multiple of `_ALIGNMENT`, and then their end."""
    return list(accumulate((-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes), initial=0))
