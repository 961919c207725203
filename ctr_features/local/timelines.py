"""Gives the rows of some chunks their history, in memory that does not grow with them.

Each chunk is reduced to its entries and its questions, which are dealt by key into buckets on disk. A bucket's ledger
then answers its questions, and each chunk collects its own answers.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctr_features.job.timelines import Start
from ctr_features.local.chunks import Chunk
from ctr_features.local.spill import Place, Spill
from ctr_features.local.threads import CORES, Workers
from ctr_features.model.history import Span, Timeline
from ctr_features.serving.events import Events
from ctr_features.serving.factors import Factor
from ctr_features.serving.ledgers import Entries, joined_entries, ledger_of, read_entries, saved_entries, with_no_key
from ctr_features.serving.steps import BatchValues, Steps

BUCKET_ROWS = 400_000
_MOST_BUCKETS = 256


def time_span(chunks: Sequence[Chunk], time: str, until: int | None = None) -> Span | None:
    spans = []
    for chunk in chunks:
        times = chunk[time].integers()
        if len(times := times if until is None else times[times <= until]):
            spans.append(Span(int(times.min()), int(times.max()), len(times)))
    return reduce(Span.joined, spans) if spans else None


class _Dealt(NamedTuple):
    """One chunk on disk. Its entries and its questions have a `Place` for each bucket, as rows of an array."""

    entries: np.ndarray
    questions: np.ndarray | None = None
    codes: Place | None = None  # of each row's question, counted through all the buckets


class Buckets:
    """One timeline over some chunks."""

    def __init__(
        self, step: Timeline, steps: Steps, chunks: Sequence[Chunk], workers: Workers, folder: str | None
    ) -> None:
        self.step, self._steps, self._chunks, self._workers = step, steps, chunks, workers
        self._ledger, self._spill = ledger_of(step), Spill(folder)
        self._answers = Spill(folder)  # which outlasts this object, as the chunks read from it

    def follow(self, start: Start, saves: bool = False, newest: int | None = None) -> list[pa.Table]:
        """Keeps the step's value in each chunk that lacks it. With `saves`, it returns the `saved_entries`."""
        saved = [read_entries(self.step, self._steps.tables)] if start.has_saved else []
        rows = sum(chunk.size for chunk in self._chunks) + sum(len(entries["key"]) for entries in saved)
        count = min(CORES * math.ceil((rows or 1) / CORES / BUCKET_ROWS), _MOST_BUCKETS) if self.step.keys else 1
        self._bounds = np.array([2**64 * number // count - 2**63 for number in range(1, count)], np.int64)
        dealt = list(self._workers.map(lambda chunk: self._deal(chunk, start.new_from), self._chunks))
        dealt += [_Dealt(self._by_bucket(self._ledger.merged(self.step, entries))) for entries in saved]
        asking = [(chunk, each) for chunk, each in zip(self._chunks, dealt, strict=False) if each.codes]

        def answer(bucket: int) -> tuple[np.ndarray, pa.Table | None]:
            entries = joined_entries([_get(self._spill, each.entries[bucket]) for each in dealt])
            ledger = self._ledger(self.step, entries)
            questions = (_get(self._spill, each.questions[bucket]).values() for _, each in asking)  # type: ignore[index]
            places = np.array([self._answers.put(ledger.answers(*each)) for each in questions])
            return places, saved_entries(self.step, entries, newest) if saves else None

        answered = list(self._workers.map(answer, range(count)))
        for number, (chunk, own) in enumerate(asking):
            places = np.array([by_chunk[number] for by_chunk, _ in answered])
            chunk.keep_reader(self.step.name, partial(_collected, self._answers, own.codes, places))
        return [table for _, table in answered if table is not None]

    def _deal(self, chunk: Chunk, new_from: int | None) -> _Dealt:
        values = BatchValues(self._steps, chunk.get)
        events = Events.of(self.step, [values[name] for name in self.step.inputs])
        new = events if new_from is None else events.where(events.times >= new_from)
        entries = self._by_bucket(self._ledger.entries(self.step, new, chunk.labels()))
        if chunk.has(self.step.name):
            return _Dealt(entries)
        keys, cut_offs, codes = events.questions(self.step)
        return _Dealt(entries, self._by_bucket({"key": keys, "cut_off": cut_offs}), self._answers.put(codes))

    def _by_bucket(self, columns: Entries) -> np.ndarray:
        """Puts columns that are in order of key on disk."""
        spans = starmap(slice, pairwise([0, *columns["key"].searchsorted(self._bounds), None]))
        return np.array([self._spill.put({name: each[span] for name, each in columns.items()}) for span in spans])


def _collected(answers: Spill, codes: Any, by_bucket: np.ndarray) -> Factor:
    return Factor(_get(answers, codes), with_no_key([_get(answers, place) for place in by_bucket]))


def _get(spill: Spill, place: Any) -> Any:
    return spill.get(Place(*place))
