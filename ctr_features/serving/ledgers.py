"""The entries of a timeline, arranged to answer what a key had before any tick.

A ledger answers one row by merging records, and a batch by arithmetic on arrays.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.model.fields import xxh64
from ctr_features.model.history import MERGES, LastClicks, Timeline, Totals
from ctr_features.model.steps import as_text
from ctr_features.serving.factors import Factor, combinations, objects
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.ordered import Ordered

Record = tuple[Any, ...]  # what some events of one key come to
UNLABELLED = 2


class Events(NamedTuple):
    """A batch, as a timeline sees it."""

    times: np.ndarray
    clocks: np.ndarray
    keys: Factor  # their hashes
    has_key: np.ndarray  # by row
    items: Factor

    @classmethod
    def of(cls, step: Timeline, inputs: Sequence[Factor]) -> "Events":
        times, parts = inputs[0].integers(), inputs[step.first_key :]
        has_key = np.ones(len(times), bool)
        for part in parts if step.skips_missing else ():
            has_key &= is_filled(part)
        keys = text_digests(parts) if parts else Factor.constant(xxh64([]), len(times))
        clocks = times if inputs[1] is inputs[0] else inputs[1].integers()
        return cls(times, clocks, keys, has_key, inputs[step.first_key - 1])


def is_filled(values: Factor) -> np.ndarray:
    return pc.not_equal(values.texts(), "").to_numpy(zero_copy_only=False).take(values.codes)


class Ledger(ABC):
    """Its table has the columns of the saved one, but for the slot. A key and a tick may have several entries."""

    nothing: ClassVar[Record]  # the record of no events
    no_key: Any  # the answer for a row that has no key

    def __init__(self, step: Any, table: pa.Table) -> None:
        self.step = step

    @staticmethod
    @abstractmethod
    def entries(step: Any, events: Events, labels: np.ndarray) -> pa.Table:
        """A batch's events as a table, with no more entries than answers need."""

    @staticmethod
    @abstractmethod
    def merged(step: Any, table: pa.Table) -> pa.Table:
        """The same events in the fewest entries."""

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

    def __init__(self, step: Totals, table: pa.Table) -> None:
        self.step, self._ordered = step, Ordered(table["key"].to_numpy(), table["tick"].to_numpy())
        self._figures = [(list(MERGES).index(name), window // step.tick) for name, window in step.figures]
        self.no_key = (None,) * len(step.figures)
        # Row k + 1 has the totals up to entry k, and row 0 stands for no entries.
        self._running = np.empty((len(table) + 1, len(MERGES)))
        self._running[0] = self.nothing
        starts = self._ordered.starts
        for column, (name, how) in enumerate(MERGES.items()):
            self._running[1:, column] = _running(table[name], self._ordered.order, starts, how)

    @staticmethod
    def entries(step: Totals, events: Events, labels: np.ndarray) -> pa.Table:
        is_click = labels == 1
        columns = [events.keys.integers(), events.clocks // step.tick, np.ones(len(labels), np.int8)]
        columns += [(labels != UNLABELLED).view(np.int8), is_click.view(np.int8), events.times, events.times]
        table = pa.table([*columns, pa.array(events.times, mask=~is_click)], ["key", "tick", *MERGES])
        return TotalsLedger.merged(step, table if events.has_key.all() else table.filter(events.has_key))

    @staticmethod
    def merged(step: Totals, table: pa.Table) -> pa.Table:
        groups = table.group_by(["key", "tick"], use_threads=False).aggregate(list(MERGES.items()))
        names = ["key", "tick", *(f"{name}_{how}" for name, how in MERGES.items())]
        return groups.select(names).rename_columns(["key", "tick", *MERGES])

    def answers(self, keys: np.ndarray, cut_offs: np.ndarray) -> np.ndarray:
        numbers = self._ordered.numbers(keys)
        starts = self._ordered.starts.take(numbers)

        def before(ticks_back: int) -> np.ndarray:
            ends = self._ordered.ends(numbers, cut_offs - ticks_back)
            return self._running.take(np.where(ends > starts, ends, 0), axis=0).T

        found = np.column_stack(self._differences(before))
        found[np.isinf(found)] = np.nan
        return found

    def answer(self, before: Callable[[int], Record], cut_off: int) -> Any:
        found = self._differences(lambda ticks_back: before(cut_off - ticks_back))
        return [None if math.isinf(figure) else float(figure) for figure in found]

    def before(self, key: int, tick: int) -> Record:
        entries = self._ordered.before(key, tick)
        return self._running[entries.stop].tolist() if entries else self.nothing

    def event(self, time: int, label: int | None, item: Any) -> Record:
        return 1, int(label is not None), label or 0, time, time, time if label else -math.inf

    def merge(self, one: Record, other: Record) -> Record:
        sums = one[0] + other[0], one[1] + other[1], one[2] + other[2]
        return *sums, min(one[3], other[3]), max(one[4], other[4]), max(one[5], other[5])

    def table_rows(self, record: Record) -> Sequence[Sequence[Any]]:
        return [[None if math.isinf(figure) else figure for figure in record]]

    def _differences(self, before: Callable[[int], Any]) -> list[Any]:
        totals = {ticks_back: before(ticks_back) for ticks_back in {0, *(ticks for _, ticks in self._figures)}}
        return [totals[0][k] - totals[ticks][k] if ticks else totals[0][k] for k, ticks in self._figures]


def _running(column: pa.ChunkedArray, order: np.ndarray, starts: np.ndarray, how: str) -> np.ndarray:
    """The running sum, least or greatest of a column in some order, which begins anew at each start."""
    lengths = np.diff(starts)
    if how == "sum":
        sums = np.append(0, column.to_numpy().take(order).cumsum())
        return sums[1:] - np.repeat(sums.take(starts[:-1]), lengths)
    sign, extremes = 1 if how == "max" else -1, pc.min_max(column).as_py()
    if extremes["min"] is None:
        return np.full(len(order), -sign * np.inf)
    # Each key's times are lifted above those of the key before it, with a null below them all.
    null, height = extremes["min" if sign > 0 else "max"] - sign, extremes["max"] - extremes["min"] + 2
    floors = np.repeat(np.arange(len(lengths)) * height, lengths)
    heights = np.maximum.accumulate((column.fill_null(null).to_numpy().take(order) - null) * sign + floors) - floors
    return np.where(heights > 0, heights * sign + null, -sign * np.inf)


class ClicksLedger(Ledger):
    """A record is the last clicks, each as its time and its item."""

    nothing = no_key = ()

    def __init__(self, step: LastClicks, table: pa.Table) -> None:
        table = table.sort_by([("time", "ascending"), ("item", "ascending")])
        self.step, self._ordered = step, Ordered(table["key"].to_numpy(), table["tick"].to_numpy(), keeps_ties=True)
        items = pc.dictionary_encode(table["item"].combine_chunks())
        self._items = objects(items.dictionary.tolist()).take(items.indices.to_numpy().take(self._ordered.order))
        self._times = table["time"].to_numpy().take(self._ordered.order)

    @staticmethod
    def entries(step: LastClicks, events: Events, labels: np.ndarray) -> pa.Table:
        rows = np.flatnonzero((labels == 1) & events.has_key & is_filled(events.items))
        columns = [each.take(rows) for each in (events.keys.integers(), events.clocks // step.tick, events.times)]
        items = events.items.texts().take(events.items.codes.take(rows))
        return ClicksLedger.merged(step, pa.table([*columns, items], ["key", "tick", "time", "item"]))

    @staticmethod
    def merged(step: LastClicks, table: pa.Table) -> pa.Table:
        table, length = table.sort_by([(name, "ascending") for name in ("key", "tick", "time", "item")]), step.length
        keys, ticks, is_kept = table["key"].to_numpy(), table["tick"].to_numpy(), np.ones(len(table), bool)
        is_kept[:-length] = (keys[:-length] != keys[length:]) | (ticks[:-length] != ticks[length:])
        return table.filter(is_kept)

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


def saved_entries(step: Timeline, table: pa.Table, newest: int | None) -> pa.Table:
    """The rows of a model's table. Given the newest event's time, the entries that are past `keep` are merged."""
    if newest is not None and (tick := step.last_merged_tick(newest)) is not None:
        table = table.set_column(1, "tick", pc.max_element_wise(table["tick"], tick))
    table = ledger_of(step).merged(step, table)
    return table.add_column(0, "slot", pa.array(np.full(len(table), step.slot, np.int32)))


def questions(step: Timeline, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys and cut-offs, and each row's place among them. A row with no key has the place after."""
    cut_offs = step.cut_off(events.clocks)
    codes, (keys, cut_offs) = combinations([events.keys, Factor.of_integers(cut_offs)])
    return keys.integers(), cut_offs.integers(), np.where(events.has_key, codes, len(keys.codes))


def with_no_key(answers: np.ndarray) -> np.ndarray:
    """The answers, and then that for a row with no key."""
    return np.concatenate([answers, np.full((1, answers.shape[1]), np.nan) if answers.ndim > 1 else objects([()])])
