"""A file whose lines cannot be read one by one, as where a quoted cell holds a line break, is converted once.

The copy has a JSON array in the place of each record's first line, so that lines keep their numbers. The array has the
record's text, its problem (null for a row, and empty for a heading), and its cells.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ctr_features.job.files import Source
from ctr_features.logs.layout import Layout
from ctr_features.logs.streams import text_lines, whole_lines
from ctr_features.logs.text_rows import delimited_rows, file_dialect
from ctr_features.model.schema import Spec
from ctr_features.spark.read.scans import HEADING, Cells
from ctr_features.spark.read.text_scans import TextScan
from ctr_features.spark.sql.cells import BAD, Cell, Check
from ctr_features.spark.storage import HadoopStorage

_ROWS_IN_BLOCK = 10_000


def convert(storage: HadoopStorage, source: Source, layout: Layout, target: str) -> Source:
    def lines() -> Iterator[str]:
        return text_lines(whole_lines(storage.blocks(source.path, source.codec), source.name))

    def blocks() -> Iterator[bytes]:
        block, last = [], 1
        for number, text, cells, problem in delimited_rows(lines(), layout, file_dialect(layout, lines()), source.name):
            record = [text, None, *cells] if cells is not None else [text, problem or ""]
            block.append("\n" * (number - last) + json.dumps(record, ensure_ascii=False))
            last = number
            if len(block) == _ROWS_IN_BLOCK:
                yield "".join(block).encode(errors="replace")
                block.clear()
        yield "".join([*block, "\n"]).encode(errors="replace")

    copy = storage.write_blocks(target, blocks())
    return source._replace(is_converted=True, codec=None, path=copy.path, size=copy.size)


@dataclass(frozen=True)
class ConvertedScan(TextScan):
    layout: Layout

    def is_passed_over(self, text: str, line: str) -> str:
        return f"{text} = ''"

    def cells(self, spec: Spec, all_usual: bool) -> Cells:
        frame, text, line, cells = self.lines()
        record = frame.let(f"from_json({text}, 'array<string>')", "array<string>")
        cells |= {name: Cell(f"get({record}, {place})") for place, name in enumerate(self.layout.columns, 2)}
        problem = frame.let(f"get({record}, 1)", "string")
        check = Check(f"{problem} IS NOT NULL", problem, f"IF({problem} = '', '{HEADING}', '{BAD}')")
        return Cells(frame, cells, [check], f"get({record}, 0)", line)
