"""The entries of a timeline, arranged to answer what a key had before any tick.

A ledger answers one row by merging records, and a batch by arithmetic on arrays.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.model.history import MERGES, LastClicks, Timeline, Totals
from ctr_features.model.steps import as_text
from ctr_features.serving.events import UNLABELLED, Events, begins_run, is_filled
from ctr_features.serving.factors import objects
from ctr_features.serving.ordered import Ordered
from ctr_features.serving.tables import Tables, arrow_schema

Record = tuple[Any, ...]  # what some events of one key come to
Entries = dict[str, np.ndarray]  # the columns of the saved table, but for the slot


class Ledger(ABC):
    """A key and a tick may have several entries."""

    nothing: ClassVar[Record]  # the record of no events
    no_key: Any  # the answer for a row that has no key

    def __init__(self, step: Any, entries: Entries) -> None:
        self.step = step

    @staticmethod
    @abstractmethod
    def entries(step: Any, events: Events, labels: np.ndarray) -> Entries:
        """A batch's events, merged."""

    @staticmethod
    @abstractmethod
    def merged(step: Any, entries: Entries) -> Entries:
        """The same events in the fewest entries, in order of key."""

    @abstractmethod
    def answers(self, keys: np.ndarray, cut_offs: np.ndarray) -> np.ndarray:
        """The step's value for each key and cut-off."""

    @abstractmethod
    def answer(self, before: Callable[[int], Record], cut_off: int) -> Any:
        """The step's value, given a key's record before any tick."""

    @abstractmethod
    def before(self, key: int, tick: int) -> Record: ...

    @abstractmethod
    def event(self, time: int, label: int | None, item: Any) -> Record: ...

    @abstractmethod
    def merge(self, one: Record, other: Record) -> Record: ...

    @abstractmethod
    def table_rows(self, record: Record) -> Sequence[Sequence[Any]]:
        """A record as entries, without their key and tick."""


class TotalsLedger(Ledger):
    """It holds each key's running totals, so that a window is the difference of two."""

    nothing = 0, 0, 0, math.inf, -math.inf, -math.inf

    def __init__(self, step: Totals, entries: Entries) -> None:
        self.step, self._ordered = step, Ordered(entries["key"], entries["tick"])
        self._figures = [(list(MERGES).index(name), window // step.tick) for name, window in step.figures]
        self._ticks_back = {0, *(ticks for _, ticks in self._figures)}
        self.no_key = (None,) * len(step.figures)
        # Column k + 1 has the totals up to entry k, and column 0 stands for no entries.
        self._running = np.empty((len(MERGES), len(entries["key"]) + 1))
        self._running[:, 0] = self.nothing
        for totals, (name, how) in zip(self._running, MERGES.items(), strict=True):
            totals[1:] = _running(entries[name].take(self._ordered.order), self._ordered.starts, how)

    @staticmethod
    def entries(step: Totals, events: Events, labels: np.ndarray) -> Entries:
        labels, times = labels.take(events.rows), events.times.astype(float)
        figures = [np.ones(len(labels), bool), labels != UNLABELLED, labels == 1, times, times]
        figures.append(np.where(labels == 1, times, -np.inf))
        return _merged_runs(
            {"key": events.keys, "tick": events.clocks // step.tick} | dict(zip(MERGES, figures, strict=True))
        )

    @staticmethod
    def merged(step: Totals, entries: Entries) -> Entries:
        return _merged_runs(_taken(entries, Ordered(entries["key"], entries["tick"]).order))

    def answers(self, keys: np.ndarray, cut_offs: np.ndarray) -> np.ndarray:
        numbers = self._ordered.numbers(keys)
        starts = self._ordered.starts.take(numbers)

        columns = {}
        for ticks_back in self._ticks_back:
            ends = self._ordered.ends(numbers, cut_offs - ticks_back)
            columns[ticks_back] = ends * (ends > starts)
        found = np.empty((len(self._figures), len(keys)))
        for figures, (k, ticks_back) in zip(found, self._figures, strict=True):
            self._running[k].take(columns[0], out=figures, mode="clip")
            if ticks_back:
                figures -= self._running[k].take(columns[ticks_back])
            elif math.isinf(self.nothing[k]):
                figures[np.isinf(figures)] = np.nan
        return found.T

    def answer(self, before: Callable[[int], Record], cut_off: int) -> Any:
        totals = {ticks_back: before(cut_off - ticks_back) for ticks_back in self._ticks_back}
        found = (totals[0][k] - (totals[ticks_back][k] if ticks_back else 0) for k, ticks_back in self._figures)
        return [None if math.isinf(figure) else float(figure) for figure in found]

    def before(self, key: int, tick: int) -> Record:
        entries = self._ordered.before(key, tick)
        return self._running[:, entries.stop].tolist() if entries else self.nothing

    def event(self, time: int, label: int | None, item: Any) -> Record:
        return 1, int(label is not None), label or 0, time, time, time if label else -math.inf

    def merge(self, one: Record, other: Record) -> Record:
        sums = one[0] + other[0], one[1] + other[1], one[2] + other[2]
        return *sums, min(one[3], other[3]), max(one[4], other[4]), max(one[5], other[5])

    def table_rows(self, record: Record) -> Sequence[Sequence[Any]]:
        return [record]


def _merged_runs(entries: Entries) -> Entries:
    """Merges entries that are in order."""
    starts = np.flatnonzero(begins_run(entries["key"], entries["tick"]))
    merged = {name: entries[name].take(starts) for name in ("key", "tick")}
    for name, how in MERGES.items():
        if how == "sum":
            merged[name] = np.diff(np.append(0, entries[name].cumsum()).take(np.append(starts, len(entries[name]))))
        else:
            merged[name] = (np.minimum if how == "min" else np.maximum).reduceat(entries[name], starts)
    return merged


def _running(figures: np.ndarray, starts: np.ndarray, how: str) -> np.ndarray:
    """Their running sum, least or greatest, which begins anew at each start."""
    lengths = np.diff(starts)
    if how == "sum":
        sums = np.append(0, figures.cumsum())
        return sums[1:] - np.repeat(sums.take(starts[:-1]), lengths)
    if how == "min":
        return -_running(-figures, starts, "max")
    # Each key's times are lifted above those of the key before it, with "never" just below them all.
    never = figures.min(where=figures > -np.inf, initial=0) - 1
    heights = (np.maximum(figures, never) - never).astype(np.int64)
    floors = np.repeat(np.arange(len(lengths)) * (heights.max(initial=0) + 1), lengths)
    heights = np.maximum.accumulate(heights + floors) - floors
    return np.where(heights > 0, heights + never, -np.inf)


class ClicksLedger(Ledger):
    """A record is the last clicks, each as its time and its item."""

    nothing = no_key = ()

    def __init__(self, step: LastClicks, entries: Entries) -> None:
        entries = self.merged(step, entries)
        self.step, self._ordered = step, Ordered(entries["key"], entries["tick"])
        self._times, self._items = entries["time"], entries["item"]

    @staticmethod
    def entries(step: LastClicks, events: Events, labels: np.ndarray) -> Entries:
        clicks = events.where(((labels == 1) & is_filled(events.items)).take(events.rows))
        items = objects(events.items.texts().tolist()).take(events.items.codes.take(clicks.rows))
        return ClicksLedger.merged(
            step, {"key": clicks.keys, "tick": clicks.clocks // step.tick, "time": clicks.times, "item": items}
        )

    @staticmethod
    def merged(step: LastClicks, entries: Entries) -> Entries:
        table = pa.table(entries | {"item": pa.array(entries["item"], pa.string())})
        order = pc.sort_indices(table, [(name, "ascending") for name in entries]).to_numpy().astype(np.intp)
        keys, ticks, length = entries["key"].take(order), entries["tick"].take(order), step.length
        is_kept = np.ones(len(order), bool)  # no row can see more than the last few clicks of a tick
        is_kept[:-length] = (keys[:-length] != keys[length:]) | (ticks[:-length] != ticks[length:])
        return _taken(entries, order[is_kept])

    def answers(self, keys: np.ndarray, cut_offs: np.ndarray) -> np.ndarray:
        numbers = self._ordered.numbers(keys)
        ends = self._ordered.ends(numbers, cut_offs)
        starts = np.maximum(self._ordered.starts.take(numbers), ends - self.step.length)
        _, rows, codes = np.unique(np.where(ends > starts, ends, 0), return_index=True, return_inverse=True)
        spans = map(slice, starts[rows].tolist(), ends[rows].tolist())
        return objects([tuple(self._items[span].tolist()) for span in spans]).take(codes)

    def answer(self, before: Callable[[int], Record], cut_off: int) -> Any:
        return tuple([item for _, item in before(cut_off)])

    def before(self, key: int, tick: int) -> Record:
        entries = self._ordered.before(key, tick)[-self.step.length :]
        span = slice(entries.start, entries.stop)
        return tuple(zip(self._times[span].tolist(), self._items[span].tolist(), strict=True))

    def event(self, time: int, label: int | None, item: Any) -> Record:
        return ((time, text),) if label and (text := as_text(item)) else ()

    def merge(self, one: Record, other: Record) -> Record:
        return tuple(sorted(one + other)[-self.step.length :])

    def table_rows(self, record: Record) -> Sequence[Sequence[Any]]:
        return record


def ledger_of(step: Timeline) -> type[Ledger]:
    return TotalsLedger if isinstance(step, Totals) else ClicksLedger


def joined_entries(parts: Sequence[Entries]) -> Entries:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _taken(entries: Entries, rows: np.ndarray) -> Entries:
    return {name: column.take(rows) for name, column in entries.items()}


def read_entries(step: Timeline, tables: Tables) -> Entries:
    """In the model's table a time that never came is null, and here it is infinite."""
    table, nothing = tables.rows(step), dict(zip(MERGES, TotalsLedger.nothing, strict=True))
    entries = {name: table[name].to_numpy() for name in table.column_names[1:]}
    never = {name: nothing[name] for name in entries if math.isinf(nothing.get(name, 0))}
    return entries | {name: np.nan_to_num(entries[name].astype(float), nan=never[name]) for name in never}


def saved_entries(step: Timeline, entries: Entries, newest: int | None) -> pa.Table:
    """The rows of the model's table. Given the newest event's time, the entries that are past `keep` are merged."""
    if newest is not None and (tick := step.last_merged_tick(newest)) is not None:
        entries = entries | {"tick": np.maximum(entries["tick"], tick)}
    columns = [
        np.where(np.isinf(c), np.nan, c) if c.dtype == float else c
        for c in ledger_of(step).merged(step, entries).values()
    ]
    arrays = [
        pa.array(column, from_pandas=column.dtype == float)
        for column in (np.full(len(columns[0]), step.slot), *columns)
    ]
    schema = arrow_schema(step.table or "")
    return pa.table(arrays, schema.names).cast(schema)


def with_no_key(answers: Sequence[np.ndarray]) -> np.ndarray:
    """The answers end to end, and then that for a row with no key."""
    if answers[0].ndim == 1:
        return np.concatenate([*answers, objects([()])])
    return np.concatenate([*(each.T for each in answers), np.full((answers[0].shape[1], 1), np.nan)], axis=1).T
