"""The (index, value) pairs of a batch's fields, as arrays."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ctr_features.model.fields import ONE, Pair
from ctr_features.serving.factors import Factor

_BLOCK_CELLS = 1 << 19


class Pairs(NamedTuple):
    """One field. Row k has the entry `codes[k]`. That is one pair or, in a bag, those from its start to the next."""

    codes: np.ndarray
    indices: np.ndarray
    values: np.ndarray | None = None  # in millionths. None where all are 1.
    starts: np.ndarray | None = None

    @classmethod
    def listed(cls, entries: Factor) -> "Pairs":
        """From tuples of pairs."""
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(entries.distinct)), np.int64).reshape(-1, 2)
        return cls(entries.codes, flat[:, 0], flat[:, 1], np.cumsum([0, *map(len, entries.distinct)]))

    def all_values(self) -> np.ndarray:
        return np.full(len(self.indices), ONE) if self.values is None else self.values

    def bounds(self) -> np.ndarray:
        return np.arange(len(self.indices) + 1) if self.starts is None else self.starts


class Rows(NamedTuple):
    """Several fields. Row k has the pairs from `offsets[k]` up to `offsets[k + 1]`."""

    indices: np.ndarray
    values: np.ndarray | None
    offsets: np.ndarray
    fields: np.ndarray | None = None  # of each pair. None where each row has one pair for each field, in order.

    def real_values(self) -> np.ndarray:
        return np.ones(len(self.indices)) if self.values is None else self.values / ONE


def with_filler(fields: Sequence[Pairs], filler: Pair) -> Pairs:
    """The first field, with `filler` in each row whose values are all zero."""
    has_value = np.zeros(len(fields[0].codes), bool)
    for field in fields:
        so_far = np.append(0, np.cumsum(field.all_values() != 0))
        has_value |= (np.diff(so_far[field.bounds()]) > 0).take(field.codes)
    first, bounds = fields[0], fields[0].bounds()
    starts = None if first.starts is None else np.append(bounds, bounds[-1] + 1)
    codes = np.where(has_value, first.codes, np.intp(len(bounds) - 1))
    return Pairs(codes, np.append(first.indices, filler[0]), np.append(first.all_values(), filler[1]), starts)


def by_row(tables: Sequence[np.ndarray], codes: Sequence[np.ndarray], kind: type) -> np.ndarray:
    """A matrix whose column j is `tables[j][codes[j]]`."""
    rows, step = len(codes[0]), max(256, _BLOCK_CELLS // len(tables))
    typed: list[np.ndarray] = [table.astype(kind, copy=False) for table in tables]
    result, block = (np.empty(shape, typed[0].dtype) for shape in ((rows, len(tables)), (len(tables), min(step, rows))))
    for start in range(0, rows, step):
        columns = block[:, : rows - start]
        for column, table, picks in zip(columns, typed, codes, strict=True):
            table.take(picks[start : start + step], out=column, mode="clip")  # any other mode copies the result
        transpose(columns, result[start : start + step])
    return result


def transpose(matrix: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Fills `result` a few rows at a time, so that they stay in the processor's cache."""
    for start in range(0, len(result), 128):
        result[start : start + 128] = matrix[:, start : start + 128].T
    return result


def side_by_side(fields: Sequence[Pairs], shifts: Iterable[int]) -> Rows:
    """Each row's pairs in the order of the fields."""
    codes, indices = [field.codes for field in fields], [f.indices + s for f, s in zip(fields, shifts, strict=False)]
    values = [field.all_values() for field in fields] if any(field.values is not None for field in fields) else None
    if all(field.starts is None for field in fields):
        flat_values = by_row(values, codes, np.int64).ravel() if values else None
        return Rows(by_row(indices, codes, np.int32).ravel(), flat_values, np.arange(len(codes[0]) + 1) * len(fields))
    before = np.cumsum([0, *map(len, indices)])
    firsts = by_row([field.bounds() + start for field, start in zip(fields, before, strict=False)], codes, np.int64)
    sizes = by_row([np.diff(field.bounds()) for field in fields], codes, np.int64)
    offsets, sizes = np.append(0, sizes.sum(axis=1).cumsum()), sizes.ravel()
    picks = np.repeat(firsts.ravel() - (sizes.cumsum() - sizes), sizes) + np.arange(offsets[-1])
    positions = np.repeat(np.tile(np.arange(len(fields), dtype=np.int32), len(firsts)), sizes)
    return Rows(
        np.concatenate(indices).astype(np.int32)[picks], np.concatenate(values or [])[picks], offsets, positions
    )


def sorted_rows(rows: Rows, sums_repeats: bool = True) -> Rows:
    """`model.fields.vector` of each row."""
    indices, values, offsets, fields = rows
    if not len(indices):
        return rows
    if fields is None and values is None:
        indices = np.sort(indices.reshape(len(offsets) - 1, -1), axis=1).ravel()
    elif fields is None:
        order = (np.argsort(indices.reshape(len(offsets) - 1, -1), axis=1) + offsets[:-1, None]).ravel()
        indices, values = indices[order], rows.values[order]  # type: ignore[index]
    else:
        order = np.argsort(np.repeat(np.arange(len(offsets) - 1) << 32, np.diff(offsets)) + indices, kind="stable")
        indices, values = indices[order], rows.values[order]  # type: ignore[index]
    is_new = np.concatenate([[True], indices[1:] != indices[:-1], [True]])
    is_new[offsets] = True
    if not sums_repeats or is_new.all():
        return Rows(indices, values, offsets)
    starts = np.flatnonzero(is_new)
    sums = np.diff(starts) * ONE if values is None else np.add.reduceat(values, starts[:-1])
    return Rows(indices[starts[:-1]], sums, starts.searchsorted(offsets))
