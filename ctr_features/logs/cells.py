"""How a line of delimited text divides into cells. Java and Python read these patterns alike."""

import re
from functools import cache
from typing import NamedTuple

SEPARATORS = "\t,;|\x01"
CELLS_ADVICE = "Quote any cell that holds the separator, and keep each row on one line"
OPEN_QUOTE = (
    "opens a quote that it does not close. Keep each row on one line, and double any quote inside a quoted cell. "
    "If this log never quotes its cells, add --set input.quotes=false"
)
_compiled = cache(re.compile)


class Dialect(NamedTuple):
    separator: str
    has_quotes: bool = True

    @property
    def mark(self) -> str:
        """The separator in a pattern."""
        return f"\\u{ord(self.separator):04x}"

    @property
    def blank_pattern(self) -> str:
        """Spreadsheets save an empty row as its separators."""
        return f'[ \\t"{self.mark}]*'

    def empty_row_pattern(self, width: int) -> str:
        """A blank line that could also be a row of missing values."""
        cell = f'{self._padding}(?:"")?{self._padding}'
        return f"{cell}(?:{self.mark}{cell}){{{width - 1}}}" if width > 1 else '""'

    @property
    def cell_pattern(self) -> str:
        """A quoted cell (group 1) or a bare one (group 2), and the separator after it."""
        return f"{self._quoted_cell}|([^{self.mark}]*+){self.mark}"

    @property
    def open_quote_pattern(self) -> str:
        """Matches a line, with a separator after it, in which a cell starts with a quote that nothing closes."""
        opening = f'{self._padding}"(?:(?:[^"]++|"")*+$|[^"{self.mark}]*+{self.mark})'
        return f"(?s)(?:{self._quoted_cell}|(?!{opening})[^{self.mark}]*+{self.mark})*+{opening}.*"

    @property
    def _padding(self) -> str:
        return "" if self.separator == " " else " *+"

    @property
    def _quoted_cell(self) -> str:
        return f'{self._padding}"((?:[^"]++|"")*+)"{self._padding}{self.mark}'

    def split(self, line: str) -> list[str]:
        if not (self.has_quotes and '"' in line):
            return line.split(self.separator)
        cells = _compiled(self.cell_pattern).findall(line + self.separator)
        return [bare or quoted.replace('""', '"') for quoted, bare in cells]

    def leaves_quote_open(self, line: str) -> bool:
        return self.has_quotes and '"' in line and bool(_compiled(self.open_quote_pattern).match(line + self.separator))
