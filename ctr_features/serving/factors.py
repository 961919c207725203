"""A column of a batch as its distinct values and a code for each row, so that Python need only see each value once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.model.steps import Function, as_text


@dataclass(slots=True)
class Factor:
    """Row k has `distinct[codes[k]]`. A value may be there twice, and need not be in any row."""

    codes: np.ndarray
    distinct: Any  # a list, a range, an Arrow array of texts, or a numpy array, in which NaN is missing
    known_numbers: np.ndarray | None = None  # what `numbers` gives, once it has been worked out

    @classmethod
    def of_rows(cls, values: Any) -> "Factor":
        return cls(np.arange(len(values)), values)

    @classmethod
    def constant(cls, value: Any, rows: int) -> "Factor":
        return cls(np.zeros(rows, np.uint8), [value])

    @classmethod
    def of_integers(cls, numbers: np.ndarray) -> "Factor":
        lowest, highest = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, 0)
        codes, distinct = renumbered(numbers - lowest, highest - lowest + 1)
        return cls(codes, distinct + lowest)

    def listed(self) -> Sequence[Any]:
        """The distinct values as Python's own."""
        distinct = self.distinct
        if isinstance(distinct, pa.Array):
            return python_values(distinct)
        if isinstance(distinct, np.ndarray) and distinct.dtype == float:
            return np.where(np.isnan(distinct), None, distinct).tolist()  # type: ignore[call-overload]
        return distinct.tolist() if isinstance(distinct, np.ndarray) else distinct

    def texts(self) -> pa.Array:
        """The distinct values as `as_text` spells them."""
        is_text = isinstance(self.distinct, pa.Array)
        return self.distinct if is_text else pa.array(list(map(as_text, self.listed())), pa.string())

    def listed_texts(self) -> Sequence[str]:
        """The same as Python's own."""
        listed = self.listed()
        return listed if self.are_texts() else list(map(as_text, listed))

    def are_texts(self) -> bool:
        """Of a column's or a step's values. Where those are texts, a missing one is too."""
        return isinstance(self.distinct, pa.Array) or (len(self.distinct) > 0 and type(self.distinct[0]) is str)

    def numbers(self) -> np.ndarray:
        """The distinct values as floats, with NaN for a missing one."""
        if self.known_numbers is None:
            self.known_numbers = np.asarray(self.distinct, float)
        return self.known_numbers

    def integers(self) -> np.ndarray:
        """Each row's value, where none is missing."""
        return np.asarray(self.distinct, np.int64).take(self.codes)

    def at(self, rows: Any) -> list[Any]:
        """The values of some rows."""
        return list(Factor(self.codes, self._picked(self.codes[rows])).listed())

    def expanded(self) -> list[Any]:
        return objects(self.listed()).take(self.codes).tolist()

    def take(self, rows: np.ndarray) -> "Factor":
        """Some rows, with only their own values."""
        codes, used = renumbered(self.codes.take(rows), len(self.distinct))
        return Factor(codes, self._picked(used))

    def map(self, function: Function) -> "Factor":
        return Factor(self.codes, list(map(function, self.listed())))

    def _picked(self, codes: np.ndarray) -> Any:
        distinct = self.distinct
        if isinstance(distinct, np.ndarray):
            return distinct.take(codes, axis=0)
        if isinstance(distinct, pa.Array):
            return distinct.take(codes)
        return list(map(distinct.__getitem__, codes.tolist()))


class _OutOfRange:
    """A time or a date that Python cannot hold. No column takes it."""

    def __repr__(self) -> str:
        return "a time outside the years 1 to 9999"


def python_values(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    try:
        return array.to_pylist()
    except (OverflowError, ValueError):
        return [_python_value(each) for each in array]


def _python_value(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return _OutOfRange()


def objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def renumbered(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes below `size`, numbered anew with no gaps, and the old code of each new one."""
    if size > 4 * len(codes):
        encoded = pc.dictionary_encode(pa.array(codes))
        return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()
    is_used = np.zeros(size, bool)
    is_used[codes] = True
    return (is_used.cumsum(dtype=np.int32) - 1).take(codes), np.flatnonzero(is_used)


def combinations(factors: Sequence[Factor]) -> tuple[np.ndarray, list[Factor]]:
    """A code for each row's combination of values, and the factors with one row for each combination."""
    first, *others = factors
    codes, parts = first.codes, [np.arange(len(first.distinct))]
    for other in others:
        size = len(other.distinct)
        codes, pairs = renumbered(codes.astype(np.int64) * size + other.codes, len(parts[0]) * size)
        earlier, own = np.divmod(pairs, max(size, 1))
        parts = [*(part.take(earlier) for part in parts), own]
    return codes, [Factor(part, factor.distinct) for part, factor in zip(parts, factors, strict=True)]


def apply(function: Function, inputs: Sequence[Factor]) -> Factor:
    """Calls a function once for each combination of its inputs."""
    if len(inputs) == 1:
        return inputs[0].map(function)
    codes, combined = combinations(inputs)
    return Factor(codes, list(map(function, *(each.expanded() for each in combined))))
