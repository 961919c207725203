"""Fills in a table format's columns for a batch."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from ctr_features.formats.base import OutputColumn, TableFormat
from ctr_features.model.fields import ONE, Field
from ctr_features.model.lists import PADDING
from ctr_features.model.model import Model
from ctr_features.serving.pairs import Pairs, side_by_side, sorted_rows

# Spark's `VectorUDT`, in which type 0 is a sparse vector.
VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        pa.field("size", pa.int32()),
        pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


def batch_columns(output: TableFormat, fields: Sequence[Pairs]) -> dict[str, pa.Array]:
    return {column.name: _column(column, output.model, fields) for column in output.columns()}


def dense_column(column: OutputColumn, field: Field, pairs: Pairs) -> np.ndarray:
    """A column of the `indices` format. A sequence is padded to its length, and a bag to the longest of the batch."""
    lengths = np.diff(pairs.bounds()).astype(np.int32)
    if column.holds == "length":
        return lengths.take(pairs.codes)
    items = _items(column, field, pairs)
    if not field.is_bag:
        return items.take(pairs.codes)
    width = field.length or lengths.take(pairs.codes).max(initial=0)
    padded = np.full((len(lengths), max(width, lengths.max(initial=0))), PADDING, items.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = items
    return padded[:, :width].take(pairs.codes, axis=0)


def _items(column: OutputColumn, field: Field, pairs: Pairs) -> np.ndarray:
    return (pairs.indices - field.offset).astype(np.int32) if column.holds == "index" else pairs.all_values() / ONE


def _column(column: OutputColumn, model: Model, fields: Sequence[Pairs]) -> pa.Array:
    field, chosen = model.fields[column.positions[0]], [fields[position] for position in column.positions]
    if column.holds == "vector":
        rows, size = sorted_rows(side_by_side(chosen, repeat(0))), len(chosen[0].codes)
        lists = zip([rows.indices, rows.real_values()], list(VECTOR)[2:], strict=True)
        arrays = [pa.ListArray.from_arrays(rows.offsets, items, kind.type) for items, kind in lists]
        constants = np.zeros(size, np.int8), np.full(size, model.widths[field.group], np.int32)
        return pa.StructArray.from_arrays([*constants, *arrays], fields=list(VECTOR))
    [pairs] = chosen
    if field.is_bag and not field.length:
        return pa.ListArray.from_arrays(pairs.starts, _items(column, field, pairs)).take(pairs.codes)
    dense = dense_column(column, field, pairs)
    return (
        pa.array(dense)
        if dense.ndim == 1
        else pa.ListArray.from_arrays(np.arange(len(dense) + 1) * field.length, dense.ravel())
    )
