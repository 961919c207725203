"""How a cell becomes a typed value. `spark/values.py` states the same rules in SQL.

A missing text is "", a missing list is (), and any other missing value is None.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.model.schema import Column
from ctr_features.model.times import EPOCH_UNITS, LAST_EPOCH_SECOND, parse_time

DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NOT_FINITE = r"(?i:[+-]?(?:nan|inf|infinity))"
DIGITS = r"[0-9]{1,38}"
LABELS = {
    1: ["1", "+1", "1.0", "1.00", "true", "yes"],
    0: ["0", "0.0", "0.00", "false", "no"],
    -1: ["-1", "-1.0", "-1.00"],
}
LABEL_COMPLAINT = "is not a label. Use 0/1, -1/1, true/false or yes/no"
MISSING_COMPLAINT = "is missing, but the column is required, or is input.time. Fill it in"

_LABEL_OF = {spelling: max(label, 0) for label, spellings in LABELS.items() for spelling in spellings}
_is_decimal = re.compile(DECIMAL).fullmatch
_is_not_finite = re.compile(NOT_FINITE).fullmatch
_is_digits = re.compile(DIGITS).fullmatch
_is_integer = re.compile(r"([+-]?[0-9]+)(?:\.0)?").fullmatch


def complaint(column: Column) -> str:
    """What is wrong with a value that a column cannot hold, and what to do about it."""
    marker = "if it means 'missing', list it in input.null_values"
    return {
        "text": "is not text or a whole number. Declare the column as a number or a list if it is one",
        "integer": f"is not a 64-bit integer. Correct it or, {marker}",
        "big_integer": f"is not an id of up to 38 digits. Correct it or, {marker}",
        "number": f"is not a number. Write it like 1234.5, with no unit or grouping, or, {marker}",
        "time": f"is not a time in the format {column.format!r}. Set the column's format, "
        f"such as 'epoch_ms' or '%d/%m/%Y %H:%M', or, {marker}",
        "list": "is not a list of texts. Correct it",
    }[column.type]


def value_reader(column: Column, null_values: Collection[str]) -> Callable[[Any], Any]:
    """A function from a cell, as text or as a Python value, to the column's typed value."""
    nulls = frozenset(null_values)
    convert = _CONVERTERS[column.type]
    missing: Any = {"text": "", "big_integer": "", "list": ()}.get(column.type)
    is_text, is_integer = column.type == "text", column.type == "integer"

    def read(cell: Any) -> Any:
        if is_text and type(cell) is str and (text := cell.strip(" ")) and text not in nulls:
            return text
        if is_integer and type(cell) is int and not nulls and -(2**63) <= cell < 2**63:
            return cell
        try:
            plain = _plain(cell, nulls)
            value = missing if plain is None else convert(plain, column)
        except (ValueError, TypeError, OverflowError):
            raise FeatureError(f"column {column.name!r}: {cell!r:.80} {complaint(column)}.") from None
        if column.type == "list":
            value = tuple(item for item in value if item and item not in nulls)
        if column.required and value == missing:
            raise FeatureError(f"column {column.name!r}: the value {MISSING_COMPLAINT}.")
        return value

    return read


def read_label(cell: Any, name: str, null_values: Collection[str]) -> int | None:
    plain = _plain(cell, null_values)
    if plain is None:
        return None
    if (label := _LABEL_OF.get(str(plain).lower())) is None:
        raise FeatureError(f"column {name!r}: {cell!r:.80} {LABEL_COMPLAINT}.")
    return label


def _plain(cell: Any, nulls: Collection[str]) -> Any:
    """The cell as a built-in value, or None where it is missing."""
    if hasattr(cell, "tolist"):  # numpy's scalars and arrays
        cell = cell.astype("datetime64[s]").tolist() if type(cell).__name__ == "datetime64" else cell.tolist()
    if isinstance(cell, str | Decimal):
        text = str(cell).strip(" ")
        return text if text and text not in nulls else None
    if type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and math.isnan(cell)):
        return None
    return None if _is_whole(cell) and str(int(cell)) in nulls else cell


def _is_whole(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and cell.is_integer() and abs(cell) <= 2**53)


def _text(cell: Any, _: Column) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if _is_whole(cell):
        return str(int(cell))
    if isinstance(cell, str) or type(cell) is date:
        return str(cell).strip(" ")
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
    if column.format not in EPOCH_UNITS:
        return parse_time(_text(cell, column), column.format)
    number = _number(cell, column)
    if number is None or abs(seconds := math.floor(number / EPOCH_UNITS[column.format])) > LAST_EPOCH_SECOND:
        raise ValueError
    return seconds


def _list(cell: Any, column: Column) -> list[str]:
    if isinstance(cell, str):
        cell = json.loads(cell) if cell.startswith("[") and cell.endswith("]") else cell.split(column.separator)
    if isinstance(cell, Mapping | bytes):
        raise TypeError
    return [_text(item, column) for item in ([cell] if _is_whole(cell) else cell) if item is not None]


_CONVERTERS: dict[str, Callable[[Any, Column], Any]] = {
    "text": _text,
    "integer": _integer,
    "big_integer": _big_integer,
    "number": _number,
    "time": _time,
    "list": _list,
}
