"""A text file's separator and header, where no recipe says what its columns are called."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ctr_features.draft.cells import is_null_marker
from ctr_features.logs.heads import is_filled
from ctr_features.logs.layout import counts_up, usual_width
from ctr_features.logs.records import SEPARATORS, Dialect, Record, Records

_LONG_SEPARATORS = ["::", "||"]
_is_value = re.compile(r"[+-]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?|(?i:true|false|yes|no)").fullmatch


class Header(NamedTuple):
    names: list[str]
    width: int
    top: int  # how many lines come before the rows
    headings: tuple[str, ...]
    is_made_up: bool = False
    numbers_columns: bool = False


def guess_dialect(head: Sequence[str], separator: str | None) -> Dialect:
    """The separator that divides the most lines alike. A space serves only where no other does."""

    def evenness(candidate: str) -> tuple[int, int, int]:
        rows = [record.cells for record in _filled(head, Dialect(candidate))]
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0, len(candidate), width

    if not separator:
        separator = max([*SEPARATORS, *_LONG_SEPARATORS], key=evenness)
        if 2 * evenness(separator)[0] < evenness(" ")[0]:
            separator = " "
    return Dialect(separator)


def find_header(head: Sequence[str], dialect: Dialect) -> Header:
    records = _filled(head, dialect)
    rows = [[cell.strip() for cell in record.cells] for record in records]
    width = usual_width(rows)
    ends_in_separator = not any(row[-1] for row in rows if len(row) == width)

    def is_title(row: list[str]) -> bool:
        is_padded = width > 2 and not any(row[2 if width > 4 else 1 :]) and not any(map(_is_value, row))
        return is_padded or len(row) not in (width, width - ends_in_separator)

    top = next((place for place, row in enumerate(rows) if not is_title(row)), 0)
    first, below = rows[top], [row for row in rows[top + 1 :] if len(row) == width]
    is_numbered = counts_up(first)
    has_names = not is_numbered and _is_header(first, below)
    names = first if has_names else [f"column{n}" for n in range(1, width + 1)]
    above = records[: top + (has_names or is_numbered)]
    lines_above = above[-1].number + above[-1].text.count("\n") if above else 0
    return Header(names, width, lines_above, tuple(record.text for record in above), not has_names, is_numbered)


def _filled(head: Sequence[str], dialect: Dialect) -> list[Record]:
    return [record for record in Records(head, dialect) if is_filled(record.text)]


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """Names may be numbers. But the label's is a word above a column of numbers, or of true and false."""
    for place, name in enumerate(first):
        cells = [row[place] for row in below if not is_null_marker(row[place])]
        if cells and all(map(_is_value, cells)) and not (_is_value(name) or is_null_marker(name)):
            return True
    return not any(map(_is_value, first))
