"""Gives the rows of some chunks their history, in memory that does not grow with them.

Each chunk is reduced to its entries and its questions, which are dealt by key into buckets on disk. A bucket's ledger
then answers its questions, and each chunk collects its own answers.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctr_features.job.timelines import Start
from ctr_features.local.chunks import Chunk
from ctr_features.local.spill import Place, Spill
from ctr_features.local.threads import Workers
from ctr_features.model.history import Span, Timeline
from ctr_features.serving.factors import Factor
from ctr_features.serving.ledgers import Events, ledger_of, questions, saved_entries, with_no_key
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
        self._spill, self._ledger = Spill(folder), ledger_of(step)

    def follow(self, start: Start, saves: bool = False, newest: int | None = None) -> list[pa.Table]:
        """Keeps the step's value in each chunk that lacks it. With `saves`, it returns the `saved_entries`."""
        saved = [self._steps.tables.rows(self.step).drop_columns("slot")] if start.has_saved else []
        rows = sum(chunk.size for chunk in self._chunks) + sum(map(len, saved))
        count = min(1 + rows // BUCKET_ROWS, _MOST_BUCKETS) if self.step.keys else 1
        self._bounds = np.array([2**64 * number // count - 2**63 for number in range(1, count)], np.int64)
        dealt = list(self._workers.map(lambda chunk: self._deal(chunk, start.new_from), self._chunks))
        dealt += [_Dealt(self._deal_entries(table)) for table in saved]
        asking = [(chunk, each) for chunk, each in zip(self._chunks, dealt, strict=False) if each.codes]

        def answer(bucket: int) -> tuple[np.ndarray, pa.Table | None]:
            entries = pa.concat_tables(self._get(each.entries[bucket]) for each in dealt).combine_chunks()
            ledger = self._ledger(self.step, entries)
            answers = (ledger.answers(*self._get(each.questions[bucket])) for _, each in asking)  # type: ignore[index]
            return np.array(list(map(self._spill.put, answers))), saved_entries(
                self.step, entries, newest
            ) if saves else None

        def collect(number: int) -> None:
            chunk, own = asking[number]
            found = np.concatenate([self._get(places[number]) for places, _ in answered])
            chunk.keep(self.step.name, Factor(self._get(own.codes), with_no_key(found)))

        answered = list(self._workers.map(answer, range(count)))
        list(self._workers.map(collect, range(len(asking))))
        return [table for _, table in answered if table is not None]

    def _deal(self, chunk: Chunk, new_from: int | None) -> _Dealt:
        values = BatchValues(self._steps, chunk.get)
        events = Events.of(self.step, [values[name] for name in self.step.inputs])
        new = events if new_from is None else events._replace(has_key=events.has_key & (events.times >= new_from))
        entries = self._deal_entries(self._ledger.entries(self.step, new, chunk.labels()))
        if chunk.has(self.step.name):
            return _Dealt(entries)
        keys, cut_offs, codes = questions(self.step, events)
        order, ranks = np.argsort(keys), np.arange(len(keys) + 1, dtype=np.int32)
        ranks[order] = ranks[:-1].copy()
        ordered = np.stack([keys.take(order), cut_offs.take(order)])
        pieces = np.split(ordered, ordered[0].searchsorted(self._bounds), axis=1)
        return _Dealt(entries, np.array(list(map(self._spill.put, pieces))), self._spill.put(ranks.take(codes)))

    def _deal_entries(self, entries: pa.Table) -> np.ndarray:
        buckets = self._bounds.searchsorted(entries["key"].to_numpy(), "right").astype(np.uint8)
        ends, entries = np.bincount(buckets, minlength=len(self._bounds) + 1).cumsum(), entries.combine_chunks()
        pieces = np.split(np.argsort(buckets, kind="stable"), ends[:-1])
        return np.array([self._spill.put(entries.take(rows)) for rows in pieces])

    def _get(self, place: Any) -> Any:
        return self._spill.get(Place(*place))
