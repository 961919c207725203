"""A caller's batch of rows, column by column."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import iadd, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.errors import FeatureError
from ctr_features.logs.names import find_path, is_inside
from ctr_features.model.schema import fold_name
from ctr_features.model.steps import Function
from ctr_features.serving.cells import NOT_ARROW, Typed, distinct_cells
from ctr_features.serving.factors import Factor
from ctr_features.serving.programs import picker
from ctr_features.serving.rows import find_cell, no_column

_ROWS_IN_CACHE = 512
_BATCH_FORMS = "A batch must be a list of dicts, a pandas or Polars frame, or an Arrow table."


class RowError(FeatureError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row}: {cause}")
        self.row, self.cause = row, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.row, self.cause)


def good_values(typed: Typed) -> Factor:
    """The values, unless any cell was refused. Then it raises the error of the first such row."""
    if typed.problems:
        codes = typed.values.codes
        row = int(np.isin(codes, list(typed.problems)).argmax())
        raise RowError(row, typed.problems[codes[row]])
    return typed.values


class Columns:
    """A list of dicts, a pandas or Polars frame, an Arrow table, or the cells of some `RawRows`."""

    def __init__(self, rows: Any, wanted: Sequence[str]) -> None:
        self.rows = pa.table(rows) if isinstance(rows, pa.RecordBatch) else rows
        self.names = self.rows.column_names if isinstance(self.rows, pa.Table) else getattr(rows, "columns", None)
        self.ready: dict[str, Any] = {}
        if self.are_cells(rows):
            self.names, self.ready, self.size = list(rows), rows, len(next(iter(rows.values())).codes)
            return
        if not hasattr(rows, "__len__"):
            raise FeatureError(_BATCH_FORMS)
        if self.names is None:
            kinds = set(map(type, rows)) if isinstance(rows, Sequence) else {object}
            if not all(issubclass(kind, Mapping) for kind in kinds):
                raise FeatureError(_BATCH_FORMS)
            self.are_plain = kinds <= {dict}  # a defaultdict would make up a missing column
            self.ready = _arrow_columns(rows, wanted) if self.are_plain and wanted else {}
        self.size = len(rows)

    @staticmethod
    def are_cells(rows: Any) -> bool:
        return isinstance(rows, dict) and bool(rows) and all(isinstance(cells, Factor) for cells in rows.values())

    def cells(self, name: str, required: bool = True) -> Factor:
        cells = self.ready[name] if name in self.ready else self.raw_cells(name, required)
        return cells if isinstance(cells, Factor) else distinct_cells(cells)

    def raw_cells(self, name: str, required: bool = True) -> Any:
        rows = self.rows
        if self.names is None:
            with suppress(KeyError):
                if self.are_plain:
                    return list(map(itemgetter(name), rows))
            if not required and not any(fold_name(name).startswith(fold_name(str(key))) for key in set().union(*rows)):
                return pa.nulls(self.size, pa.int8())
        elif path := find_path(dict.fromkeys(self.names), name, "The batch"):
            if (count := list(self.names).count(path[0])) > 1:
                raise FeatureError(f"The batch has {count} columns named {name!r}. Rename all but one.")
            return rows[path[0]]
        elif outer := next((key for key in self.names if is_inside(name, key)), None):
            rows = [{outer: cell} for cell in distinct_cells(rows[outer]).expanded()]
        elif required:
            raise no_column(name, self.names)
        else:
            return pa.nulls(self.size, pa.int8())
        return row_by_row(partial(find_cell, name=name, required=required), rows)


def row_by_row(function: Function, rows: Iterable[Any]) -> list[Any]:
    """As `map`, but an error names its row."""
    results: list[Any] = []
    try:
        results.extend(map(function, rows))  # which keeps what came before an error
    except FeatureError as error:
        raise RowError(len(results), str(error)) from None
    return results


def _arrow_columns(rows: Sequence[dict], names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    """Those that are all text or all integers. Taking a few rows at a time keeps their dicts in the cache."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    cells_of = picker(names)
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        try:
            flat: list[Any] = reduce(iadd, map(cells_of, rows[start : start + _ROWS_IN_CACHE]), [])
        except KeyError:
            return {}
        for place, name in enumerate(names):
            try:
                chunks[name].append(pa.array(flat[place :: len(names)]))
            except NOT_ARROW:
                chunks[name].append(pa.array([], pa.binary()))  # of no use, so the column is left out below
    columns = {}
    for name, arrays in chunks.items():
        kinds = {array.type for array in arrays} - {pa.null()}
        if kinds in ({pa.string()}, {pa.int64()}):
            [kind] = kinds
            columns[name] = pa.chunked_array([array if array.type == kind else array.cast(kind) for array in arrays])
    return columns
