"""Adds live events to a model's timelines."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.errors import FeatureError
from ctr_features.logs.names import find_paths
from ctr_features.model.history import Span
from ctr_features.model.model import Model, ancestors, timeline_levels
from ctr_features.model.steps import Function
from ctr_features.serving.batches import Columns, good_values, row_by_row
from ctr_features.serving.cells import ColumnReader, read_each
from ctr_features.serving.programs import Program
from ctr_features.serving.rows import find_cell
from ctr_features.serving.steps import Steps
from ctr_features.serving.tables import Tables

Event = tuple[Any, ...]  # a row's time, the other columns that the timelines need, and its label
_FEW_ROWS = 200  # which are read sooner one by one


class Observer:
    def __init__(self, model: Model, steps: Steps, read_label: Function) -> None:
        self._model, self._steps, self._read_label, self.span = model, steps, read_label, model.span
        self._timelines = [steps.timeline(step.name) for step in model.timelines]
        self._inputs = [name for step in model.timelines for name in step.inputs]
        columns = sorted(model.columns_behind(self._inputs), key=lambda column: column.name != model.input.time)
        self._readers = {column.name: ColumnReader(column, model.input) for column in columns}
        self._keys_have_history = len(timeline_levels(model.steps)) > 1

    def advance(self, newest: int) -> None:
        for timeline in self._timelines:
            timeline.advance(newest)

    def read(self, rows: Any) -> list[Event]:
        """The rows as events, in order of time. It changes nothing, so a bad row leaves the history as it was."""
        if not self._timelines:
            return []
        if not self.span:
            raise FeatureError(
                "This model's click rates were fitted by release 2.0, and take no new events. Fit it anew."
            )
        label = self._model.input.label
        rows = [rows] if isinstance(rows, Mapping) and not Columns.are_cells(rows) else rows
        if isinstance(rows, list) and len(rows) < _FEW_ROWS and all(isinstance(row, Mapping) for row in rows):
            self._check_label_name(rows[0] if rows else {})
            events = row_by_row(self._read_row, rows)
        else:
            columns = Columns(rows, list(self._readers))
            self._check_label_name(dict.fromkeys(rows[0] if columns.names is None else columns.names))
            values = [good_values(read(columns.cells(name))).expanded() for name, read in self._readers.items()]
            labels = good_values(read_each(columns.cells(label, required=False), self._read_label)).expanded()
            events = list(zip(*values, labels, strict=True))
        return sorted(events, key=itemgetter(0))

    def add(self, events: Sequence[Event]) -> None:
        if not (events and self.span):
            return
        first, last = events[0][0], events[-1][0]
        self._add(events)
        if self.span.last <= (now := int(time.time())):  # a wrong date in the future must not age all the history
            first, last = min(first, now), min(last, now)
        self.advance(first)  # by the oldest, so that all these rows can still be encoded
        self.span = self.span.joined(Span(first, last, len(events)))

    def steps_for_log(self, frame: Any, times: np.ndarray) -> Steps:
        """The steps as a log's rows have them, whose new ones see each other. The history stays as it is."""
        assert self.span
        new_from = self.span.first_new(int(times.min()))
        if times[times >= new_from].min(initial=times.max()) == times.max():
            return self._steps
        steps = self._steps.overlaid()
        Observer(self._model, steps, self._read_label)._add([each for each in self.read(frame) if each[0] >= new_from])
        return steps

    def _add(self, events: Sequence[Event]) -> None:
        for timeline in self._timelines if self._keys_have_history else ():
            timeline.check_age(events[0][0])  # now, and not halfway through
        program, timeline_inputs = self._program
        for event in events:
            found = program(dict(zip(self._readers, event, strict=False)), timeline_inputs)
            for timeline, inputs in zip(self._timelines, found, strict=True):
                timeline.add(inputs, event[-1])

    def snapshot(self, merges_old: bool) -> tuple[Model, Tables]:
        """The model with the events so far."""
        tables, newest = self._steps.tables, self.span.last if self.span and merges_old else None
        named = dict(tables.named)
        for name in self._model.timeline_tables:
            parts = [each.entries(newest) for each in self._timelines if each.step.table == name]
            named[name] = pa.concat_tables(parts)
        # An update would count the observed rows again.
        updatable = self._model.updatable and self.span == self._model.span
        return replace(self._model, span=self.span, updatable=updatable), Tables(named, tables.booster)

    def _check_label_name(self, row: Mapping[Any, Any]) -> None:
        """Refuses a label under another name, whose clicks would all be lost."""
        if self._model.input.label not in row:
            columns = [column.name for column in self._model.columns if column.name in row]
            find_paths(dict.fromkeys(map(str, row)), "The batch", self._model.input, columns)

    def _read_row(self, row: Mapping[str, Any]) -> Event:
        values = [reader.read_cell(find_cell(row, name)) for name, reader in self._readers.items()]
        return *values, self._read_label(find_cell(row, self._model.input.label, required=False))

    @cached_property
    def _program(self) -> tuple[Program, Any]:
        program = Program(
            dict.fromkeys(self._readers, lambda value: value), self._steps, ancestors(self._model.steps, self._inputs)
        )
        timelines = self._model.timelines
        return program, program.calls([lambda *values: values] * len(timelines), [step.inputs for step in timelines])
