"""Keeps two runs out of one folder, on a file system that may have no locks and no atomic operation.

A run leaves a mark in the folder, and only then looks for other marks, so of any two runs one must see the other.
The owner of a mark shows that it is alive in two ways. It locks a file on its own machine, which the system
releases when it dies. For runs on other machines, it writes its mark again every few seconds.
"""

import fcntl
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ctr_features.errors import FeatureError
from ctr_features.job.storage import Storage, shown

_PREFIX = "run-"
_BEAT_SECONDS = 5
_SILENT_SECONDS = 60  # after which the owner of a mark is taken for dead


class FolderLock:
    def __init__(self, storage: Storage, folder: str, note: Callable[[str], None]) -> None:
        self.storage, self.folder, self.note = storage, folder, note
        self.name = f"{_PREFIX}{time.time_ns()}-{secrets.token_hex(4)}"  # sorts by the time of starting
        self.mark = f"{folder}/{self.name}"

    @contextmanager
    def held(self) -> Iterator[None]:
        released = threading.Event()
        heart = threading.Thread(target=self._beat, args=(released,), daemon=True)
        with _local_file(self.name).open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                self.storage.write(self.mark, "")
                heart.start()
                self._clear_other_marks()
                yield
            finally:
                released.set()
                if heart.is_alive():
                    heart.join()
                with suppress(Exception):  # Spark may be gone. Then the local file tells the next run of our end.
                    self._remove(self.name)

    def check(self) -> None:
        """Fails if the lock was lost. Call it before changing anything outside the run's own scratch folder."""
        if not self.storage.exists(self.mark):
            raise FeatureError(
                f"{self._output} has been deleted, or taken over by another run while this one stood still. "
                "Run this again, or give --output a new folder."
            )

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(Exception):  # the next beat may get through
                if self.storage.exists(self.mark):
                    self.storage.write(self.mark, str(time.time_ns()))

    def _clear_other_marks(self) -> None:
        for name in self.storage.names(self.folder):
            if name.startswith(_PREFIX) and name != self.name:
                if name > self.name:  # of two that start together the later gives way, so it is given time to
                    self._changes(name, 2 * _BEAT_SECONDS)
                if self._is_alive(name):
                    raise FeatureError(
                        f"Another run is writing to {self._output}. Wait for it to end, or give --output a new folder."
                    )
                self._remove(name)

    def _is_alive(self, name: str) -> bool:
        mark = f"{self.folder}/{name}"
        try:
            with _local_file(name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return self.storage.exists(mark)
        except OSError:
            if not self.storage.exists(mark):
                return False
            self.note(f"Waiting up to {_SILENT_SECONDS} s to see whether another run on {self._output} is alive.")
            return self._changes(name, _SILENT_SECONDS) and self.storage.exists(mark)
        return False

    def _changes(self, name: str, seconds: float) -> bool:
        """Whether a mark is written again, or removed, within some time."""
        mark, deadline = f"{self.folder}/{name}", time.monotonic() + seconds
        first = self.storage.version(mark)
        while first and self.storage.version(mark) == first:
            if time.monotonic() > deadline:
                return False
            time.sleep(_BEAT_SECONDS / 20)
        return True

    def _remove(self, name: str) -> None:
        self.storage.delete(f"{self.folder}/{name}")
        with suppress(OSError):  # it may be on another machine, or another user's
            _local_file(name).unlink()

    @property
    def _output(self) -> str:
        return shown(self.folder.rpartition("/")[0])


def _local_file(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"ctr-features-{name}.lock")
