"""How a cell becomes a typed value. `spark/sql/cells.py` states the same rules in SQL.

A missing text is "", a missing list is (), and any other missing value is None.
"""

import json
import math
import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.model.schema import Column, Input
from ctr_features.model.times import LAST_EPOCH_SECOND, NUMERIC_FORMATS, parse_time

DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NOT_FINITE = r"(?i:[+-]?(?:nan|inf|infinity))"
DIGITS = r"[0-9]{1,38}"
# A fraction can serve as a text where Java and Python print the same digits for it.
SMALLEST_FRACTION, LONGEST_FRACTION = 1e-6, 16
LABELS = {
    1: ["1", "+1", "1.0", "1.00", "true", "yes"],
    0: ["0", "0.0", "0.00", "false", "no"],
    -1: ["-1", "-1.0", "-1.00"],
}
LABEL_COMPLAINT = "is not a label. Use 0/1, -1/1, true/false or yes/no, or for a rating set input.label_threshold"
UNLABELLED_COMPLAINT = "a training row needs a label. Fill it in"
MISSING_COMPLAINT = "is missing, but the column is required, or is input.time or joins a table. Fill it in"

_LABEL_OF = {spelling: label for label, spellings in LABELS.items() for spelling in spellings}
_is_decimal = re.compile(DECIMAL).fullmatch
_is_not_finite = re.compile(NOT_FINITE).fullmatch
_is_digits = re.compile(DIGITS).fullmatch
_JSON_STRING = re.compile(r"""(["'])((?:(?!\1)[^\\]|\\.)*+)\1""", re.DOTALL)
_is_integer = re.compile(r"([+-]?[0-9]+)(?:\.0)?").fullmatch


def complaint(column: Column) -> str:
    """What is wrong with a value that a column cannot hold, and what to do about it."""
    marker = "if it means 'missing', list it in input.null_values"
    return {
        "text": "is not text, or a number of up to 15 digits. Declare the column as a number or a list if it is one",
        "integer": f"is not a 64-bit integer. Correct it or, {marker}",
        "big_integer": f"is not an id of up to 38 digits. Correct it or, {marker}",
        "number": f"is not a number. Remove any unit, set input.decimal and input.thousands to its marks or, {marker}",
        "time": f"is not a time in the format {column.format!r}. Set the column's format, "
        f"such as 'epoch_ms' or '%d/%m/%Y %H:%M', or, {marker}",
        "list": "is not a list of texts. Correct it",
    }[column.type]


def nested_column_error(column: Column, held: str) -> FeatureError:
    return FeatureError(
        f"Column {column.name!r} holds {held}, but the recipe declares it as {column.type}. "
        'Declare an array of plain values as "list", and name a nested value as "outer.inner".'
    )


def null_numbers(null_values: Collection[str]) -> list[float]:
    """The null markers that are numbers. A fraction is there twice, as a 32-bit column holds it only roughly."""
    numbers = [float(marker) for marker in null_values if _is_decimal(marker) and math.isfinite(float(marker))]
    return [*numbers, *(struct.unpack("f", struct.pack("f", each))[0] for each in numbers if not each.is_integer())]


def null_fractions(null_values: Collection[str]) -> list[float]:
    """The floats that are missing in a column of any type. Whole ones are found by their text."""
    return [number for number in null_numbers(null_values) if not number.is_integer()]


def null_amounts(column: Column, null_values: Collection[str]) -> list[float]:
    """The values that are missing in a numeric column, however they are spelled."""
    if column.numbers_as_written or column.type not in ("integer", "number"):
        return []
    return [number for number in null_numbers(null_values) if column.type == "number" or _is_whole(number)]


def has_number_marks(column: Column, settings: Input) -> bool:
    """Whether the column's texts are numbers in another notation than 1234.5."""
    return column.type in ("integer", "number") and (settings.decimal != "." or settings.thousands is not None)


def grouped_pattern(settings: Input) -> str:
    """A number with a mark between its thousands. Spreadsheets write a space there as one that does not break."""
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:{thousands_pattern(settings)}[0-9]{{3}})+(?:[{settings.decimal}][0-9]*)?"


def thousands_pattern(settings: Input) -> str:
    return {" ": "[ \u00a0\u202f]", "'": "['\u2019]"}.get(settings.thousands or "", f"[{settings.thousands}]")


def value_reader(column: Column, settings: Input) -> Callable[[Any], Any]:
    """A function from a cell, as text or as a Python value, to the column's typed value."""
    null_values, has_marks = settings.null_values, has_number_marks(column, settings)
    nulls: frozenset[str | float] = frozenset([*null_values, *null_fractions(null_values)])
    amounts = frozenset(null_amounts(column, null_values))
    convert = _CONVERTERS[column.type]
    missing: Any = {"text": "", "big_integer": "", "list": ()}.get(column.type)
    is_text, is_integer = column.type == "text", column.type == "integer"

    def read(cell: Any) -> Any:
        if is_text and type(cell) is str and (text := cell.strip(" ")) and text not in nulls and text.isascii():
            return text
        if is_integer and type(cell) is int and not nulls and -(2**63) <= cell < 2**63:
            return cell
        try:
            plain = _plain(cell, nulls)
            if has_marks and plain is not None and isinstance(cell, str):
                plain = _in_plain_notation(plain, settings)
            value = missing if plain is None else convert(plain, column)
            if column.type == "list":
                value = tuple(_text(item, column) for each in value if (item := _plain(each, nulls)) is not None)
            elif value in amounts:
                value = None
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise FeatureError(f"column {column.name!r}: {cell!r:.80} {complaint(column)}.") from None
        if column.required and value == missing:
            raise FeatureError(f"column {column.name!r}: the value {MISSING_COMPLAINT}.")
        return value

    return read


def is_label(cell: str, settings: Input) -> bool:
    try:
        return label_reader(settings)(cell.strip()) is not None
    except FeatureError:
        return False


def label_reader(settings: Input) -> Callable[[Any], int | None]:
    """A function from a cell to 1, 0 or -1, or to None where the row has no label."""
    if (threshold := settings.label_threshold) is not None:
        read_number = value_reader(Column(settings.label, "number"), settings)
        return lambda cell: None if (number := read_number(cell)) is None else int(number >= threshold)
    nulls: list[str | float] = [*settings.null_values, *null_fractions(settings.null_values)]

    def read(cell: Any) -> int | None:
        if (plain := _plain(cell, nulls)) is None:
            return None
        if (label := _LABEL_OF.get(str(int(plain) if _is_whole(plain) else plain).lower())) is None:
            raise FeatureError(f"column {settings.label!r}: {cell!r:.80} {LABEL_COMPLAINT}.")
        return label

    return read


def _in_plain_notation(text: str, settings: Input) -> str:
    if settings.thousands and re.fullmatch(grouped_pattern(settings), text):
        text = re.sub(thousands_pattern(settings), "", text)
    # Swapped, so that a point, which may then mean thousands, is refused.
    return text.translate(str.maketrans(",.", ".,")) if settings.decimal == "," else text


def _plain(cell: Any, nulls: Collection[str | float]) -> Any:
    """The cell as a built-in value, or None where it is missing."""
    if hasattr(cell, "tolist"):  # numpy's scalars and arrays
        cell = cell.astype("datetime64[s]").tolist() if type(cell).__name__ == "datetime64" else cell.tolist()
    if isinstance(cell, str | Decimal):
        # Half of a surrogate pair, as where JSON cuts an emoji short, becomes "?", as it does in Java.
        text = str(cell).strip(" ").encode(errors="replace").decode()
        return text if text and text not in nulls else None
    if type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if not nulls:
        return cell
    if _is_whole(cell) or type(cell) in (bool, date):
        return None if str(int(cell) if _is_whole(cell) else cell).lower() in nulls else cell
    return None if type(cell) is float and cell in nulls else cell


def _is_whole(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and cell.is_integer() and abs(cell) <= 2**53)


def _text(cell: Any, _: Column) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if _is_whole(cell):
        return str(int(cell))
    if isinstance(cell, str) or type(cell) is date:
        return str(cell)
    is_printable = type(cell) is float and SMALLEST_FRACTION <= abs(cell) < 2**53
    if is_printable and len(text := format(Decimal(repr(cell)), "f")) <= LONGEST_FRACTION:
        return text
    raise TypeError


def _big_integer(cell: Any, column: Column) -> str:
    if not _is_digits(text := _text(cell, column)):
        raise ValueError
    return text


def _number(cell: Any, _: Column) -> float | None:
    if not (_is_decimal(cell) or _is_not_finite(cell) if isinstance(cell, str) else isinstance(cell, Real)):
        raise ValueError
    return number if math.isfinite(number := float(cell)) else None


def _integer(cell: Any, column: Column) -> int | None:
    if isinstance(cell, str) and (match := _is_integer(cell)):
        cell = int(match[1])
    if isinstance(cell, Integral):
        if not -(2**63) <= int(cell) < 2**63:
            raise OverflowError
        return int(cell)
    if _is_not_finite(str(cell)):
        return None
    number = _number(cell, column)
    if number is None or not _is_whole(number):
        raise ValueError
    return int(number)


def _time(cell: Any, column: Column) -> int:
    if isinstance(cell, datetime):
        return math.floor((cell if cell.tzinfo else cell.replace(tzinfo=UTC)).timestamp())
    if isinstance(cell, date):
        return parse_time(cell.isoformat(), "iso")
    if isinstance(cell, bool):
        raise TypeError
    if not (units := NUMERIC_FORMATS.get(column.format)):
        return parse_time(_text(cell, column), column.format)
    number = _number(cell, column)
    if number is None or abs(seconds := math.floor(number / units.per_second + units.shift)) > LAST_EPOCH_SECOND:
        raise ValueError
    return seconds


def _list(cell: Any, column: Column) -> Iterable[Any]:
    """The items, not yet as texts."""
    if isinstance(cell, Iterable) and not isinstance(cell, str | Mapping | bytes):
        return cell
    text = _text(cell, column)
    if not (text.startswith("[") and text.endswith("]")):
        return text.split(column.separator)
    as_json = _JSON_STRING.sub(_double_quoted, text) if "'" in text else text
    return json.loads(as_json, parse_float=str if column.numbers_as_written else None, strict=False)


def _double_quoted(string: re.Match[str]) -> str:
    """pandas saves a list's items in single quotes."""
    inside = re.sub(r'\\.|"', lambda found: {'"': '\\"', "\\'": "'"}.get(found[0], found[0]), string[2])
    return f'"{inside}"'


_CONVERTERS: dict[str, Callable[[Any, Column], Any]] = {
    "text": _text,
    "integer": _integer,
    "big_integer": _big_integer,
    "number": _number,
    "time": _time,
    "list": _list,
}
