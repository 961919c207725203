"""Reads a text file in blocks. Arrow parses a block whose lines are all plain rows, and `logs/` reads any other."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ctr_features import limits
from ctr_features.job.files import Source
from ctr_features.job.log import BadRow
from ctr_features.local.checking import RawRows
from ctr_features.local.storage import LocalStorage
from ctr_features.logs.heads import BOM
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.kinds import unreadable
from ctr_features.logs.layout import Layout
from ctr_features.logs.records import Dialect
from ctr_features.logs.streams import text_lines, whole_lines
from ctr_features.logs.text_rows import TextRow, cells_by_column, delimited_rows, file_dialect, json_rows
from ctr_features.model.schema import Spec
from ctr_features.serving.cells import distinct_cells
from ctr_features.serving.factors import Factor

Reading = Callable[[], RawRows]  # the work on one block, for any thread to do
BLOCK_BYTES = 16 << 20
_JSON_BLOCK_BYTES = 8 << 20  # its rows become Python objects
_ROWS_IN_PYTHON = 30_000
_ARROW_SEPARATOR = b"\x1f"  # stands in for a separator of several bytes, which Arrow does not take
_LINE_END = re.compile(rb"\r\n?|\n|\Z")


class TextFile:
    def __init__(self, storage: LocalStorage, source: Source, layout: Layout | JsonLayout, spec: Spec) -> None:
        self.storage, self.source, self.layout = storage, source, layout
        self.numbers_as_written = any(column.numbers_as_written for column in spec.columns)

    def readings(self) -> Iterator[Reading]:
        layout = self.layout
        if isinstance(layout, JsonLayout):
            for first, block in self._numbered_blocks(min(BLOCK_BYTES, _JSON_BLOCK_BYTES)):
                yield partial(self._collected, json_rows(text_lines([block]), self.numbers_as_written, first))
            return
        blocks = self._numbered_blocks(BLOCK_BYTES)
        for first, block in blocks:
            while first <= layout.top and block:
                first, block = first + 1, block[_LINE_END.search(block).end() :]  # type: ignore[union-attr]
            if not _lines_stand_alone(block, layout.dialect):
                yield from self._in_sequence(layout, first, chain([block], (later for _, later in blocks)))
            elif block:
                yield partial(self._parsed, layout, first, block)

    def _in_sequence(self, layout: Layout, first: int, blocks: Iterable[bytes]) -> Iterator[Reading]:
        dialect = file_dialect(layout, text_lines(self._blocks(BLOCK_BYTES)))
        rows = delimited_rows(text_lines(blocks), layout, dialect, self.source.name, first)
        while some := list(islice(rows, _ROWS_IN_PYTHON)):
            yield partial(self._collected, some)

    def _parsed(self, layout: Layout, first: int, block: bytes) -> RawRows:
        if not (cells := _arrow_cells(block, layout)):
            return self._collected(delimited_rows(text_lines([block]), layout, layout.dialect, self.source.name, first))
        lines = cache(block.splitlines)
        size = len(next(iter(cells.values())).codes)
        return RawRows(self.source.name, size, cells, lambda row: (first + row, lines()[row].decode()))

    def _collected(self, found: Iterable[TextRow]) -> RawRows:
        rows, bad_rows, headings = [], [], 0
        for row in found:
            if row.problem:
                text = row.text.encode(errors="surrogateescape").decode(errors="replace")
                bad_rows.append(BadRow(self.source.name, row.number, row.problem, text))
            elif row.cells is None:
                headings += 1
            else:
                rows.append(row)
        columns = cells_by_column([row.cells for row in rows], self.layout)
        cells = {name: distinct_cells(column) for name, column in columns.items()}
        return RawRows(self.source.name, len(rows), cells, lambda k: rows[k][:2], "line", bad_rows, headings)

    def _blocks(self, size: int) -> Iterator[bytes]:
        try:
            with self.storage.open(self.source.path, self.source.codec) as stream:
                yield from whole_lines(iter(partial(stream.read, size), b""), self.source.name)
        except OSError:
            raise unreadable(self.source.name) from None

    def _numbered_blocks(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Each with the number of its first line."""
        first = 1
        for block in filter(None, self._blocks(size)):
            yield first, block
            first += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            first += block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0


def _lines_stand_alone(block: bytes, dialect: Dialect) -> bool:
    """Whether each line is a record, whose quotes are as RFC 4180 has them whatever the rest of the file holds."""
    if not dialect.quotes or b'"' not in block:
        return True
    has_escapes = dialect.quotes != "doubled" and b"\\" in block and (b'\\"' in block or b"\\\\" in block)
    if has_escapes or len(dialect.separator.encode()) > 1:
        return False
    ends = rf"\x{ord(dialect.separator):02x}\r\n"
    bare = rf'[^" {ends}][^{ends}]*'
    cell = rf'"(?:[^"\r\n]|"")*"|(?:{bare})?' + ("" if dialect.separator == " " else rf"| +(?:{bare})?")
    return pc.match_substring_regex(_as_array(block, pa.binary()), rf"\A(?:(?:{cell})[{ends}])*(?:{cell})\z")[0].as_py()


def _arrow_cells(block: bytes, layout: Layout) -> dict[str, Factor] | None:
    """None unless every line is a row of the right width."""
    separator, half = layout.dialect.separator.encode(), limits.LINE_BYTES // 2
    may_be_long = any(block.find(b"\n", start, start + half) < 0 for start in range(0, len(block) - half, half))
    if may_be_long or block.startswith(BOM) or any(heading.encode() in block for heading in layout.headings):
        return None
    if len(separator) > 1:
        if _ARROW_SEPARATOR in block:
            return None
        block, separator = block.replace(separator, _ARROW_SEPARATOR), _ARROW_SEPARATOR
    used, quote = [str(place) for _, place in layout.positions], '"' if layout.dialect.quotes else False
    try:
        _as_array(block, pa.string()).validate(full=True)
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(layout.width))), use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator.decode(), quote_char=quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.dictionary(pa.int32(), pa.string())),
                include_columns=used,
                check_utf8=False,
            ),
        )
    except ValueError:
        return None
    arrays = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    cells = [Factor(array.indices.to_numpy(), array.dictionary) for array in arrays]
    return None if not cells or _may_have_blank_line(cells) else dict(zip(layout.columns, cells, strict=True))


def _may_have_blank_line(columns: Sequence[Factor]) -> bool:
    rows = np.arange(len(columns[0].codes))
    for cells in sorted(columns, key=lambda cells: len(cells.distinct)):
        is_blank = pc.equal(pc.ascii_trim(cells.distinct, ' \t"'), "").cast(pa.int8()).to_numpy()
        if not (is_blank.any() and len(rows := rows[is_blank.take(cells.codes[rows]) == 1])):
            return False
    return True


def _as_array(block: bytes, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(
        kind, 1, [None, pa.py_buffer(np.array([0, len(block)], np.int32)), pa.py_buffer(block)]
    )
