"""Many rows at once. Steps run on each column's distinct values, and numpy spreads the results over the rows."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.errors import FeatureError
from ctr_features.logs.names import find_path, is_inside
from ctr_features.model.cross_fitting import CrossFitted
from ctr_features.model.fields import ONE, Pair
from ctr_features.model.forest import Forest, Leaf
from ctr_features.model.schema import fold_name
from ctr_features.model.steps import Function, Step
from ctr_features.serving.rows import find_cell, no_column

_ROWS_IN_CACHE = 512
_NOT_ARROW = pa.ArrowException, TypeError, ValueError, OverflowError


class Batch(NamedTuple):
    """Row k has the tokens from `offsets[k]` up to `offsets[k + 1]`, as in a CSR matrix."""

    indices: np.ndarray
    values: np.ndarray
    fields: np.ndarray
    offsets: np.ndarray


class RowError(FeatureError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row}: {cause}")
        self.row, self.cause = row, cause


class Factor(NamedTuple):
    """Row k has `distinct[codes[k]]`."""

    codes: np.ndarray
    distinct: Sequence[Any]

    def expanded(self) -> list[Any]:
        return np.fromiter(self.distinct, object, len(self.distinct))[self.codes].tolist()


def factor(cells: Any) -> Factor:
    try:
        array = cells if isinstance(cells, pa.ChunkedArray) else pa.array(cells)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        # Arrow would turn mixed Python values, such as 1 and True, into one type.
        if isinstance(cells, list) and not (pa.types.is_string(array.type) or pa.types.is_integer(array.type)):
            raise TypeError
        encoded = pc.dictionary_encode(
            array.dictionary_decode() if pa.types.is_dictionary(array.type) else array, "encode"
        )
        found = encoded.dictionary
        distinct = found.to_numpy(False).tolist() if pa.types.is_string(found.type) else found.to_pylist()
        return Factor(encoded.indices.to_numpy().astype(np.intp), distinct)
    except _NOT_ARROW:
        return Factor(np.arange(len(cells)), cells.to_pylist() if isinstance(cells, pa.ChunkedArray) else list(cells))


class Columns:
    """A list of dicts, a pandas frame or an Arrow table, column by column."""

    def __init__(self, rows: Any, wanted: Sequence[str]) -> None:
        self.rows = pa.table(rows) if isinstance(rows, pa.RecordBatch) else rows
        self.names = self.rows.column_names if isinstance(self.rows, pa.Table) else getattr(rows, "columns", None)
        if self.names is None:
            if not isinstance(rows, Sequence) or not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
                raise FeatureError("A batch must be a list of dicts, a pandas frame or an Arrow table.")
            self.are_plain = set(map(type, rows)) <= {dict}  # a defaultdict would make up a missing column
        self.ready = _arrow_columns(rows, wanted) if self.names is None and self.are_plain else {}

    def read(self, name: str, read: Function, required: bool = True) -> Factor:
        codes, cells = factor(self.ready[name] if name in self.ready else self._cells(name, required))
        try:
            return Factor(codes, list(map(read, cells)))
        except FeatureError:
            row_by_row(read, Factor(codes, cells).expanded())
            raise

    def _cells(self, name: str, required: bool) -> Any:
        rows = self.rows
        if self.names is None:
            with suppress(KeyError):
                if self.are_plain:
                    return list(map(itemgetter(name), rows))
            if not required and not any(fold_name(name).startswith(fold_name(str(key))) for key in set().union(*rows)):
                return pa.chunked_array([pa.nulls(len(rows), pa.int8())])
        elif path := find_path(dict.fromkeys(self.names), name, "The batch"):
            return rows[path[0]]
        elif outer := next((key for key in self.names if is_inside(name, key)), None):
            rows = [{outer: cell} for cell in factor(rows[outer]).expanded()]
        elif required:
            raise no_column(name, self.names)
        else:
            return [None] * len(rows)
        return row_by_row(partial(find_cell, name=name, required=required), rows)


def _arrow_columns(rows: Sequence[dict], names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    """Those that are all text or all integers. Taking a few rows at a time keeps their dicts in the cache."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        try:  # a name is repeated so that even one column comes as a tuple
            some = zip(*map(itemgetter(*names, names[0]), rows[start : start + _ROWS_IN_CACHE]), strict=True)
        except KeyError:
            return {}
        for name, cells in zip(names, some, strict=False):
            try:
                chunks[name].append(pa.array(cells))
            except _NOT_ARROW:
                chunks[name].append(pa.array([], pa.binary()))  # of no use, so the column is left out below
    columns = {}
    for name, arrays in chunks.items():
        kinds = {array.type for array in arrays} - {pa.null()}
        if kinds in ({pa.string()}, {pa.int64()}):
            columns[name] = pa.chunked_array([array.cast(*kinds) for array in arrays])
    return columns


def row_by_row(function: Function, *columns: Iterable[Any]) -> list[Any]:
    """As `map`, but an error names its row."""
    results = []
    try:
        for result in map(function, *columns):
            results.append(result)
    except FeatureError as error:
        raise RowError(len(results), str(error)) from None
    return results


def apply(function: Function, inputs: Sequence[Factor]) -> Factor:
    if len(inputs) == 1:
        return Factor(inputs[0].codes, list(map(function, inputs[0].distinct)))
    return Factor(np.arange(len(inputs[0].codes)), list(map(function, *(each.expanded() for each in inputs))))


def evaluate(steps: Iterable[Step], functions: Mapping[str, Function], values: dict[str, Factor]) -> None:
    leaves = np.empty(0)
    for step in steps:
        inputs = [values[name] for name in step.inputs]
        if isinstance(step, Forest):
            leaves = leaf_codes(step, inputs)
            values[step.name] = Factor(np.arange(len(leaves)), leaves)  # type: ignore[arg-type]
        elif isinstance(step, Leaf):
            values[step.name] = Factor(leaves[:, step.tree], range(step.size))
        elif isinstance(step, CrossFitted):
            values[step.name] = _apply_to_distinct_pairs(functions[step.name], *inputs)
        else:
            values[step.name] = apply(functions[step.name], inputs)


def _apply_to_distinct_pairs(function: Function, keys: Factor, parts: Factor) -> Factor:
    numbers, codes = np.unique(parts.distinct, return_inverse=True)
    pairs, codes = np.unique(keys.codes * len(numbers) + codes[parts.codes], return_inverse=True)
    key_codes, part_codes = np.divmod(pairs, len(numbers))
    return Factor(codes, list(map(function, Factor(key_codes, keys.distinct).expanded(), numbers[part_codes].tolist())))


def leaf_codes(forest: Forest, inputs: Sequence[Factor]) -> np.ndarray:
    """Walks all trees a level at a time."""
    columns, thresholds, children, codes, roots = map(np.asarray, forest.flat)
    numbers = np.array([np.array(each.distinct, float)[each.codes] for each in inputs]).T
    found = np.empty((len(numbers), len(roots)), np.intp)
    for start in range(0, len(numbers), _ROWS_IN_CACHE):
        some = numbers[start : start + _ROWS_IN_CACHE]
        # Two copies of each input: in one a missing value goes left, in the other right.
        flat = np.hstack([np.where(np.isnan(some), -np.inf, some), some]).ravel()
        row_starts = np.arange(len(some))[:, None] * 2 * len(inputs)
        nodes = np.tile(roots, (len(some), 1))
        for _ in range(forest.depth):
            goes_left = flat.take(columns.take(nodes) + row_starts) < thresholds.take(nodes)
            nodes = children.take(2 * nodes + goes_left)
        found[start : start + len(some)] = codes.take(nodes)
    return found


def with_filler(fields: Sequence[Factor], filler: Pair) -> Factor:
    """The first field, with `filler` in each row whose values are all zero."""
    has_value = [np.array([any(v for _, v in pairs) for pairs in distinct], bool)[codes] for codes, distinct in fields]
    codes, distinct = fields[0]
    return Factor(np.where(np.any(has_value, axis=0), codes, len(distinct)), [*distinct, (filler,)])


def gather(fields: Sequence[Factor], starts: Sequence[int]) -> Batch:
    """Each field's pairs, laid out row by row."""
    sizes = [np.fromiter(map(len, pairs), np.intp, len(pairs)) for _, pairs in fields]
    counts = np.array([size[codes] for size, (codes, _) in zip(sizes, fields, strict=True)]).T
    firsts, pairs, total = [], [], 0
    for size, (codes, distinct), start in zip(sizes, fields, starts, strict=True):
        firsts.append((np.cumsum(size) - size + total)[codes])
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(distinct)), np.int64).reshape(-1, 2)
        pairs.append(flat + (start, 0))
        total += len(flat)
    picks, positions = np.array(firsts).T.ravel(), np.tile(np.arange(len(fields), dtype=np.int32), len(counts))
    if (counts != 1).any():
        repeats = counts.ravel()
        picks = np.repeat(picks - (np.cumsum(repeats) - repeats), repeats) + np.arange(repeats.sum())
        positions = np.repeat(positions, repeats)
    indices, values = np.concatenate(pairs).T
    offsets = np.concatenate([[0], np.cumsum(counts.sum(axis=1))])
    return Batch(indices.astype(np.int32).take(picks), (values / ONE).take(picks), positions, offsets)
