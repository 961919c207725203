"""A timeline as the encoder holds it: the model's entries, which never change, and the events observed since."""

from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.model.fields import xxh64
from ctr_features.model.history import Timeline, too_old
from ctr_features.model.steps import as_text
from ctr_features.serving.events import Events
from ctr_features.serving.factors import Factor
from ctr_features.serving.ledgers import (
    Ledger,
    Record,
    joined_entries,
    ledger_of,
    read_entries,
    saved_entries,
    with_no_key,
)
from ctr_features.serving.tables import Tables


class _Observed:
    """One key's events by tick: each tick's own record, and that of all the ticks up to it."""

    __slots__ = "own", "running", "ticks"

    def __init__(self) -> None:
        self.ticks: list[int] = []
        self.own: list[Record] = []
        self.running: list[Record] = []

    def add(self, tick: int, event: Record, ledger: Ledger) -> None:
        place = bisect_left(self.ticks, tick)
        if self.ticks[place : place + 1] != [tick]:
            self.ticks.insert(place, tick)
            self.own.insert(place, ledger.nothing)
            self.running.insert(place, self.running[place - 1] if place else ledger.nothing)
        self.own[place] = ledger.merge(self.own[place], event)
        self.running[place:] = [ledger.merge(record, event) for record in self.running[place:]]

    def merge_up_to(self, tick: int) -> None:
        if (last := bisect_left(self.ticks, tick + 1) - 1) > 0:
            del self.ticks[:last], self.own[:last], self.running[:last]
            self.own[0] = self.running[0]


class LiveTimeline:
    """It is not safe to share between threads: the encoder holds a lock around it."""

    def __init__(self, step: Timeline, tables: Tables) -> None:
        self.step, self._tables = step, tables
        self._layers: list[dict[int, _Observed]] = [{}]  # by key. Events go into the last.
        self._horizon: int | None = None
        self._last_merged_tick: int | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return ledger_of(self.step)(self.step, read_entries(self.step, self._tables))

    def overlaid(self) -> "LiveTimeline":
        """One that sees this one's events, and takes more without changing it."""
        other = copy(self)
        other.ledger, other._layers = self.ledger, [*self._layers, {}]
        return other

    def advance(self, newest: int) -> None:
        """From now on, only rows within `keep` of this time are answered."""
        if self.step.keep is not None and (self._horizon is None or newest - self.step.keep > self._horizon):
            self._horizon, self._last_merged_tick = newest - self.step.keep, self.step.last_merged_tick(newest)

    def check_age(self, time: int) -> None:
        if self._horizon is not None and time < self._horizon:
            remedy = "Encode such rows with an earlier model, or give their whole log to `ctr-features transform`"
            raise too_old("A row's time is", time, self._horizon, remedy)

    def answer(self, *inputs: Any) -> Any:
        self.check_age(inputs[0])
        key = self._key(inputs)
        return self.ledger.no_key if key is None else self._answer(key, self.step.cut_off(inputs[1]))

    def answers(self, inputs: Sequence[Factor]) -> Factor:
        events = Events.of(self.step, inputs)
        if events.size:
            self.check_age(int(inputs[0].integers().min()))
        keys, cut_offs, codes = events.questions(self.step)
        found = self.ledger.answers(keys, cut_offs)
        for place, key in enumerate(keys.tolist() if any(self._layers) else ()):
            if any(key in layer for layer in self._layers):
                found[place] = self._answer(key, int(cut_offs[place]))
        return Factor(codes, with_no_key([found]))

    def add(self, inputs: Sequence[Any], label: int | None) -> None:
        step, ledger = self.step, self.ledger
        if (key := self._key(inputs)) is None or not (
            event := ledger.event(inputs[0], label, inputs[step.first_key - 1])
        ):
            return
        observed = self._layers[-1].get(key) or self._layers[-1].setdefault(key, _Observed())
        observed.add(inputs[1] // step.tick, event, ledger)
        if self._last_merged_tick is not None:
            observed.merge_up_to(self._last_merged_tick)

    def entries(self, newest: int | None) -> pa.Table:
        """All that it holds, as `saved_entries`."""
        rows = [
            (key, tick, *row)
            for layer in self._layers
            for key, observed in layer.items()
            for tick, record in zip(observed.ticks, observed.own, strict=True)
            for row in self.ledger.table_rows(record)
        ]
        parts = [saved := read_entries(self.step, self._tables)]
        if rows:
            parts.append(
                {
                    name: np.array(column, saved[name].dtype)
                    for name, column in zip(saved, zip(*rows, strict=True), strict=True)
                }
            )
        return saved_entries(self.step, joined_entries(parts), newest)

    def _key(self, inputs: Sequence[Any]) -> int | None:
        texts = [as_text(value).encode() for value in inputs[self.step.first_key :]]
        return None if self.step.skips_missing and not all(texts) else xxh64(texts)

    def _answer(self, key: int, cut_off: int) -> Any:
        return self.ledger.answer(partial(self._before, key), cut_off)

    def _before(self, key: int, tick: int) -> Record:
        record = self.ledger.before(key, tick)
        for layer in self._layers:
            if (observed := layer.get(key)) and (end := bisect_left(observed.ticks, tick)):
                record = self.ledger.merge(record, observed.running[end - 1])
        return record
