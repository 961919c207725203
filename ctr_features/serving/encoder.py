"""Encodes live rows exactly as a run does."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache, cached_property, partial, reduce
from operator import iadd
from os import PathLike
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctr_features.formats import Indices, text_format
from ctr_features.formats.base import OutputColumn
from ctr_features.model.fields import ONE, Pair, vector
from ctr_features.model.lists import PADDING
from ctr_features.model.model import Model
from ctr_features.model.values import label_reader
from ctr_features.serving.batches import Columns, good_values
from ctr_features.serving.cells import ColumnReader, read_each
from ctr_features.serving.columns import batch_columns
from ctr_features.serving.fields import FieldEncoder, field_calls
from ctr_features.serving.lines import RowLine, batch_lines
from ctr_features.serving.observer import Observer
from ctr_features.serving.pairs import Pairs, side_by_side, sorted_rows, with_filler
from ctr_features.serving.programs import Program
from ctr_features.serving.rows import find_cell
from ctr_features.serving.steps import BatchValues, Steps
from ctr_features.serving.tables import Tables, read_model, write_model


class Features(NamedTuple):
    """A row's tokens in field order, indexed as in libffm lines."""

    indices: list[int]
    values: list[float]
    fields: list[int]


class Batch(NamedTuple):
    """Row k has the tokens from `offsets[k]` up to `offsets[k + 1]`, as in a CSR matrix."""

    indices: np.ndarray
    values: np.ndarray
    fields: np.ndarray
    offsets: np.ndarray


class Vector(NamedTuple):
    """A group's sparse vector, as in the Parquet output."""

    size: int
    indices: list[int]
    values: list[float]


class Encoder:
    """Safe to share between threads. Only `observe` changes it, and a call sees all of its rows or none."""

    def __init__(self, model: Model, tables: Tables, has_whole_past: bool = False) -> None:
        """With `has_whole_past`, the timelines have not been merged, and so can encode a row of any age."""
        self.model, self.tables, self.steps = model, tables, Steps(model.steps, tables)
        self._has_whole_past, self.observer = has_whole_past, Observer(model, self.steps, self._label)
        if model.span and not has_whole_past:
            self.observer.advance(model.span.last)
        self._lock: Any = Lock() if model.timelines else nullcontext()
        self._readers = {column.name: ColumnReader(column, model.input) for column in model.feature_columns}
        self._signed_label = label_reader(model.input)
        self._program = Program(
            {name: reader.read_cell for name, reader in self._readers.items()}, self.steps, self.steps.named
        )
        self._fields = [FieldEncoder(field, model, tables) for field in model.fields]
        self._starts = [model.group_starts[field.group] for field in model.fields]
        self._pairs = field_calls(self._program, [(field, tuple) for field in self._fields])
        self._tokens = field_calls(self._program, [(f, partial(self._placed, k)) for k, f in enumerate(self._fields)])
        self._row_line = cache(lambda name: RowLine(text_format(model, name), self._fields, self._program))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Encoder, (*self.observer.snapshot(not self._has_whole_past), self._has_whole_past)

    @classmethod
    def load(cls, model_dir: str | PathLike[str]) -> "Encoder":
        encoder = cls(*read_model(model_dir))
        for step in encoder.model.timelines:
            _ = encoder.steps.timeline(step.name).ledger  # now, so that the first request does not wait for it
        return encoder

    def save(self, model_dir: str | PathLike[str]) -> None:
        """As an ordinary model, with the events observed so far, in a new folder."""
        with self._lock:
            model, tables = self.observer.snapshot(merges_old=True)
        write_model(model, tables, model_dir)

    def observe(self, rows: Any) -> None:
        """Adds a row, or a batch, to the history of later rows. A row with no label is a view with no outcome."""
        events = self.observer.read(rows)
        with self._lock:
            self.observer.add(events)

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. Give None for a missing value."""
        return list(self._readers)

    def encode(self, row: Mapping[str, Any]) -> Features:
        with self._lock:
            fields = self._program(row, self._tokens)
        if (filler := self.model.filler) and not any(any(tokens[1::3]) for tokens in fields):
            fields[0] = self._placed(0, [filler])
        flat: list[Any] = reduce(iadd, fields, [])
        return Features(flat[::3], flat[1::3], flat[2::3])

    def vectors(self, row: Mapping[str, Any]) -> dict[str, Vector]:
        groups: dict[str, list[Pair]] = {name: [] for name in self.model.widths}
        for field, pairs in zip(self.model.fields, self._row_pairs(row), strict=True):
            groups[field.group] += pairs
        summed = {name: vector(pairs) for name, pairs in groups.items()}
        return {
            name: Vector(self.model.widths[name], [index for index, _ in pairs], [value / ONE for _, value in pairs])
            for name, pairs in summed.items()
        }

    def embedding_inputs(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of the `indices` format."""
        fields = self._row_pairs(row)
        columns: dict[str, Any] = {}
        for name, holds, [position] in self._index_columns:
            field, pairs = self.model.fields[position], fields[position]
            items = [index - field.offset if holds == "index" else value / ONE for index, value in pairs]
            if holds == "length":
                columns[name] = len(items)
            else:
                columns[name] = items + [PADDING] * (field.length - len(items)) if field.is_bag else items[0]
        return columns

    def line(self, row: Mapping[str, Any], format: str | None = None) -> str:
        """The row in a text format, by default the recipe's, with its label if it has one."""
        name = self.model.input.label
        with self._lock:
            return self._row_line(format)(row, lambda: self._label(find_cell(row, name, required=False)))

    def encode_batch(self, rows: Any) -> Batch:
        """`rows` is a list of dicts, a pandas or Polars frame, or an Arrow table."""
        fields = self._batch(Columns(rows, self.columns))
        if filler := self.model.filler:
            fields[0] = with_filler(fields, filler)
        found = side_by_side(fields, self._starts)
        in_order = np.arange(len(fields), dtype=np.int32)
        positions = np.tile(in_order, len(found.offsets) - 1) if found.fields is None else found.fields
        return Batch(found.indices, found.real_values(), positions, found.offsets)

    def lines(self, rows: Any, format: str | None = None) -> list[str]:
        return [line for block in self.line_blocks(Columns(rows, self.columns), format) for line in block.tolist()]

    def line_blocks(self, columns: Columns, format: str | None, ending: str = "") -> Iterator[pa.Array]:
        labels = good_values(read_each(columns.cells(self.model.input.label, required=False), self._label))
        return batch_lines(text_format(self.model, format), self._batch(columns), labels, ending)

    def transform(self, frame: Any) -> Any:
        """The columns of the `indices` format, in a pandas or Polars frame if it is given one, else an Arrow table."""
        table = pa.table(batch_columns(Indices(self.model), self._batch(Columns(frame, self.columns))))
        libraries = {kind.__module__.partition(".")[0] for kind in type(frame).__mro__}
        if "pandas" in libraries:
            return table.to_pandas().set_index(frame.index)
        return type(frame)(table) if "polars" in libraries else table

    def to_sparse(self, frame: Any) -> Any:
        """A SciPy CSR matrix, with each row's values at their indices in a libffm line."""
        from scipy.sparse import csr_matrix

        rows = sorted_rows(side_by_side(self._batch(Columns(frame, self.columns)), self._starts))
        shape = len(rows.offsets) - 1, sum(self.model.widths.values())
        return csr_matrix((rows.real_values(), rows.indices, rows.offsets), shape)

    def field_pairs(self, values: BatchValues) -> list[Pairs]:
        """For an engine that has read and checked the columns itself."""
        return [each.batch([values[name] for name in each.field.inputs]) for each in self._fields]

    def _batch(self, columns: Columns) -> list[Pairs]:
        typed = {name: good_values(read(columns.cells(name))) for name, read in self._readers.items()}
        with self._lock:
            return self.field_pairs(BatchValues(self.steps, typed.get))

    def _row_pairs(self, row: Mapping[str, Any]) -> list[Any]:
        with self._lock:
            return self._program(row, self._pairs)

    def _placed(self, position: int, pairs: Iterable[Pair]) -> tuple[float, ...]:
        """Each pair's index, value and field, one after another."""
        start = self._starts[position]
        return tuple([each for index, value in pairs for each in (index + start, value / ONE, position)])

    def _label(self, cell: Any) -> int | None:
        return label if (label := self._signed_label(cell)) is None else max(label, 0)

    @cached_property
    def _index_columns(self) -> list[OutputColumn]:
        return Indices(self.model).columns()
