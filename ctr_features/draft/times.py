"""Tells a column of times, and its format."""

from collections import Counter
from datetime import date
from itertools import islice
from typing import NamedTuple

from ctr_features.draft import names
from ctr_features.draft.cells import Cells
from ctr_features.model.schema import Column, Input

_DATES = [
    *(form.replace("/", mark) for mark in "/.-" for form in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")),
    *(f"%d{mark}%b{mark}{year}" for mark in " -/" for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%Y-%b-%d", "%a, %d %b %Y", "%a, %b %d, %Y", "%a %d %b %Y", "%Y-%m-%d", "%Y/%m/%d"),
    *("%Y%m%d", "%Y年%m月%d日"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H%M%S", "%H"]
_PATTERNS = [
    *_DATES,
    *(
        f"{day}{between}{clock}{zone}"
        for day in _DATES
        for between in (" ", ", ", ":", "T", "-", "_")
        for clock in _CLOCKS
        for zone in (["", " %z", "%z", " %Z"] if "%H:" in clock and between in " :T" else [""])
    ),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Z %Y"),
]
# Formats of plain digits, by the number of digits.
_NUMBERED = {
    5: ["excel"],
    6: ["%y%m%d"],
    8: ["%Y%m%d", "YYMMDDHH"],
    9: ["epoch"],
    10: ["%Y%m%d%H", "epoch"],
    12: ["%Y%m%d%H%M", "epoch_ms"],
    13: ["epoch_ms"],
    14: ["%Y%m%d%H%M%S"],
    16: ["epoch_us"],
    17: ["%Y%m%d%H%M%S%f"],
    19: ["epoch_ns"],
}
_YEAR = 365.25 * 86400
_YEAR_1990, _YEAR_1997, _YEAR_2010, _YEAR_2040 = ((year - 1970) * _YEAR for year in (1990, 1997, 2010, 2040))


class Times(NamedTuple):
    column: Column
    values: Counter[int]
    doubt: str | None = None


def find_times(cells: Cells, settings: Input) -> Times | None:
    def readings(formats: list[str]) -> list[Times]:
        columns = (Column(cells.name, "time", format=each) for each in formats)
        return [Times(column, values) for column in columns if (values := cells.read_as(column, settings))]

    filled = (
        cell for cell in cells.counts if cell is not None and str(cell).strip() not in ("", *settings.null_values)
    )
    first = max(islice(filled, 5), key=lambda cell: len(str(cell)))  # a time that was never set may be 0
    if iso := readings(["iso"]):
        return iso[0]
    text = str(first).strip()
    if isinstance(first, date | tuple) or not 4 < len(text) < 40:
        return None
    if text.replace(".", "", 1).isdigit():
        return _numbered(cells, readings(_NUMBERED.get(len(text.partition(".")[0]), [])))
    found = readings([each for each in _PATTERNS if _has_same_marks(each, text)])
    if not found:
        return None
    # Read with day and month swapped, a log's few days would lie months apart.
    # Failing that, AM and PM go with the month first.
    best, *others = sorted(
        found,
        key=lambda t: (max(t.values) - min(t.values), ("%p" in t.column.format) != t.column.format.startswith("%m")),
    )
    other = next((times.column.format for times in others if times.values != best.values or len(best.values) > 1), None)
    return best._replace(doubt=other and f'unsure: the day and the month could also be as in "{other}"')


def _has_same_marks(pattern: str, text: str) -> bool:
    """Whether a pattern has a text's punctuation. This spares compiling a thousand patterns."""
    return all(pattern.count(mark) == text.count(mark) for mark in "/,_") and (":" in pattern) == (":" in text)


def _numbered(cells: Cells, found: list[Times]) -> Times | None:
    """A number is a time by its name or, failing that, if all of them fall in a few recent years."""
    name = cells.name
    for times in found:
        first, last = min((time for time in times.values if time > 0), default=0), max(times.values)
        if names.has_word(name, names.TIME) and not names.names_an_id(name) and _YEAR_1990 < first <= last < _YEAR_2040:
            return times
        says_otherwise = names.names_an_id(name) or names.names_an_amount(name) or names.names_a_category(name)
        earliest = _YEAR_2010 if times.column.format == "excel" else _YEAR_1997
        if not says_otherwise and earliest < first < last < min(_YEAR_2040, first + 3 * _YEAR):
            return times._replace(doubt='unsure: if these numbers are not times, make it an "integer"')
    return None
