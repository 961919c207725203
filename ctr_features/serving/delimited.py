"""Has Arrow parse a block of delimited text, where every line of it is a plain row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ctr_features import limits
from ctr_features.logs.heads import BOM
from ctr_features.logs.layout import Layout
from ctr_features.logs.records import Dialect
from ctr_features.serving.cells import distinct_cells
from ctr_features.serving.factors import Factor

_ARROW_SEPARATOR = b"\x1f"  # stands in for a separator of several bytes, which Arrow does not take
_CACHED_BYTES = 1 << 20  # parsed at a time


def lines_stand_alone(block: bytes, dialect: Dialect) -> bool:
    """Whether each line is a record, whose quotes are as RFC 4180 has them whatever the rest of the file holds."""
    if not dialect.quotes or b'"' not in block:
        return True
    has_escapes = dialect.quotes != "doubled" and b"\\" in block and (b'\\"' in block or b"\\\\" in block)
    if has_escapes or len(dialect.separator.encode()) > 1:
        return False
    ends = rf"\x{ord(dialect.separator):02x}\r\n"
    bare = rf'[^" {ends}][^{ends}]*'
    cell = rf'"(?:[^"\r\n]|"")*"|(?:{bare})?' + ("" if dialect.separator == " " else rf"| +(?:{bare})?")
    return block_matches(block, rf"\A(?:(?:{cell})[{ends}])*(?:{cell})\z")


def delimited_cells(block: bytes, layout: Layout) -> dict[str, Factor] | None:
    """None unless every line is a row of the right width."""
    separator = layout.dialect.separator.encode()
    if (
        may_have_long_line(block)
        or block.startswith(BOM)
        or any(heading.encode() in block for heading in layout.headings)
    ):
        return None
    if len(separator) > 1:
        if _ARROW_SEPARATOR in block:
            return None
        block, separator = block.replace(separator, _ARROW_SEPARATOR), _ARROW_SEPARATOR
    used, quote = [str(place) for _, place in layout.positions], '"' if layout.dialect.quotes else False
    try:
        as_array(block, pa.string()).validate(full=True)
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(layout.width))), use_threads=False, block_size=_CACHED_BYTES
            ),
            pyarrow.csv.ParseOptions(delimiter=separator.decode(), quote_char=quote, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.string()),
                include_columns=used,
                check_utf8=False,
            ),
        )
    except ValueError:
        return None
    cells = list(map(distinct_cells, table.columns))
    return None if not cells or _may_have_blank_line(cells) else dict(zip(layout.columns, cells, strict=True))


def _may_have_blank_line(columns: Sequence[Factor]) -> bool:
    rows = np.arange(len(columns[0].codes))
    for cells in sorted(columns, key=lambda cells: len(cells.distinct)):
        is_blank = pc.equal(pc.ascii_trim(cells.distinct, ' \t"'), "").cast(pa.int8()).to_numpy()
        if not (is_blank.any() and len(rows := rows[is_blank.take(cells.codes[rows]) == 1])):
            return False
    return True


def may_have_long_line(block: bytes) -> bool:
    half = limits.LINE_BYTES // 2
    return any(block.find(b"\n", start, start + half) < 0 for start in range(0, len(block) - half, half))


def block_matches(block: bytes, pattern: str) -> bool:
    """Searches with Arrow's regular expressions, which take linear time and let other threads run."""
    return pc.match_substring_regex(as_array(block, pa.binary()), pattern)[0].as_py()


def as_array(block: bytes, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(
        kind, 1, [None, pa.py_buffer(np.array([0, len(block)], np.int32)), pa.py_buffer(block)]
    )
