"""Keeps objects on disk, so that memory does not grow with the rows."""

import os
import pickle
import threading
import weakref
from tempfile import TemporaryFile
from typing import Any, NamedTuple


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
        data = memoryview(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        with self._lock:
            place = Place(self._end, len(data))
            self._end += len(data)
        written = 0
        while written < len(data):
            written += os.pwrite(self._file.fileno(), data[written:], place.start + written)
        return place

    def get(self, place: Place) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), place.size, place.start))
