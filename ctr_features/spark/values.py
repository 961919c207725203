"""How a cell becomes a typed value, in SQL. `model/values.py` states the same rules in Python.

Every expression gives the same result whatever the session's ANSI mode and time zone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.model import values
from ctr_features.model.schema import Column
from ctr_features.model.times import EPOCH_UNITS, LAST_EPOCH_SECOND, time_pattern
from ctr_features.spark.frame import Frame

SQL_TYPES = {"integer": "bigint", "time": "bigint", "number": "double", "list": "array<string>"}
_INTEGRAL = ("tinyint", "smallint", "int", "bigint")
_FLOATING = ("float", "double")
_EXACT = sql.double(2**53)


class Cell(NamedTuple):
    sql: str
    type: str = "string"  # as Spark prints it
    is_trimmed: bool = False  # and null only in a row that is too short


class Check(NamedTuple):
    fails: str
    reason: str  # SQL for a sentence that names the column and the value


class Typed(NamedTuple):
    value: str
    checks: list[Check]


def read_column(frame: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> Typed:
    is_nested = cell.type.startswith(("struct", "map", "binary", "array"))
    if is_nested and not (column.type == "list" and cell.type.startswith("array") and cell.type.count("<") == 1):
        raise FeatureError(
            f"Column {column.name!r} holds {cell.type}, but the recipe declares it as {column.type}. "
            'Declare an array of plain values as "list", and name a nested value as "outer.inner".'
        )
    value, fails = _READERS[column.type](frame, cell, column, nulls)
    checks = [Check(fails, _reason(column.name, cell, values.complaint(column)))] if fails else []
    if column.required:
        missing = {"text": "{} = ''", "big_integer": "{} = ''", "list": "size({}) = 0"}.get(column.type, "{} IS NULL")
        reason = f"column {column.name!r}: the value {values.MISSING_COMPLAINT}"
        checks.append(Check(missing.format(value), sql.literal(reason)))
    kind = SQL_TYPES.get(column.type, "string")
    return Typed((frame.share if kind == "string" else frame.let)(value, kind), checks)


def read_label(cell: Cell, name: str, nulls: Sequence[str], required: bool) -> Typed:
    """The label as 1, 0 or -1, or null if there is none."""
    text = _as_text(cell, nulls)
    spelled = [(sql.among(f"lower({text})", spellings), str(label)) for label, spellings in values.LABELS.items()]
    label = sql.case([(f"{text} = '0'", "0"), (f"{text} = '1'", "1"), *spelled])
    checks = [Check(f"{label} IS NULL AND {text} <> ''", _reason(name, cell, values.LABEL_COMPLAINT))]
    if required:
        checks.append(Check(f"{text} = ''", sql.literal(f"column {name!r}: a training row needs a label. Fill it in")))
    return Typed(label, checks)


def any_fails(checks: Sequence[Check]) -> str:
    return sql.case(((check.fails, "true") for check in checks), "false")


def first_reason(checks: Sequence[Check]) -> str:
    return sql.case(checks, "CAST(NULL AS STRING)")


def _reason(name: str, cell: Cell, complaint: str) -> str:
    before, after = sql.literal(f"column {name!r}: '"), sql.literal(f"' {complaint}")
    return f"concat({before}, left(CAST({cell.sql} AS STRING), 80), {after})"


def _as_text(cell: Cell, nulls: Sequence[str]) -> str:
    if cell.is_trimmed:
        text = cell.sql
    elif cell.type in _FLOATING:
        whole = f"CAST(CAST({cell.sql} AS BIGINT) AS STRING)"
        branches = [(f"{cell.sql} IS NULL OR isnan({cell.sql})", "''"), (_is_whole(cell.sql), whole)]
        text = sql.case(branches, f"CAST({cell.sql} AS STRING)")
    else:
        text = f"coalesce(trim(CAST({cell.sql} AS STRING)), '')"
    return f"IF({sql.among(text, nulls)}, '', {text})" if nulls else text


def _is_whole(number: str) -> str:
    return f"(abs({number}) <= {_EXACT} AND {number} = rint({number}))"


def _finite(number: str) -> str:
    return f"IF(abs({number}) <= {sql.double(1.7976931348623157e308)}, {number}, NULL)"


def _unless_null_marker(number: str, cell: Cell, nulls: Sequence[str]) -> str:
    return f"IF({_as_text(cell, nulls)} = '', NULL, {number})" if nulls else number


def _text(_: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    text = _as_text(cell, nulls)
    if column.type == "big_integer":
        return text, f"{text} <> '' AND NOT {sql.matches(text, values.DIGITS)}"
    if cell.type in _FLOATING:  # Java and Python would print a fraction differently
        return text, f"{text} <> '' AND NOT {_is_whole(cell.sql)}"
    return text, f"{cell.sql} IS NOT NULL" if cell.type.startswith("timestamp") else None


def _number(_: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    if cell.type in (*_INTEGRAL, *_FLOATING, "boolean"):
        return _unless_null_marker(_finite(f"CAST({cell.sql} AS DOUBLE)"), cell, nulls), None
    text = _as_text(cell, nulls)
    fails = f"{text} <> '' AND NOT {sql.matches(text, f'{values.DECIMAL}|{values.NOT_FINITE}')}"
    # A failed cast throws and catches inside Spark, which is slow, so empty cells must not reach it.
    return f"IF({text} = '', NULL, {_finite(f'try_cast({text} AS DOUBLE)')})", fails


def _integer(_: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    if cell.type in (*_INTEGRAL, "boolean"):
        return _unless_null_marker(f"CAST({cell.sql} AS BIGINT)", cell, nulls), None
    text = _as_text(cell, nulls)
    if cell.type in _FLOATING:
        value = _unless_null_marker(f"IF({_is_whole(cell.sql)}, CAST({cell.sql} AS BIGINT), NULL)", cell, nulls)
    else:
        plain = f"try_cast(IF(endswith({text}, '.0'), substr({text}, 1, length({text}) - 2), {text}) AS BIGINT)"
        number = f"try_cast({text} AS DOUBLE)"
        other = f"IF({sql.matches(text, values.DECIMAL)} AND {_is_whole(number)}, CAST({number} AS BIGINT), NULL)"
        value = f"IF({text} = '', NULL, coalesce({plain}, {other}))"
    return value, f"{value} IS NULL AND {text} <> '' AND NOT {sql.matches(text, values.NOT_FINITE)}"


def _time(frame: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    if cell.type == "timestamp":
        return f"unix_seconds({cell.sql})", None
    text = _as_text(cell, nulls)
    time_format = "iso" if cell.type in ("date", "timestamp_ntz") else column.format
    if time_format in EPOCH_UNITS:
        number = f"try_cast({text} AS DOUBLE)"
        seconds = f"floor({number} / {EPOCH_UNITS[time_format]}D)"
        in_range = f"{seconds} >= {-LAST_EPOCH_SECOND} AND {seconds} <= {LAST_EPOCH_SECOND}"
        value = f"IF({sql.matches(text, values.DECIMAL)} AND {in_range}, {seconds}, NULL)"
    elif time_format == "YYMMDDHH":  # by arithmetic, which is several times faster than its pattern
        digits = frame.share(f"IF(octet_length({text}) = 8, try_cast({text} AS INT), NULL)", "int")
        day = _day(f"2000 + {digits} DIV 1000000", f"{digits} DIV 10000 % 100", f"{digits} DIV 100 % 100")
        value = frame.share(
            f"IF({digits} > 0 AND {digits} % 100 < 24, {day} * 86400 + {digits} % 100 * 3600, NULL)", "bigint"
        )
    else:
        value = frame.let(_patterned_time(frame, text, time_format), "bigint")
    return value, f"{value} IS NULL AND {text} <> ''"


def _patterned_time(frame: Frame, text: str, time_format: str) -> str:
    regex, letters = time_pattern(time_format)
    # A group that did not match comes out empty, so a digit is put beside each.
    template = ",".join(f"${n}\\1" if letter == "+" else f"0${n}" for n, letter in enumerate(letters, 1))
    whole = sql.literal(rf"\A{regex}\z")
    groups = f"CAST(split(regexp_replace({text}, {whole}, {sql.literal(template)}), ',') AS ARRAY<INT>)"
    groups = frame.let(f"IF({text} RLIKE {whole}, {groups}, NULL)", "array<int>")
    part = dict.fromkeys("yHMS+hn", "0") | {letter: f"{groups}[{n}]" for n, letter in enumerate(letters)}
    day = _day(part.get("Y", f"2000 + {part['y']}"), part["m"], part["d"])
    zone = f"{part['+']} * ({part['h']} * 3600 + {part['n']} * 60)"
    return f"{day} * 86400 + {part['H']} * 3600 + {part['M']} * 60 + {part['S']} - {zone}"


def _day(year: str, month: str, day: str) -> str:
    """Days since 1970, or null. In ANSI mode `make_date` throws on a bad date, and Spark may run it unasked."""
    first = f"make_date(CAST({year} AS INT), CAST(least(greatest({month}, 1), 12) AS INT), 1)"
    exists = f"least({year}, {month}, {day}) > 0 AND {month} <= 12 AND ({day} <= 28 OR {day} <= day(last_day({first})))"
    return f"IF({exists}, CAST(unix_date({first}) AS BIGINT) + {day} - 1, NULL)"


def _list(_: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    items, item_type, fails = cell.sql, cell.type[len("array<") : -1], None
    if not cell.type.startswith("array"):
        text, item_type = _as_text(cell, nulls), "string"
        is_json, parsed = f"startswith({text}, '[') AND endswith({text}, ']')", f"from_json({text}, 'array<string>')"
        separator = sql.literal("".join(f"\\x{{{ord(character):x}}}" for character in column.separator))
        items, fails = f"IF({is_json}, {parsed}, split({text}, {separator}))", f"{is_json} AND {parsed} IS NULL"
    elif item_type in _FLOATING:
        fails = f"exists({items}, item -> NOT {_is_whole('item')})"
    cleaned = f"filter(transform({items}, item -> {_as_text(Cell('item', item_type), nulls)}), item -> item <> '')"
    return f"coalesce({cleaned}, CAST(array() AS ARRAY<STRING>))", fails


_READERS = {"text": _text, "big_integer": _text, "integer": _integer, "number": _number, "time": _time, "list": _list}
