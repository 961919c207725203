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


def _sequence_column(column: OutputColumn, field: Field, pairs: Pairs) -> pa.Array:
    lengths = np.diff(pairs.bounds()).astype(np.int32)
    if column.holds == "length":
        return pa.array(lengths.take(pairs.codes))
    padded = np.full((len(lengths), field.length), PADDING, np.int32)
    padded[np.arange(field.length) < lengths[:, None]] = pairs.indices - field.offset
    offsets = np.arange(len(pairs.codes) + 1) * field.length
    return pa.ListArray.from_arrays(offsets, padded.take(pairs.codes, axis=0).ravel())


def _column(column: OutputColumn, model: Model, fields: Sequence[Pairs]) -> pa.Array:
    field, chosen = model.fields[column.positions[0]], [fields[position] for position in column.positions]
    if column.holds == "vector":
        rows, size = sorted_rows(side_by_side(chosen, repeat(0))), len(chosen[0].codes)
        lists = zip([rows.indices, rows.real_values()], list(VECTOR)[2:], strict=True)
        arrays = [pa.ListArray.from_arrays(rows.offsets, items, kind.type) for items, kind in lists]
        constants = np.zeros(size, np.int8), np.full(size, model.widths[field.group], np.int32)
        return pa.StructArray.from_arrays([*constants, *arrays], fields=list(VECTOR))
    [pairs] = chosen
    if field.length:
        return _sequence_column(column, field, pairs)
    items = (pairs.indices - field.offset).astype(np.int32) if column.holds == "index" else pairs.all_values() / ONE
    return (pa.array(items) if pairs.starts is None else pa.ListArray.from_arrays(pairs.starts, items)).take(
        pairs.codes
    )
