"""Reads text in blocks of whole lines. Arrow parses a block of plain rows, and `logs/` reads any other."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain

import numpy as np

from ctr_features.errors import FeatureError
from ctr_features.logs.heads import is_filled
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.layout import Layout
from ctr_features.logs.records import Dialect, settled
from ctr_features.logs.streams import text_lines
from ctr_features.logs.text_rows import BadRow, TextRow, cells_by_column, delimited_rows, json_rows
from ctr_features.model.schema import Column
from ctr_features.serving.cells import distinct_cells
from ctr_features.serving.delimited import delimited_cells, lines_stand_alone
from ctr_features.serving.factors import Factor
from ctr_features.serving.json_blocks import json_cells
from ctr_features.serving.raw_rows import RawRows, Reading

_ROWS_IN_PYTHON = 30_000
_FEW_BYTES = 1_000  # which Python reads sooner than Arrow starts
_LINE_END = re.compile(rb"\r\n?|\n|\Z")


class TextBlocks:
    def __init__(self, source: str, layout: Layout | JsonLayout, columns: Sequence[Column]) -> None:
        self.source, self.layout = source, layout
        self._numbers_as_written = any(column.numbers_as_written for column in columns)
        self._numbers = {column.name for column in columns if column.type == "number"}

    def readings(self, blocks: Iterable[bytes], look_ahead: Callable[[bytes], Iterable[str]]) -> Iterator[Reading]:
        """A block's reading is given before the next block is asked for.

        Where a block's quotes leave a doubt, `look_ahead` gives the lines to settle it by: that block's, or more.
        """
        layout, numbered = self.layout, _numbered(blocks)
        for first, block in numbered:
            if isinstance(layout, JsonLayout):
                yield partial(self._json_rows, layout, first, block)
                continue
            while first <= layout.top and block:
                first, block = first + 1, block[_LINE_END.search(block).end() :]  # type: ignore[union-attr]
            if not lines_stand_alone(block, layout.dialect):
                dialect = settled(layout.dialect, look_ahead(block))
                yield from self._in_sequence(layout, dialect, first, chain([block], (each for _, each in numbered)))
            elif block:
                yield partial(self._delimited_rows, layout, first, block)

    def _in_sequence(self, layout: Layout, dialect: Dialect, first: int, blocks: Iterable[bytes]) -> Iterator[Reading]:
        is_last_of_block, rows = False, []

        def lines() -> Iterator[str]:
            nonlocal is_last_of_block
            for block in blocks:
                texts = list(text_lines([block]))
                last_filled = max((place for place, text in enumerate(texts) if is_filled(text)), default=0)
                for place, text in enumerate(texts):
                    is_last_of_block = place >= last_filled
                    yield text

        try:
            for row in delimited_rows(lines(), layout, dialect, self.source, first):
                rows.append(row)
                if is_last_of_block or len(rows) == _ROWS_IN_PYTHON:
                    yield partial(self._collected, rows)
                    rows = []
        except FeatureError:
            yield partial(self._collected, rows)  # a stream still answers these
            raise
        yield partial(self._collected, rows)

    def _delimited_rows(self, layout: Layout, first: int, block: bytes) -> RawRows:
        if len(block) > _FEW_BYTES and (cells := delimited_cells(block, layout)):
            return self._whole(cells, first, block)
        return self._collected(delimited_rows(text_lines([block]), layout, layout.dialect, self.source, first))

    def _json_rows(self, layout: JsonLayout, first: int, block: bytes) -> RawRows:
        if cells := json_cells(block, layout, set() if self._numbers_as_written else self._numbers):
            return self._whole(cells, first, block)
        return self._collected(json_rows(text_lines([block]), self._numbers_as_written, first))

    def _whole(self, cells: dict[str, Factor], first: int, block: bytes) -> RawRows:
        """The rows of a block in which every line is a row."""
        lines, size = cache(block.splitlines), len(next(iter(cells.values())).codes)
        return RawRows(size, cells, lambda row, why: BadRow(self.source, first + row, why, lines()[row].decode()))

    def _collected(self, found: Iterable[TextRow]) -> RawRows:
        rows, bad_rows, headings = [], [], 0
        for row in found:
            if row.problem:
                bad_rows.append(self._bad_row(row, row.problem))
            elif row.cells is None:
                headings += 1
            else:
                rows.append(row)
        columns = cells_by_column([row.cells for row in rows], self.layout)
        cells = {name: distinct_cells(column) for name, column in columns.items()}
        return RawRows(len(rows), cells, lambda row, why: self._bad_row(rows[row], why), bad_rows, headings)

    def _bad_row(self, row: TextRow, reason: str) -> BadRow:
        legible = row.text.encode(errors="surrogateescape").decode(errors="replace")
        return BadRow(self.source, row.number, reason, legible)


def _numbered(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each with the number of its first line."""
    first = 1
    for block in filter(None, blocks):
        yield first, block
        first += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        first += block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0
