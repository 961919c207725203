"""Encodes live rows exactly as a run does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, cached_property, lru_cache, reduce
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
from ctr_features.model.model import Model, ancestors
from ctr_features.model.values import label_reader
from ctr_features.serving.batches import Columns, good_values
from ctr_features.serving.cells import ColumnReader, read_each
from ctr_features.serving.columns import batch_columns, dense_column
from ctr_features.serving.factors import Factor
from ctr_features.serving.layouts import FieldLayout
from ctr_features.serving.lines import RowLine, batch_lines
from ctr_features.serving.observer import Observer
from ctr_features.serving.pairs import Pairs, Rows, side_by_side, sorted_rows, with_filler
from ctr_features.serving.programs import Program
from ctr_features.serving.ranking import Candidates, Encoded, RankingPlan, as_matrix, as_pairs
from ctr_features.serving.rows import find_cell
from ctr_features.serving.steps import BatchValues, Steps
from ctr_features.serving.tables import Tables, read_model, write_model

_MOST_PLANS = 64  # sets of candidates' columns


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


def _batch_of(rows: Rows, width: int) -> Batch:
    positions = np.tile(np.arange(width, dtype=np.int32), len(rows.offsets) - 1) if rows.fields is None else rows.fields
    return Batch(rows.indices, rows.real_values(), positions, rows.offsets)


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
        needed = ancestors(model.steps, (name for field in model.fields for name in field.inputs))
        read_cells = {name: reader.read_cell for name, reader in self._readers.items()}
        self._program = Program(read_cells, self.steps, needed)
        models = {id(each): each for each in (model, model.by_group, model.by_row)}
        self._layouts = {key: FieldLayout(each, tables, self._program) for key, each in models.items()}
        self._own, self._by_group, self._by_row = map(self.layout, (model, model.by_group, model.by_row))
        self._row_starts = np.array(self._by_row.starts, np.int32)
        self._ranking_plan = lru_cache(_MOST_PLANS)(
            lambda layout, names: RankingPlan(layout, self.steps, self._readers, names)
        )
        self._row_line = cache(self._make_row_line)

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
            fields = self._program(row, self._by_row.tokens)
        if (filler := self._by_row.model.filler) and not any(any(tokens[1::3]) for tokens in fields):
            fields[0] = self._by_row.placed(0, [filler])
        flat: list[Any] = reduce(iadd, fields, [])
        return Features(flat[::3], flat[1::3], flat[2::3])

    def vectors(self, row: Mapping[str, Any]) -> dict[str, Vector]:
        groups: dict[str, list[Pair]] = {name: [] for name in self.model.widths}
        for field, pairs in zip(self.model.fields, self._row_pairs(row, self._by_group), strict=True):
            groups[field.group] += pairs
        summed = {name: vector(pairs) for name, pairs in groups.items()}
        return {
            name: Vector(self.model.widths[name], [index for index, _ in pairs], [value / ONE for _, value in pairs])
            for name, pairs in summed.items()
        }

    def embedding_inputs(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of the `indices` format."""
        fields = self._row_pairs(row, self._own)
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
        return self._as_batch(self._batch(Columns(rows, self.columns), self._by_row))

    def encode_candidates(self, context: Mapping[str, Any], candidates: Any) -> Batch:
        """As `encode_batch` of `context | candidate` for each candidate, but the context is encoded only once."""
        fields, size = self._ranked(context, candidates, self._by_row)
        model = self._by_row.model
        if model.filler or any(field.is_bag for field in model.fields):
            return self._as_batch(
                [as_pairs(each, f.is_bag, size) for each, f in zip(fields, model.fields, strict=True)]
            )
        indices, *values = as_matrix(fields, size, any(field.has_values for field in model.fields))
        indices += self._row_starts
        return _batch_of(
            Rows(indices.ravel(), values[0].ravel() if values else None, np.arange(size + 1) * len(fields)), len(fields)
        )

    def candidate_inputs(self, context: Mapping[str, Any], candidates: Any) -> dict[str, np.ndarray]:
        """The same as arrays, one for each column of the `indices` format. Bags and sequences are padded with 0."""
        (fields, size), columns = self._ranked(context, candidates, self._own), {}
        for column in self._index_columns:
            field, found = self.model.fields[column.positions[0]], fields[column.positions[0]]
            if isinstance(found, Pairs) or field.is_bag:
                columns[column.name] = dense_column(column, field, as_pairs(found, field.is_bag, size))
            else:
                [(index, value)] = found
                columns[column.name] = (
                    np.full(size, index - field.offset, np.int32)
                    if column.holds == "index"
                    else np.full(size, value / ONE)
                )
        return columns

    def lines(self, rows: Any, format: str | None = None) -> list[str]:
        return [line for block in self.line_blocks(Columns(rows, self.columns), format) for line in block.tolist()]

    def line_blocks(self, columns: Columns, format: str | None, ending: str = "") -> Iterator[pa.Array]:
        labels = good_values(read_each(columns.cells(self.model.input.label, required=False), self._label))
        output = text_format(self.model, format)
        return batch_lines(output, self._batch(columns, self.layout(output.model)), labels, ending)

    def transform(self, frame: Any) -> Any:
        """The columns of the `indices` format, in a pandas or Polars frame if it is given one, else an Arrow table.

        The frame is a log: with a history, its new rows see each other.
        """
        table = pa.table(batch_columns(Indices(self.model), self._log_batch(frame, self._own)))
        libraries = {kind.__module__.partition(".")[0] for kind in type(frame).__mro__}
        if "pandas" in libraries:
            return table.to_pandas().set_index(frame.index)
        return type(frame)(table) if "polars" in libraries else table

    def to_sparse(self, frame: Any) -> Any:
        """A SciPy CSR matrix, with each row's values at their indices in a libffm line."""
        from scipy.sparse import csr_matrix

        rows = sorted_rows(side_by_side(self._log_batch(frame, self._by_row), self._by_row.starts))
        shape = len(rows.offsets) - 1, sum(self.model.widths.values())
        return csr_matrix((rows.real_values(), rows.indices, rows.offsets), shape)

    def layout(self, model: Model) -> FieldLayout:
        """For the `model` of one of its formats."""
        return self._layouts[id(model)]

    def _batch(self, columns: Columns, layout: FieldLayout) -> list[Pairs]:
        typed = self._typed(columns)
        with self._lock:
            return layout.batch(BatchValues(self.steps, typed.get))

    def _log_batch(self, frame: Any, layout: FieldLayout) -> list[Pairs]:
        typed = self._typed(columns := Columns(frame, self.columns))
        with self._lock:
            steps = self.steps
            if self.model.span and columns.size:
                steps = self.observer.steps_for_log(frame, typed[self.model.input.time or ""].integers())
            return layout.batch(BatchValues(steps, typed.get))

    def _typed(self, columns: Columns) -> dict[str, Factor]:
        return {name: good_values(read(columns.cells(name))) for name, read in self._readers.items()}

    def _as_batch(self, fields: list[Pairs]) -> Batch:
        if filler := self._by_row.model.filler:
            fields[0] = with_filler(fields, filler)
        return _batch_of(side_by_side(fields, self._by_row.starts), len(fields))

    def _ranked(self, context: Mapping[str, Any], given: Any, layout: FieldLayout) -> tuple[Sequence[Encoded], int]:
        if not (candidates := Candidates(given)).size:
            return self._batch(Columns([], self.columns), layout), 0
        plan = self._ranking_plan(layout, candidates.names)
        with self._lock:
            return plan(context, candidates), candidates.size

    def _row_pairs(self, row: Mapping[str, Any], layout: FieldLayout) -> list[Any]:
        with self._lock:
            return self._program(row, layout.pairs)

    def _make_row_line(self, name: str | None) -> RowLine:
        output = text_format(self.model, name)
        return RowLine(output, self.layout(output.model).fields, self._program)

    def _label(self, cell: Any) -> int | None:
        return label if (label := self._signed_label(cell)) is None else max(label, 0)

    @cached_property
    def _index_columns(self) -> list[OutputColumn]:
        return Indices(self.model).columns()
