"""Standard input to standard output, by the rules that Spark reads a file by."""

import bz2
import gzip
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from typing import Any, BinaryIO

from ctr_features import layout, limits
from ctr_features.errors import FeatureError
from ctr_features.layout import Layout
from ctr_features.serving.batches import RowError
from ctr_features.serving.encoder import Encoder

SOURCE = "standard input"
_CHUNK = 4 << 20


def encode_stream(encoder: Encoder, source: BufferedReader, target: BinaryIO, format_name: str | None = None) -> None:
    """Answers whatever has arrived, so that it can serve a pipe line by line."""
    chunks = _chunks(source)
    shape, head = _find_layout(encoder, chunks)
    is_blank = re.compile(layout.blank_pattern(shape.separator)).fullmatch
    number = 0
    for chunk in chain([head], chunks):
        rows, numbers, problem = [], [], None
        for raw in chunk.splitlines():
            number += 1
            try:
                line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
                if not is_blank(line) and line not in shape.headings:
                    rows.append(_row(line, shape))
                    numbers.append(number)
            except ValueError as error:
                problem = number, f"the line {layout.NOT_UTF8}." if isinstance(error, UnicodeError) else str(error)
                break
        while True:  # the rows before a bad one are still answered
            try:
                lines = encoder.lines(rows, format_name)
                break
            except RowError as error:
                rows, problem = rows[: error.row], (numbers[error.row], error.cause)
        target.write("\n".join([*lines, ""]).encode())
        target.flush()
        if problem:
            raise FeatureError(f"{SOURCE}, line {problem[0]}: {problem[1]}")


def _chunks(source: BufferedReader) -> Iterator[bytes]:
    """Whole lines, as they arrive."""
    if (kind := layout.file_kind(source.peek(8))) in ("parquet", "orc"):
        raise FeatureError(f"{SOURCE} is {kind}, which cannot be streamed. Use `ctr-features transform`.")
    stream: Any = source if kind == "text" else gzip.GzipFile(fileobj=source) if kind == "gzip" else bz2.BZ2File(source)
    rest = b""
    try:
        while chunk := stream.read1(_CHUNK):
            rest += chunk
            end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1  # a final \r may be half of \r\n
            if len(rest) - end > limits.LINE_BYTES:
                raise FeatureError(f"{SOURCE} has a line that {layout.TOO_LONG}.")
            if end:
                yield rest[:end]
                rest = rest[end:]
    except (EOFError, OSError, zlib.error):
        raise FeatureError(f"{SOURCE} is truncated or corrupt: it cannot be read to its end.") from None
    yield rest


def _find_layout(encoder: Encoder, chunks: Iterator[bytes]) -> tuple[Layout, bytes]:
    head, problem = b"", FeatureError(f"{SOURCE} is empty: it has no rows.")
    for chunk in chunks:
        head += chunk
        if lines := layout.head_lines(head, True, SOURCE):
            try:
                return layout.find_layout(lines, SOURCE, encoder.model.input, encoder.columns), head
            except FeatureError as error:  # a title may have come alone, ahead of its header
                problem = error
                if len(lines) == layout.HEAD_LINES:
                    break
    raise problem


def _row(line: str, shape: Layout) -> dict[str, Any]:
    if len(line) > limits.LINE_BYTES // 4 and len(line.encode()) > limits.LINE_BYTES:
        raise ValueError(f"the line {layout.TOO_LONG}.")
    if shape.separator:
        cells = layout.split_cells(line, shape.separator)
        if len(cells) != shape.width:
            raise ValueError(
                f"the row has {len(cells)} cells, where {shape.width} are expected. {layout.CELLS_ADVICE}."
            )
        return {name: cells[position] for name, (position,) in shape.paths}
    if (found := layout.json_object(line)) is None:
        raise ValueError(f"the line {layout.NOT_JSON}.")
    return {name: _nested(found, path) for name, path in shape.paths}


def _nested(found: Any, path: layout.Path) -> Any:
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found
