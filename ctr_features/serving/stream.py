"""Standard input to standard output, by the rules that a run reads a file by."""

from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from ctr_features.errors import FeatureError
from ctr_features.logs.heads import HEAD_LINES, head_lines
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.layout import Layout, find_layout
from ctr_features.logs.streams import text_chunks, text_lines
from ctr_features.serving.batches import Columns, RowError, row_by_row
from ctr_features.serving.encoder import Encoder
from ctr_features.serving.factors import Factor
from ctr_features.serving.lines import text_bytes
from ctr_features.serving.raw_rows import RawRows
from ctr_features.serving.text_blocks import TextBlocks

SOURCE = "standard input"
_FEW_ROWS = 100  # which are encoded sooner one by one


def encode_stream(encoder: Encoder, source: BufferedReader, target: BinaryIO, format_name: str | None = None) -> None:
    """Answers whatever has arrived, so that it can serve a pipe line by line."""
    chunks = text_chunks(source, SOURCE)
    layout, head = _find_layout(encoder, chunks)
    reader = TextBlocks(SOURCE, layout, encoder.model.feature_columns)
    observing = _Observing(encoder)
    for reading in reader.readings(chain([head], chunks), lambda block: text_lines([block])):
        raw = reading()
        size, problem = raw.size, None
        for bad in raw.bad_rows[:1]:
            size, problem = sum(raw.blame(row, "").line < bad.line for row in range(size)), bad
        while size:  # the rows before a bad one are still answered
            try:
                cells = _first_rows(raw, size)
                observing.add(raw, cells)
                target.writelines(_lines(encoder, cells, size, format_name))
                break
            except RowError as error:
                size, problem = error.row, raw.blame(error.row, error.cause.removesuffix("."))
        target.flush()
        if problem:
            raise FeatureError(f"{SOURCE}, line {problem.line}: {problem.reason}.")


class _Observing:
    """Makes the rows of a stream its events, by the rule that `job/timelines.py` has for a log."""

    def __init__(self, encoder: Encoder) -> None:
        self._observer, self._span = encoder.observer, encoder.model.span
        self._new_from: int | None = None
        self._added: RawRows | None = None

    def add(self, block: RawRows, cells: dict[str, Factor]) -> None:
        """It comes before the block is encoded, as its later rows may see its earlier ones."""
        if self._span and block is not self._added:
            events = self._observer.read(cells)
            if self._new_from is None:
                self._new_from = self._span.first_new(events[0][0])
            self._observer.add([event for event in events if event[0] >= self._new_from])
            self._added = block


def _first_rows(raw: RawRows, size: int) -> dict[str, Factor]:
    return raw.cells if size == raw.size else {name: each.take(np.arange(size)) for name, each in raw.cells.items()}


def _lines(encoder: Encoder, cells: dict[str, Factor], size: int, format_name: str | None) -> list[Any]:
    if size > _FEW_ROWS:
        return list(map(text_bytes, encoder.line_blocks(Columns(cells, []), format_name, "\n")))
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*map(Factor.expanded, cells.values()), strict=True))
    return row_by_row(lambda row: f"{encoder.line(row, format_name)}\n".encode(), rows)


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
