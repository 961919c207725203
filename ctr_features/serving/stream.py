"""Standard input to standard output, by the rules that Spark reads a file by."""

import bz2
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedReader
from itertools import chain
from typing import Any, BinaryIO

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.cells import CELLS_ADVICE, OPEN_QUOTE
from ctr_features.logs.heads import HEAD_LINES, NOT_UTF8, TOO_LONG, file_kind, head_lines
from ctr_features.logs.json_lines import NOT_JSON, JsonLayout, json_cell, json_object
from ctr_features.logs.layout import EMPTY_ROW, REPEATED_HEADING, Layout, find_layout
from ctr_features.serving.batches import RowError
from ctr_features.serving.encoder import Encoder

SOURCE = "standard input"
_CHUNK = 4 << 20

LineReader = Callable[[str], dict[str, Any] | None]  # None for a line that is no row


def encode_stream(encoder: Encoder, source: BufferedReader, target: BinaryIO, format_name: str | None = None) -> None:
    """Answers whatever has arrived, so that it can serve a pipe line by line."""
    chunks = _chunks(source)
    shape, head = _find_layout(encoder, chunks)
    read = _delimited_reader(shape) if isinstance(shape, Layout) else _json_reader(shape, encoder.model.fitted_format)
    number, top = 0, shape.top if isinstance(shape, Layout) else 0
    for chunk in chain([head], chunks):
        rows, numbers, problem = [], [], None
        for raw in chunk.splitlines():
            number += 1
            try:
                line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
                if len(raw) > limits.LINE_BYTES:
                    raise ValueError(f"the line {TOO_LONG}.")
                if number > top and (row := read(line)) is not None:
                    rows.append(row)
                    numbers.append(number)
            except ValueError as error:
                problem = number, f"the line {NOT_UTF8}." if isinstance(error, UnicodeError) else str(error)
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
    if (kind := file_kind(source.peek(8))) in ("parquet", "orc"):
        raise FeatureError(f"{SOURCE} is {kind}, which cannot be streamed. Use `ctr-features transform`.")
    stream: Any = source if kind == "text" else gzip.GzipFile(fileobj=source) if kind == "gzip" else bz2.BZ2File(source)
    rest = b""
    try:
        while chunk := stream.read1(_CHUNK):
            rest += chunk
            end = max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1  # a final \r may be half of \r\n
            if len(rest) - end > limits.LINE_BYTES:
                raise FeatureError(f"{SOURCE} has a line that {TOO_LONG}.")
            if end:
                yield rest[:end]
                rest = rest[end:]
    except (EOFError, OSError, zlib.error):
        raise FeatureError(f"{SOURCE} is truncated or corrupt: it cannot be read to its end.") from None
    yield rest


def _find_layout(encoder: Encoder, chunks: Iterator[bytes]) -> tuple[Layout | JsonLayout, bytes]:
    head, problem = b"", FeatureError(f"{SOURCE} is empty: it has no rows.")
    for chunk in chunks:
        head += chunk
        if lines := head_lines(head, True, SOURCE):
            try:
                return find_layout(lines, SOURCE, encoder.model.input, encoder.model.feature_columns), head
            except FeatureError as error:  # a title may have come alone, ahead of its header
                problem = error
                if len(lines) >= HEAD_LINES:
                    break
    raise problem


def _delimited_reader(shape: Layout) -> LineReader:
    dialect, width = shape.dialect, shape.width
    is_blank = re.compile(dialect.blank_pattern).fullmatch
    is_empty_row = re.compile(dialect.empty_row_pattern(width)).fullmatch

    def read(line: str) -> dict[str, Any] | None:
        if is_blank(line):
            if shape.empty_rows == "skip" or not is_empty_row(line):
                return None
            if shape.empty_rows == "refuse":
                raise ValueError(f"the line {EMPTY_ROW}.")
        if line in shape.headings:
            if line in shape.could_be_rows:
                raise ValueError(f"the line {REPEATED_HEADING}.")
            return None
        if dialect.leaves_quote_open(line):
            raise ValueError(f"the line {OPEN_QUOTE}.")
        if len(cells := dialect.split(line)) != width:
            raise ValueError(f"the row has {len(cells)} cells, where {width} are expected. {CELLS_ADVICE}.")
        return {name: cells[position] for name, position in shape.positions}

    return read


def _json_reader(shape: JsonLayout, fitted_format: int) -> LineReader:
    def read(line: str) -> dict[str, Any] | None:
        if not line.strip(" \t"):
            return None
        if (found := json_object(line, numbers_as_written=fitted_format == 1)) is None:
            raise ValueError(f"the line {NOT_JSON}.")
        return {name: json_cell(found, paths) for name, paths in shape.paths}

    return read
