"""Reads a batch's cells as typed values.

`model/values.py` has the rules. Arrow only converts the cells that are so plain that no rule is needed, such as `42`.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.errors import FeatureError
from ctr_features.model.schema import Column, Input
from ctr_features.model.steps import Function
from ctr_features.model.times import PLAIN_ISO
from ctr_features.model.values import has_number_marks, null_numbers, value_reader
from ctr_features.serving.factors import Factor, python_values

_PLAIN_TEXTS = {
    "integer": (r"^-?[0-9]{1,18}$", pa.int64()),
    "number": (r"^-?[0-9]{1,18}(\.[0-9]{1,30})?$", pa.float64()),
}
_FEWEST_FOR_ARROW = 32  # distinct cells. For fewer, its calls take longer than Python.
_ARROW_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset([kind]): arrow for kind, arrow in ((str, pa.string()), (int, pa.int64()), (float, pa.float64()))
}
_INTEGERS = frozenset({int, type(None)})
_POLARS_OWN_TYPES = "Object", "Int128", "UInt128"
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799  # of the years 1 to 9999
NOT_ARROW = pa.ArrowException, TypeError, ValueError, OverflowError


class Typed(NamedTuple):
    values: Factor
    problems: dict[int, str]  # by the code of each cell that is refused


def distinct_cells(cells: Any) -> Factor:
    """`cells` are a sequence, a pandas or Polars series, or an Arrow array."""
    if hasattr(cells, "to_arrow"):
        cells = cells.to_list() if str(cells.dtype) in _POLARS_OWN_TYPES else cells.to_arrow()
    try:
        array = _as_arrow(cells)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if pa.types.is_timestamp(array.type):
            array = array.cast(pa.timestamp("us" if array.type.unit == "ns" else array.type.unit), safe=False)  # in UTC
        encoded = pc.dictionary_encode(array, "encode")
        if isinstance(encoded, pa.ChunkedArray):  # its chunks share one dictionary
            encoded = encoded.combine_chunks()
        return Factor(encoded.indices.to_numpy(), encoded.dictionary)
    except (*NOT_ARROW, KeyError):
        return Factor.of_rows(python_values(cells) if isinstance(cells, pa.ChunkedArray | pa.Array) else list(cells))


def _as_arrow(cells: Any) -> pa.Array | pa.ChunkedArray:
    """Fails on mixed Python values, such as 1 and True, which Arrow would turn into one type."""
    if isinstance(cells, pa.ChunkedArray | pa.Array):
        return cells
    if isinstance(cells, list | tuple):
        return pa.array(cells, _ARROW_TYPES[frozenset(map(type, cells)) - {type(None)} or frozenset([str])])
    array = pa.array(cells)
    if str(cells.dtype) == "object" and array.type not in (pa.string(), pa.int64(), pa.null()):
        raise TypeError
    return array


def read_each(cells: Factor, read: Function) -> Typed:
    distinct = cells.listed()
    try:
        return Typed(Factor(cells.codes, list(map(read, distinct))), {})
    except FeatureError:
        values, problems = [], {}
    for code, cell in enumerate(distinct):
        try:
            values.append(read(cell))
        except FeatureError as error:
            values.append(None)
            problems[code] = str(error)
    return Typed(Factor(cells.codes, values), problems)


class ColumnReader:
    def __init__(self, column: Column, settings: Input) -> None:
        self.column, self.read_cell = column, value_reader(column, settings)
        self._markers = ["", *settings.null_values]
        self._has_plain_numbers = not (null_numbers(settings.null_values) or has_number_marks(column, settings))

    def __call__(self, cells: Factor) -> Typed:
        """`cells` hold an Arrow array, as `distinct_cells` gives, or a list."""
        distinct = cells.distinct
        plain = self._plain(distinct) if isinstance(distinct, pa.Array) and len(distinct) >= _FEWEST_FOR_ARROW else None
        if isinstance(distinct, list) and self._are_their_own_values(distinct):
            return Typed(cells, {})
        if plain is None:
            return read_each(cells, self.read_cell)
        others = pc.indices_nonzero(is_other := plain.is_null())
        (read, problems), places = read_each(Factor.of_rows(distinct.take(others)), self.read_cell), others.tolist()
        problems = {places[code]: problem for code, problem in problems.items()}
        if pa.types.is_string(plain.type):
            texts = pa.array([each or "" for each in read.distinct], pa.string())
            return Typed(
                Factor(cells.codes, pc.replace_with_mask(plain, is_other, texts) if places else plain), problems
            )
        if not places:
            return Typed(Factor(cells.codes, plain.to_numpy()), problems)
        values, numbers = plain.tolist(), plain.to_numpy(zero_copy_only=False).astype(float)
        numbers[places] = read.numbers()
        for place, value in zip(places, read.distinct, strict=True):
            values[place] = value
        return Typed(Factor(cells.codes, values, numbers), problems)

    def _are_their_own_values(self, cells: list[Any]) -> bool:
        """Whether reading would change none of some Python values, which is quicker to tell of all at once."""
        if self.column.required:
            return False
        if self.column.type == "integer" and not self._markers[1:] and _INTEGERS.issuperset(map(type, cells)):
            return max(map(abs, filter(None, cells)), default=0) < 2**63
        try:
            whole = "".join(cells)
        except TypeError:
            return False
        is_plain = (
            self.column.type == "text" and whole.isascii() and " " not in whole and {str} >= set(map(type, cells))
        )
        return is_plain and not any(marker in cells for marker in self._markers[1:])

    def _plain(self, cells: pa.Array) -> pa.Array | None:
        """The values of the plain cells, with null for the others. None if no cell of this type is plain."""
        wanted, kind = self.column.type, cells.type
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return self._plain_texts(cells.cast(pa.string()))
        if pa.types.is_timestamp(kind) and wanted == "time":
            ticks = cells.cast(pa.int64()).fill_null(0).to_numpy()
            seconds = ticks // {"s": 1, "ms": 10**3, "us": 10**6}[kind.unit]
            is_plain = pc.and_(cells.is_valid(), (seconds >= _FIRST_SECOND) & (seconds <= _LAST_SECOND))
            return _only(pa.array(seconds), is_plain)
        if pa.types.is_signed_integer(kind) and self._has_plain_numbers and wanted in ("text", "integer", "number"):
            return cells.cast(pa.string() if wanted == "text" else _PLAIN_TEXTS[wanted][1], safe=False)
        if pa.types.is_float64(kind) and self._has_plain_numbers and wanted == "number":
            return _only(cells, pc.is_finite(cells))
        return None

    def _plain_texts(self, cells: pa.Array) -> pa.Array | None:
        wanted = self.column.type
        cells = _only(
            cells, pc.invert(pc.is_in(cells, pa.array(self._markers))) if self._markers[1:] else pc.not_equal(cells, "")
        )
        if wanted == "text":
            return _only(cells, pc.invert(pc.or_(pc.starts_with(cells, " "), pc.ends_with(cells, " "))))
        if wanted in _PLAIN_TEXTS and self._has_plain_numbers:
            pattern, kind = _PLAIN_TEXTS[wanted]
            return _only(cells, pc.match_substring_regex(cells, pattern)).cast(kind)
        if wanted == "time" and self.column.format == "iso":
            with suppress(pa.ArrowInvalid):  # one of them is no real date
                seconds = pc.utf8_slice_codeunits(
                    _only(cells, pc.match_substring_regex(cells, f"^{PLAIN_ISO}$")), 0, 19
                )
                return seconds.cast(pa.timestamp("s")).cast(pa.int64())
        return None


def _only(cells: pa.Array, condition: pa.Array) -> pa.Array:
    """With null where the condition does not hold. Only the mask is new, so the cells are not copied."""
    valid = pc.and_kleene(cells.is_valid(), condition) if cells.null_count else condition
    return pa.Array.from_buffers(cells.type, len(cells), [valid.buffers()[1], *cells.buffers()[1:]])
