"""How a cell becomes a typed value, in SQL. `model/values.py` states the same rules in Python.

Every expression gives the same result whatever the session's ANSI mode and time zone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ctr_features.model import values
from ctr_features.model.schema import Column, Input
from ctr_features.model.times import LAST_EPOCH_SECOND, MONTHS, NUMERIC_FORMATS, PLAIN_ISO, time_pattern
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.sql import json_values

SQL_TYPES = {"integer": "bigint", "time": "bigint", "number": "double", "list": "array<string>"}
_INTEGRAL = ("tinyint", "smallint", "int", "bigint")
_FLOATING = ("float", "double")
_EXACT = sql.double(2**53)
JSON = "json"
BAD = "!"  # the kind of row that fails a check, unless the check names another


class Cell(NamedTuple):
    sql: str
    type: str = "string"  # as Spark prints it, or JSON for a value of `json_values`
    is_trimmed: bool = False  # and null only in a row that is too short


class Check(NamedTuple):
    fails: str
    reason: str  # SQL for a sentence that names the column and the value
    kind: str = f"'{BAD}'"


class Typed(NamedTuple):
    value: str
    checks: list[Check]


def read_column(frame: Frame, cell: Cell, column: Column, settings: Input) -> Typed:
    nulls = settings.null_values
    is_nested = cell.type.startswith(("struct", "map", "binary", "array"))
    if is_nested and not (column.type == "list" and cell.type.startswith("array") and cell.type.count("<") == 1):
        raise values.nested_column_error(column, cell.type)
    failures, is_text = [], "true" if cell.type == "string" else None
    if cell.type == JSON and column.type != "list":
        is_text = json_values.is_string(cell.sql)
        text, fails = _json_scalar(cell.sql, column, nulls)
        cell, failures = Cell(frame.let(text, "string"), is_trimmed=True), [frame.let(fails, "boolean")]
    reason = _reason(column.name, cell, values.complaint(column))
    if is_text and values.has_number_marks(column, settings):
        text = frame.share(_as_text(cell, nulls), "string")
        plain = Cell(
            frame.let(f"IF({is_text}, {_in_plain_notation(text, settings)}, {text})", "string"), is_trimmed=True
        )
        value, maybe_fails = _READERS[column.type](frame, plain, column, [])
    else:
        value, maybe_fails = _READERS[column.type](frame, cell, column, nulls)
    checks = [Check(each, reason) for each in (*failures, maybe_fails) if each]
    if amounts := values.null_amounts(column, nulls):
        listed = (sql.double(each) if column.type == "number" else f"{int(each)}L" for each in amounts)
        value = frame.share(value, SQL_TYPES[column.type])
        value = f"IF({' OR '.join(f'{value} = {each}' for each in listed)}, NULL, {value})"
    if column.required:
        missing = {"text": "{} = ''", "big_integer": "{} = ''", "list": "size({}) = 0"}.get(column.type, "{} IS NULL")
        reason = f"column {column.name!r}: the value {values.MISSING_COMPLAINT}"
        checks.append(Check(missing.format(value), sql.literal(reason)))
    kind = SQL_TYPES.get(column.type, "string")
    return Typed((frame.share if kind == "string" else frame.let)(value, kind), checks)


def read_label(frame: Frame, cell: Cell, settings: Input, required: bool) -> Typed:
    """The label as 1, 0 or -1, or null if there is none."""
    name, nulls = settings.label, settings.null_values
    if settings.label_threshold is not None:
        number, checks = read_column(frame, cell, Column(name, "number"), settings)
        label, is_missing = f"CAST({number} >= {sql.double(settings.label_threshold)} AS INT)", f"{number} IS NULL"
    else:
        if cell.type == JSON:
            cell = Cell(frame.let(_json_scalar(cell.sql, Column(name), nulls)[0], "string"), is_trimmed=True)
        text = _as_text(cell, nulls)
        spelled = [(sql.among(f"lower({text})", spellings), str(label)) for label, spellings in values.LABELS.items()]
        label, is_missing = sql.case([(f"{text} = '0'", "0"), (f"{text} = '1'", "1"), *spelled]), f"{text} = ''"
        checks = [Check(f"{label} IS NULL AND {text} <> ''", _reason(name, cell, values.LABEL_COMPLAINT))]
    if required:
        checks.append(Check(is_missing, sql.literal(f"column {name!r}: {values.UNLABELLED_COMPLAINT}")))
    return Typed(label, checks)


def any_fails(checks: Sequence[Check]) -> str:
    return sql.case(((check.fails, "true") for check in checks), "false")


def first_reason(checks: Sequence[Check]) -> str:
    return sql.case(((check.fails, check.reason) for check in checks), "CAST(NULL AS STRING)")


def first_kind(checks: Sequence[Check], otherwise: str = "CAST(NULL AS STRING)") -> str:
    return sql.case(((check.fails, check.kind) for check in checks), otherwise)


def _reason(name: str, cell: Cell, complaint: str) -> str:
    before, after = sql.literal(f"column {name!r}: '"), sql.literal(f"' {complaint}")
    shown = json_values.unmarked(f"CAST({cell.sql} AS STRING)")
    return f"concat({before}, left({shown}, 80), {after})"


def _as_text(cell: Cell, nulls: Sequence[str]) -> str:
    if cell.is_trimmed:
        text = cell.sql
    elif cell.type in _FLOATING:
        number = f"CAST({cell.sql} AS DOUBLE)"
        markers = [f"{number} = {sql.double(each)}" for each in values.null_fractions(nulls)]
        branches = [
            (" OR ".join([f"{number} IS NULL", f"isnan({number})", *markers]), "''"),
            (_is_whole(number), f"CAST(CAST({number} AS BIGINT) AS STRING)"),
            (_is_printable(number), _printed_fraction(number)),
        ]
        text = sql.case(branches, f"CAST({number} AS STRING)")
    else:
        text = f"coalesce(trim(CAST({cell.sql} AS STRING)), '')"
    return f"IF({sql.among(text, nulls)}, '', {text})" if nulls else text


def _in_plain_notation(text: str, settings: Input) -> str:
    if settings.thousands:
        ungrouped = f"regexp_replace({text}, {sql.literal(values.thousands_pattern(settings))}, '')"
        text = f"IF({sql.matches(text, values.grouped_pattern(settings))}, {ungrouped}, {text})"
    return f"translate({text}, ',.', '.,')" if settings.decimal == "," else text


def _is_whole(number: str) -> str:
    return f"(abs({number}) <= {_EXACT} AND {number} = rint({number}))"


def _is_printable(fraction: str) -> str:
    """Whether a fraction can be printed with no exponent."""
    return f"(abs({fraction}) >= {sql.double(values.SMALLEST_FRACTION)} AND abs({fraction}) < 1e15D)"


def _printed_fraction(fraction: str) -> str:
    return f"trim(TRAILING '0' FROM CAST(try_cast({fraction} AS DECIMAL(38, 23)) AS STRING))"


def _is_not_text(cell: Cell, nulls: Sequence[str]) -> str | None:
    if cell.type in _FLOATING:
        number, text = f"CAST({cell.sql} AS DOUBLE)", _as_text(cell, nulls)
        is_short = f"{_is_printable(number)} AND length({text}) <= {values.LONGEST_FRACTION}"
        return f"{text} <> '' AND NOT ({_is_whole(number)} OR {is_short})"
    return f"{cell.sql} IS NOT NULL" if cell.type.startswith("timestamp") else None


def _json_scalar(value: str, column: Column, nulls: Sequence[str], is_item: bool = False) -> tuple[str, str]:
    """The text that the column reads as it would the typed value, and whether the value cannot be read at all."""
    number, is_float = Cell(json_values.as_float(value), "double"), json_values.is_float(value)
    is_string, fails = json_values.is_string(value), json_values.is_nested(value)
    branches = [(f"{value} IS NULL", "''"), (is_string, f"trim({json_values.as_string(value, is_item)})")]
    if not (column.numbers_as_written and column.type in ("text", "list")):
        branches += [(f"{value} = '-0'", "'0'"), (is_float, _as_text(number, nulls))]
        if column.type in ("text", "list"):
            # Not by AND, as Spark would then try every string as a number, and a failed cast is slow.
            fails = sql.case([(is_string, "false"), (is_float, _is_not_text(number, nulls) or "false")], fails)
    if column.type in ("integer", "number"):
        branches += [(f"{value} = '{word}'", f"'{n}'") for n, word in enumerate(("false", "true")) if word not in nulls]
    return sql.case(branches, value), f"coalesce({fails}, false)"


def _finite(number: str) -> str:
    return f"IF(abs({number}) <= {sql.double(1.7976931348623157e308)}, {number}, NULL)"


def _unless_null_marker(number: str, cell: Cell, nulls: Sequence[str]) -> str:
    return f"IF({_as_text(cell, nulls)} = '', NULL, {number})" if nulls else number


def _text(_: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    text = _as_text(cell, nulls)
    if column.type == "big_integer":
        return text, f"{text} <> '' AND NOT {sql.matches(text, values.DIGITS)}"
    return text, _is_not_text(cell, nulls)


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
    if units := NUMERIC_FORMATS.get(time_format):
        number = f"try_cast({text} AS DOUBLE)"
        seconds = f"floor({number} / {sql.double(units.per_second)} + {sql.double(units.shift)})"
        in_range = f"{seconds} >= {-LAST_EPOCH_SECOND} AND {seconds} <= {LAST_EPOCH_SECOND}"
        value = f"IF({sql.matches(text, values.DECIMAL)} AND {in_range}, {seconds}, NULL)"
    elif time_format == "YYMMDDHH":  # by arithmetic, which is several times faster than its pattern
        digits = frame.share(f"IF(octet_length({text}) = 8, try_cast({text} AS INT), NULL)", "int")
        day = _day(f"2000 + {digits} DIV 1000000", f"{digits} DIV 10000 % 100", f"{digits} DIV 100 % 100")
        value = frame.share(
            f"IF({digits} > 0 AND {digits} % 100 < 24, {day} * 86400 + {digits} % 100 * 3600, NULL)", "bigint"
        )
    elif time_format == "iso":
        is_plain = frame.let(sql.matches(text, PLAIN_ISO), "boolean")
        hour, minute, second = (f"try_cast(substr({text}, {place}, 2) AS INT)" for place in (12, 15, 18))
        plain = f"unix_date(try_cast(left({text}, 10) AS DATE)) * 86400L + {hour} * 3600 + {minute} * 60 + {second}"
        other = _patterned_time(frame, f"IF({is_plain}, NULL, {text})", "iso")
        value = frame.let(f"IF({is_plain}, {plain}, {other})", "bigint")
    else:
        value = frame.let(_patterned_time(frame, text, time_format), "bigint")
    return value, f"{value} IS NULL AND {text} <> ''"


def _patterned_time(frame: Frame, text: str, time_format: str) -> str:
    """Not by `to_timestamp`, whose result depends on the session's settings and on Spark's version."""
    regex, letters = time_pattern(time_format)
    whole, template = sql.literal(rf"\A{regex}\z"), ",".join(f"${n}" for n in range(1, len(letters) + 1))
    groups = f"split(lower(regexp_replace({text}, {whole}, {sql.literal(template)})), ',')"
    groups = frame.let(f"IF({text} RLIKE {whole}, {groups}, NULL)", "array<string>")
    words = {letter: f"{groups}[{position}]" for position, letter in enumerate(letters)}
    # A group that did not match is empty.
    part = dict.fromkeys("yHMShn", "0") | {k: f"CAST(concat('0', {word}) AS INT)" for k, word in words.items()}
    if "b" in words:
        part["m"] = f"find_in_set({words['b']}, '{','.join(month[:3] for month in MONTHS)}')"
    if "p" in words:
        part["H"] = f"({part['I']} % 12 + IF({words['p']} = 'p', 12, 0))"
    part = {letter: frame.let(part[letter], "int") if letter in "Yymdj" else part[letter] for letter in part}
    year = part.get("Y", f"2000 + {part['y']}")
    if "j" in words:
        day = f"({_day(year, '1', '1')} + {part['j']} - 1)"
        day = f"IF({day} <= {_day(year, '12', '31')}, {day}, NULL)"
    else:
        day = _day(year, part["m"], part["d"])
    sign = f"IF({words['+']} = '-', -1, 1)" if "+" in words else "0"
    offset = f"{sign} * ({part['h']} * 3600 + {part['n']} * 60)"
    return f"{day} * 86400 + {part['H']} * 3600 + {part['M']} * 60 + {part['S']} - {offset}"


def _day(year: str, month: str, day: str) -> str:
    """Days since 1970, or null. In ANSI mode `make_date` throws on a bad date, and Spark may run it unasked."""
    first = f"make_date(CAST({year} AS INT), CAST(least(greatest({month}, 1), 12) AS INT), 1)"
    exists = f"least({year}, {month}, {day}) > 0 AND {month} <= 12 AND ({day} <= 28 OR {day} <= day(last_day({first})))"
    return f"IF({exists}, CAST(unix_date({first}) AS BIGINT) + {day} - 1, NULL)"


def _list(frame: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str | None]:
    if cell.type.startswith("array"):
        item = Cell("item", cell.type[len("array<") : -1])
        texts, is_wrong = f"transform({cell.sql}, item -> {_as_text(item, nulls)})", _is_not_text(item, nulls)
        fails = is_wrong and f"exists({cell.sql}, item -> {is_wrong})"
    else:
        texts, fails = _spelled_list(frame, cell, column, nulls)
    return f"coalesce(filter({texts}, item -> item <> ''), CAST(array() AS ARRAY<STRING>))", fails


def _spelled_list(frame: Frame, cell: Cell, column: Column, nulls: Sequence[str]) -> tuple[str, str]:
    """The items of a JSON array, or of a text that is one or that has separators."""
    arrays, is_wrong = [], _is_not_text(cell, nulls) or "false"
    if cell.type == JSON:
        scalar, is_no_scalar = _json_scalar(cell.sql, column, nulls)
        arrays, is_wrong = [(json_values.is_array(cell.sql), cell.sql)], is_no_scalar
        cell = Cell(scalar, is_trimmed=True)
    text = frame.let(_as_text(cell, nulls), "string")
    arrays.append((f"startswith({text}, '[') AND endswith({text}, ']')", json_values.marked_list(text)))
    array = frame.let(sql.case(arrays), "string")
    items = frame.let(f"IF({array} IS NULL, NULL, {json_values.items(array)})", "array<string>")

    item, is_wrong_item = _json_scalar("item", column, nulls, is_item=True)
    separator = sql.literal("".join(f"\\x{{{ord(character):x}}}" for character in column.separator))
    texts = f"IF({array} IS NULL, split({text}, {separator}), transform({items}, item -> {item}))"
    fails = f"IF({array} IS NULL, {is_wrong}, {items} IS NULL OR exists({items}, item -> {is_wrong_item}))"
    return f"transform({texts}, item -> {_as_text(Cell('item'), nulls)})", fails


_READERS = {"text": _text, "big_integer": _text, "integer": _integer, "number": _number, "time": _time, "list": _list}
