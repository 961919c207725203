"""Stages: their timing, and their progress on the terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_REFRESH_SECONDS = 0.5
Tasks = Callable[[], tuple[int, int]]  # done, and in all, of the Spark stages now running


@dataclass
class Progress:
    """Times the stages. Where an engine has set `tasks`, it also shows them on the terminal."""

    tasks: Tasks | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)
        start = "\r\x1b[K" if sys.stderr.isatty() else ""  # over any bar
        print(f"{start}note: {text}", file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started, finished = time.monotonic(), threading.Event()
        bar = threading.Thread(target=self._show, args=(name, finished), daemon=True)
        bar.start()
        try:
            yield
        finally:
            finished.set()
            bar.join()
        seconds = time.monotonic() - started
        self.seconds[name] = round(self.seconds.get(name, 0) + seconds, 2)
        if self.tasks:
            print(f"{name}: {seconds:.1f} s", file=sys.stderr, flush=True)

    def _show(self, name: str, finished: threading.Event) -> None:
        if not (self.tasks and sys.stderr.isatty()) or finished.wait(_REFRESH_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(desc=name, total=1, leave=False, bar_format="{desc} {bar:20} {elapsed}") as bar:
            while not finished.is_set():
                try:
                    bar.n, bar.total = self.tasks()
                except Exception:  # Spark has died, and the main thread will say why
                    return
                bar.refresh()
                finished.wait(_REFRESH_SECONDS)
