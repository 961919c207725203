"""A joined table, for one row or for a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.model.fields import xxh64
from ctr_features.model.joins import Join, Joined
from ctr_features.model.steps import as_text
from ctr_features.serving.factors import Factor, combinations, renumbered
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.ordered import Ordered


class JoinedRows:
    """A `Join` gives a row's number here. The last row, which is added, has missing values and stands for none."""

    def __init__(self, step: Join, table: pa.Table) -> None:
        self._step, self._ordered = step, Ordered(table["key"].to_numpy(), table["valid_from"].to_numpy())
        self.absent = len(table)
        self._table = table.take(
            pa.array(np.append(self._ordered.order, 0), mask=np.arange(len(table) + 1) == len(table))
        )

    def find(self, *inputs: Any) -> int:
        keys, time = (inputs[:-1], inputs[-1]) if self._step.is_as_of else (inputs, 0)
        versions = self._ordered.before(xxh64([as_text(key).encode() for key in keys]), time + 1)
        return versions[-1] if versions else self.absent

    def find_all(self, inputs: Sequence[Factor]) -> Factor:
        keys = text_digests(inputs[: len(self._step.keys)])
        numbers, codes, times = self._ordered.numbers(keys.distinct), keys.codes, np.zeros(len(keys.distinct), np.int64)
        if self._step.is_as_of:
            codes, (own_keys, own_times) = combinations([keys, inputs[-1]])
            numbers, times = numbers.take(own_keys.codes), own_times.integers()
        ends = self._ordered.ends(numbers, times + 1)
        places, rows = renumbered(
            np.where(ends > self._ordered.starts.take(numbers), ends - 1, self.absent), self.absent + 1
        )
        return Factor(places.take(codes), rows)

    def column(self, step: Joined) -> "JoinedColumn":
        return JoinedColumn(self._table[f"c{step.position}"].combine_chunks())


class JoinedColumn:
    def __init__(self, values: pa.Array) -> None:
        self._is_text, self._is_list = pa.types.is_string(values.type), pa.types.is_list(values.type)
        self._values = values.fill_null("") if self._is_text else values

    def one(self, row: int) -> Any:
        value = self._values[row].as_py()
        return tuple(value or ()) if self._is_list else value

    def many(self, inputs: Sequence[Factor]) -> Factor:
        [rows] = inputs
        found = self._values.take(rows.distinct)
        if self._is_list:
            return Factor(rows.codes, [tuple(items or ()) for items in found.tolist()])
        return Factor(rows.codes, found if self._is_text else found.tolist())
