"""Delimited text as records of cells. A record is one line, or several where a quoted cell holds a line break.

A quote inside a quoted cell is either doubled, as RFC 4180 has it, or follows a backslash, as Spark writes it.
A file keeps to one way, and the first record that can be read in only one of them tells which.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

from ctr_features import limits
from ctr_features.model.schema import Quotes

SEPARATORS = ["\t", ",", ";", "|", "\x01"]  # those that are found with no setting
OPEN_QUOTE = (
    "opens a quote that is not closed where a cell ends. Double any quote inside a quoted cell. "
    "If this log never quotes its cells, add --set input.quotes=false"
)
_LATE_BACKSLASH = r"escapes a quote as \", so a \\ further up was misread. Add --set input.quotes=backslash"
# Stand-ins while the parser runs. They are surrogates, which decoded text never holds.
_SEPARATOR, _BACKSLASH, _QUOTE = "\ud800", "\ud801", "\ud802"

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.LINE_BYTES))


class Dialect(NamedTuple):
    separator: str
    quotes: Quotes = True

    @property
    def separator_pattern(self) -> str:
        """Java and Python read this pattern, and those below, alike."""
        return "".join(f"\\{c}" if c.isascii() and not c.isalnum() else c for c in self.separator)

    @property
    def blank_pattern(self) -> str:
        """Spreadsheets save an empty row as its separators."""
        return f'(?:{self.separator_pattern}|[ \\t]|" *+")*+'

    def empty_row_pattern(self, width: int) -> str:
        """A blank line that could also be a row of missing values."""
        padding = "" if " " in self.separator else " *+"
        cell = f'{padding}(?:"")?{padding}'
        return f"{cell}(?:{self.separator_pattern}{cell}){{{width - 1}}}" if width > 1 else '""'


class Record(NamedTuple):
    number: int  # of its first line
    text: str
    cells: list[str]
    problem: str | None = None  # if its quotes leave its end in doubt. Then it is one line, split at every separator.


class _Parsed(NamedTuple):
    cells: list[str]
    lines: int


class Records:
    """`lines` have their line breaks. `dialect.quotes` becomes definite once a record has shown the file's way."""

    def __init__(self, lines: Iterable[str], dialect: Dialect, first_number: int = 1) -> None:
        self.dialect = dialect
        self._lines, self._number = iter(lines), first_number
        self._ahead: deque[str] = deque()  # lines that a parser has asked for, and no record has taken
        self._has_read_two_ways = False

    def __iter__(self) -> Iterator[Record]:
        while (line := self._ahead.popleft() if self._ahead else next(self._lines, None)) is not None:
            number = self._number
            self._number += 1
            if self.dialect.quotes and '"' in line:
                yield self._quoted(number, line)
            else:
                text = line.rstrip("\r\n")
                yield Record(number, text, text.split(self.dialect.separator))

    def _quoted(self, number: int, line: str) -> Record:
        parsed = self._parse(line, self.dialect.quotes == "backslash")
        text = line.rstrip("\r\n")
        if self.dialect.quotes is True and (not parsed or "\\" in self._text(line, parsed)):
            parsed = self._parse_either_way(line, parsed)
            if self.dialect.quotes == "backslash" and self._has_read_two_ways:
                return Record(number, text, text.split(self.dialect.separator), _LATE_BACKSLASH)
        if not parsed:
            return self._loosely_quoted(number, text)
        text = self._text(line, parsed)
        for _ in range(parsed.lines - 1):
            self._ahead.popleft()
            self._number += 1
        return Record(number, text, parsed.cells)

    def _parse_either_way(self, line: str, doubled: _Parsed | None) -> _Parsed | None:
        escaped = self._parse(line, by_backslash=True)
        if escaped == doubled:
            return doubled
        if doubled and not re.search(r'(?<!\\)(?:\\\\)*+\\"', self._text(line, doubled)):
            self._has_read_two_ways = True  # it has \\, which either way allows
        elif doubled and (not escaped or self._quotes_every_quote(line, doubled)):
            self.dialect = self.dialect._replace(quotes="doubled")
        else:
            self.dialect = self.dialect._replace(quotes="backslash")
            return escaped
        return doubled

    def _quotes_every_quote(self, line: str, parsed: _Parsed) -> bool:
        """Whether each cell that holds a quote is itself quoted, as a writer of RFC 4180 would have it."""
        text = self._text(line, parsed)
        return all('"{}"'.format(cell.replace('"', '""')) in text for cell in parsed.cells if '"' in cell)

    def _loosely_quoted(self, number: int, text: str) -> Record:
        """A line that no CSV writer made, with a cell such as `"red" shoes`."""
        cells = text.split(self.dialect.separator)
        if any(cell.lstrip(" ").startswith('"') and cell.count('"') % 2 for cell in cells):
            return Record(number, text, cells, OPEN_QUOTE)
        by_backslash = self.dialect.quotes == "backslash"
        alone = (self._run_parser([cell.strip(" ")], by_backslash) if '"' in cell else None for cell in cells)
        return Record(number, text, [each.cells[0] if each else cell for each, cell in zip(alone, cells, strict=True)])

    def _parse(self, line: str, by_backslash: bool) -> _Parsed | None:
        unpadded = (self._padding.sub("", each) for each in self._lines_from(line))
        return self._run_parser(self._lines_from(line), by_backslash) or self._run_parser(unpadded, by_backslash)

    def _run_parser(self, lines: Iterable[str], by_backslash: bool) -> _Parsed | None:
        separator = self.dialect.separator
        if is_long := len(separator) > 1:
            lines = (line.replace(separator, _SEPARATOR) for line in lines)
        if by_backslash:
            lines = map(_with_doubled_quotes, lines)
        parser = csv.reader(
            lines, delimiter=_SEPARATOR if is_long else separator, skipinitialspace=separator != " ", strict=True
        )
        try:
            cells = next(parser)
        except csv.Error:
            return None
        if is_long:
            cells = [cell.replace(_SEPARATOR, separator) for cell in cells]
        return _Parsed(list(map(_with_escapes_read, cells)) if by_backslash else cells, parser.line_num)

    def _lines_from(self, first: str) -> Iterator[str]:
        yield first
        size = len(first)
        for position in count():
            if position == len(self._ahead):
                if size > limits.LINE_BYTES or (line := next(self._lines, None)) is None:
                    return
                self._ahead.append(line)
            size += len(self._ahead[position])
            yield self._ahead[position]

    def _text(self, first: str, parsed: _Parsed) -> str:
        return "".join([first, *(self._ahead[position] for position in range(parsed.lines - 1))]).rstrip("\r\n")

    @cached_property
    def _padding(self) -> re.Pattern[str]:
        """Spaces after a closing quote."""
        return re.compile(rf'(?<=") ++(?={self.dialect.separator_pattern}|[\r\n]*$)')


def settled(dialect: Dialect, lines: Iterable[str]) -> Dialect:
    """The dialect with the way of escaping that these lines show, if they show one."""
    records = Records(lines, dialect)
    for record in records if dialect.quotes is True else ():
        if record.problem or records.dialect != dialect:
            break
    return records.dialect


# Spark escapes only inside quotes, and the parser's own escapes would also turn a bare \N into N. So each escape
# becomes a doubled quote between two stand-ins. The parser halves it only inside quotes, which tells the cases apart.
def _with_doubled_quotes(line: str) -> str:
    return line.replace("\\\\", f'{_BACKSLASH}""{_BACKSLASH}').replace('\\"', f'{_QUOTE}""{_QUOTE}')


def _with_escapes_read(cell: str) -> str:
    for mark, character in (_BACKSLASH, "\\"), (_QUOTE, '"'):
        if mark in cell:
            cell = re.sub(f'{mark}("+){mark}', lambda found, c=character: c if found[1] == '"' else f"\\{c}", cell)  # type: ignore[misc]
    return cell
