"""Standard input to standard output, by the rules that a run reads a file by."""

from collections.abc import Iterator
from io import BufferedReader
from typing import BinaryIO

from ctr_features.errors import FeatureError
from ctr_features.logs.heads import HEAD_LINES, head_lines
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.layout import Layout, find_layout
from ctr_features.logs.streams import text_chunks, text_lines
from ctr_features.logs.text_rows import TextRow, cells_by_column, delimited_rows, file_dialect, json_rows
from ctr_features.serving.batches import RowError
from ctr_features.serving.encoder import Encoder

SOURCE = "standard input"


def encode_stream(encoder: Encoder, source: BufferedReader, target: BinaryIO, format_name: str | None = None) -> None:
    """Answers whatever has arrived, so that it can serve a pipe line by line."""
    chunks = text_chunks(source, SOURCE)
    layout, head = _find_layout(encoder, chunks)
    waiting: list[TextRow] = []

    def answer() -> None:
        columns, problem = cells_by_column([row.cells for row in waiting], layout), None
        while True:  # the rows before a bad one are still answered
            try:
                lines = encoder.lines(columns, format_name)
                break
            except RowError as error:
                columns = {name: cells[: error.row] for name, cells in columns.items()}
                problem = f"line {waiting[error.row].number}: {error.cause}"
        waiting.clear()
        target.write("\n".join([*lines, ""]).encode())
        target.flush()
        if problem:
            raise FeatureError(f"{SOURCE}, {problem}")

    def answered_chunks() -> Iterator[bytes]:
        chunk: bytes | None = head
        while chunk is not None:
            yield chunk
            answer()
            chunk = next(chunks, None)

    lines = text_lines(answered_chunks())
    if isinstance(layout, Layout):
        rows = delimited_rows(lines, layout, file_dialect(layout, text_lines([head])), SOURCE)
    else:
        rows = json_rows(lines, numbers_as_written=encoder.model.fitted_format == 1)
    try:
        for row in rows:
            if row.problem:
                raise FeatureError(f"{SOURCE}, line {row.number}: {row.problem}.")
            if row.cells is not None:
                waiting.append(row)
    except FeatureError:
        answer()
        raise
    answer()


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
