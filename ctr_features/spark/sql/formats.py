"""Fills in a format's line or columns in SQL."""

from typing import NamedTuple

from ctr_features.formats.base import (
    FieldTokens,
    Format,
    Label,
    LinePart,
    OutputColumn,
    SortedTokens,
    TableFormat,
    TextFormat,
    TokenFormat,
)
from ctr_features.model.fields import ONE, Field
from ctr_features.model.lists import PADDING
from ctr_features.spark import sql
from ctr_features.spark.failures import REFUSED
from ctr_features.spark.sql.fields import Fields
from ctr_features.spark.sql.pairs import PAIRS, summed, tokens_sql


class ColumnSql(NamedTuple):
    name: str
    sql: str
    is_vector: bool = False  # then `sql` gives the vector's JSON


def output_columns(output: Format, row: Fields) -> list[ColumnSql]:
    """A text format has the one column `line`. A table's ids and label are not among these."""
    if isinstance(output, TextFormat):
        return [ColumnSql("line", _line(output, row))]
    assert isinstance(output, TableFormat)
    return [ColumnSql(each.name, _column(each, row), each.holds == "vector") for each in output.columns()]


def _line(output: TextFormat, row: Fields) -> str:
    line = row.frame.concat([_part(part, row) for part in output.parts()])
    if not output.most_bytes:
        return line
    line, place = row.frame.let(line, "string"), f"coalesce(concat('row ', {row.values.rows.identity} + 1), 'a row')"
    refusal = f"raise_error(concat('{REFUSED}', {place}, {sql.literal(f': {output.too_long}')}))"
    return f"IF(octet_length({line}) > {output.most_bytes}, {refusal}, {line})"


def _part(part: LinePart, row: Fields) -> str:
    fields = row.model.fields
    match part:
        case Label():
            no_click, click, unknown = map(sql.literal, part)
            return f"CASE {row.values.rows.label} WHEN 0 THEN {no_click} WHEN 1 THEN {click} ELSE {unknown} END"
        case FieldTokens(position, form, filler):
            tokens = row.tokens(fields[position], form)
            if not filler:
                return tokens
            sizes = (f"size({row.pairs(field)})" if field.is_bag else f"abs({row.value(field)})" for field in fields)
            are_zero = row.frame.let(f"{sql.call('greatest', ['0', *sizes])} = 0", "boolean")
            return f"IF({are_zero}, {sql.literal(form.token(*filler))}, {tokens})"
        case SortedTokens(positions, form, starts_bare):
            text = _sorted_tokens(row, [fields[position] for position in positions], form)
            return f"substr({text}, {len(form.prefix) + 1})" if starts_bare else text
    return sql.literal(part)


def _sorted_tokens(row: Fields, fields: list[Field], form: TokenFormat) -> str:
    prefix = sql.literal(form.prefix)
    if not form.has_value:
        indices = sql.call("array", (f"{row.index(field)} + {form.shift}" for field in fields))
        return f"concat({prefix}, concat_ws({prefix}, CAST(sort_array({indices}) AS ARRAY<STRING>)))"
    pairs, indices = _vector(row, fields, form.shift)
    plain = f"concat({prefix}, concat_ws({sql.literal(':1' + form.prefix)}, CAST({indices} AS ARRAY<STRING>)), ':1')"
    return f"IF({pairs} IS NULL, {plain}, {tokens_sql(form, pairs)})"


def _column(column: OutputColumn, row: Fields) -> str:
    field, *_ = fields = [row.model.fields[position] for position in column.positions]
    if column.holds == "vector":
        return _vector_json(row, fields)
    if field.length:
        codes = row.values[field.inputs[0]]
        padded = f"concat({codes}, array_repeat({PADDING}, {field.length} - size({codes})))"
        return padded if column.holds == "index" else f"size({codes})"
    if field.is_bag:
        item = f"p.i - {field.offset}" if column.holds == "index" else f"p.v / {ONE}D"
        return f"transform({row.pairs(field)}, p -> {item})"
    return f"{row.index(field)} - {field.offset}" if column.holds == "index" else f"{row.value(field)} / {ONE}D"


def _vector_json(row: Fields, fields: list[Field]) -> str:
    pairs, indices = _vector(row, fields)
    indices = f"CAST(IF({pairs} IS NULL, {indices}, {pairs}.i) AS STRING)"
    ones = f"'[{','.join('1' * len(fields))}]'"
    values = f"IF({pairs} IS NULL, {ones}, CAST(transform({pairs}, p -> p.v / {ONE}D) AS STRING))"
    head = f'{{"vector":{{"type":0,"size":{row.model.widths[fields[0].group]},"indices":'
    return f"""concat('{head}', {indices}, ',"values":', {values}, '}}}}')"""


def _vector(row: Fields, fields: list[Field], shift: int = 0) -> tuple[str, str]:
    """A group's vector as pairs or, where those are null, as indices whose values are all 1, which is faster.

    `shift` is added to those indices alone.
    """
    frame, is_sorted = row.frame, all(field.is_in_order for field in fields)
    if any(field.has_values for field in fields):
        pairs = sql.call("concat", map(row.pairs, fields))
        return frame.let(pairs, PAIRS) if is_sorted else summed(frame, pairs), "array(0)"
    # Spark sorts faster when it knows that nothing is null.
    indices = sql.call("array", (f"coalesce({row.index(field)} + {shift}, 0)" for field in fields))
    if is_sorted:
        return f"CAST(NULL AS {PAIRS})", indices
    indices = frame.let(f"sort_array({indices})", "array<int>")
    gaps = [f"{indices}[{k}] - {indices}[{k - 1}]" for k in range(1, len(fields))]
    repeats = frame.let(f"{sql.call('least', ['1', '1', *gaps])} = 0", "boolean")
    pairs = f"transform({indices}, i -> named_struct('i', i - {shift}, 'v', {ONE}L))"
    return summed(frame, f"IF({repeats}, {pairs}, NULL)"), indices
