"""The rows of a text file, read in Python. `spark/read/text_scans.py` reads lines by the same rules in SQL."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.heads import NOT_UTF8, TOO_LONG
from ctr_features.logs.json_lines import NOT_JSON, JsonLayout, json_columns, json_object
from ctr_features.logs.layout import CELLS_ADVICE, EMPTY_ROW, REPEATED_HEADING, Layout
from ctr_features.logs.records import Dialect, Record, Records, settled

_STRAY_QUOTE = (
    "opens a quoted cell, whose lines could each be a row. If this log never quotes its cells, "
    "add --set input.quotes=false. If they are one cell, add --set input.quotes={}"
)
_has_bad_byte = re.compile("[\udc80-\udcff]").search


class TextRow(NamedTuple):
    """A row, a bad row with its `problem` or, with neither cells nor a problem, a header or title that comes again."""

    number: int  # of its first line
    text: str
    cells: Any = None  # a JSON object, or a list for the layout's `columns`
    problem: str | None = None


class BadRow(NamedTuple):
    file: str
    line: int
    reason: str
    text: str
    unit: str = "line"  # in a Parquet file, `line` counts rows


def file_dialect(layout: Layout, lines: Iterable[str]) -> Dialect:
    return settled(layout.dialect, islice(lines, layout.top, None))


def delimited_rows(
    lines: Iterable[str], layout: Layout, dialect: Dialect, source: str, first_number: int = 1
) -> Iterator[TextRow]:
    """A doubt about where a row ends stops the reading, as it cannot be skipped."""
    above = max(0, layout.top + 1 - first_number)
    is_blank = re.compile(dialect.blank_pattern).fullmatch
    is_empty_row = re.compile(dialect.empty_row_pattern(layout.width)).fullmatch
    positions = [position for _, position in layout.positions]
    for record in Records(islice(lines, above, None), dialect, first_number + above):
        number, text, cells, doubt = record
        if doubt or ("\n" in text and (doubt := _stray_quote(record, layout, dialect))):
            raise FeatureError(f"{source}, line {number}: the line {doubt}.")
        problem = _line_problem(text)
        if is_blank(text):
            if layout.empty_rows == "skip" or not is_empty_row(text):
                continue
            if layout.empty_rows == "refuse":
                problem = f"the line {EMPTY_ROW}"
        if text in layout.headings:
            yield TextRow(
                number, text, problem=f"the line {REPEATED_HEADING}" if text in layout.could_be_rows else None
            )
        elif problem or len(cells) != layout.width:
            width = f"the row has {len(cells)} cells, where {layout.width} are expected. {CELLS_ADVICE}"
            yield TextRow(number, text, problem=problem or width)
        else:
            yield TextRow(number, text, [cells[position] for position in positions])


def json_rows(lines: Iterable[str], numbers_as_written: bool, first_number: int = 1) -> Iterator[TextRow]:
    for number, line in enumerate(lines, first_number):
        if not (text := line.rstrip("\r\n")).strip(" \t"):
            continue
        if (problem := _line_problem(text)) or (found := json_object(text, numbers_as_written)) is None:
            yield TextRow(number, text, problem=problem or f"the line {NOT_JSON}")
        else:
            yield TextRow(number, text, found)


def cells_by_column(rows: Sequence[Any], layout: Layout | JsonLayout) -> dict[str, Sequence[Any]]:
    """`rows` are the `cells` of some `TextRow`s."""
    if isinstance(layout, JsonLayout):
        return json_columns(rows, layout)
    return dict(zip(layout.columns, zip(*rows, strict=True) if rows else repeat(()), strict=False))


def _line_problem(text: str) -> str | None:
    is_ascii = text.isascii()
    if len(text if is_ascii else text.encode(errors="surrogateescape")) > limits.LINE_BYTES:
        return f"the line {TOO_LONG}"
    return None if is_ascii or not _has_bad_byte(text) else f"the line {NOT_UTF8}"


def _stray_quote(record: Record, layout: Layout, dialect: Dialect) -> str | None:
    """In a log that never quotes, a cell that starts with a quote would swallow the rows up to one that ends in one."""
    lines = record.text.split("\n")
    are_rows = len(lines) > 2 and all(line.count(dialect.separator) == layout.width - 1 for line in lines)
    if are_rows and layout.dialect.quotes is True:
        return _STRAY_QUOTE.format("backslash" if dialect.quotes == "backslash" else "doubled")
    return None
