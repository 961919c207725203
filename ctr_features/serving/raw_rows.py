"""Rows as a reader has divided them, before their cells are typed."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctr_features.logs.text_rows import BadRow
from ctr_features.serving.cells import distinct_cells
from ctr_features.serving.factors import Factor


class RawRows(NamedTuple):
    size: int
    cells: dict[str, Factor]  # by column, as from `distinct_cells`. The label may be absent.
    blame: Callable[[int, str], BadRow]  # a row, with a reason, as a bad one
    bad_rows: Sequence[BadRow] = ()  # those that the reader could not divide
    headings: int = 0


Reading = Callable[[], RawRows]  # the work on one block, for any thread to do


def joined_rows(parts: Sequence[RawRows]) -> RawRows:
    if len(parts) == 1:
        return parts[0]
    starts = list(accumulate((part.size for part in parts), initial=0))

    def blame(row: int, reason: str) -> BadRow:
        number = bisect_right(starts, row) - 1
        return parts[number].blame(row - starts[number], reason)

    cells = {
        name: _joined_cells([part.cells.get(name) or Factor.constant(None, part.size) for part in parts])
        for name in {name for part in parts for name in part.cells}
    }
    bad_rows = [row for part in parts for row in part.bad_rows]
    return RawRows(starts[-1], cells, blame, bad_rows, sum(part.headings for part in parts))


def _joined_cells(parts: Sequence[Factor]) -> Factor:
    starts = np.cumsum([0, *(len(part.distinct) for part in parts)])
    codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
    is_one_type = all(isinstance(p.distinct, pa.Array) and p.distinct.type == parts[0].distinct.type for p in parts)
    cells = distinct_cells(
        pa.concat_arrays([part.distinct for part in parts]) if is_one_type else [c for p in parts for c in p.listed()]
    )
    return Factor(cells.codes.take(codes), cells.distinct)
