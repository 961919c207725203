"""Work on all cores. Arrow, numpy and file operations let other threads run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    def __init__(self) -> None:
        self.done, self.total = 0, 1

    def tasks(self) -> tuple[int, int]:
        return self.done, self.total

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order. It takes an item only when a thread is about to be free, which bounds the memory."""
        self.done, self.total = 0, len(items) if isinstance(items, Sequence) and items else 1
        waiting: deque[Future[Result]] = deque()
        pool = ThreadPoolExecutor(CORES)
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > CORES + 1:
                    yield self._finished(waiting.popleft())
            while waiting:
                yield self._finished(waiting.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _finished(self, future: Future[Result]) -> Result:
        result = future.result()
        self.done += 1
        self.total = max(self.total, self.done + 1)
        return result
