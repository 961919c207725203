"""Types and checks the cells of some rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ctr_features.errors import FeatureError
from ctr_features.local.chunks import Chunk
from ctr_features.local.spill import Spill
from ctr_features.logs.text_rows import BadRow
from ctr_features.model.schema import Spec
from ctr_features.model.values import UNLABELLED_COMPLAINT, label_reader
from ctr_features.serving.cells import ColumnReader, read_each
from ctr_features.serving.events import UNLABELLED
from ctr_features.serving.factors import Factor
from ctr_features.serving.raw_rows import RawRows


class Checked(NamedTuple):
    chunk: Chunk
    bad_rows: list[BadRow]
    headings: int
    labels: set[int]


class Checker:
    def __init__(self, spec: Spec, needs_label: bool, spill: Spill) -> None:
        self._label, self._needs_label, self._spill = spec.input.label, needs_label, spill
        self._readers = {column.name: ColumnReader(column, spec.input) for column in spec.columns}
        self._read_label = label_reader(spec.input)

    def __call__(self, raw: RawRows) -> Checked:
        no_labels = Factor.constant(None, raw.size)
        labels = read_each(raw.cells.get(self._label, no_labels), self._signed_label)
        columns = {name: read(raw.cells[name]) for name, read in self._readers.items()}
        reasons: dict[int, str] = {}  # by row, its first problem
        for values, problems in (labels, *columns.values()):
            for row in np.flatnonzero(np.isin(values.codes, list(problems))).tolist() if problems else ():
                reasons.setdefault(row, problems[values.codes[row]].removesuffix("."))
        bad_rows = [*raw.bad_rows, *(raw.blame(row, reason) for row, reason in reasons.items())]

        good = np.delete(np.arange(raw.size), list(reasons)) if reasons else None
        signs, *typed = (
            each.values if good is None else each.values.take(good) for each in (labels, *columns.values())
        )
        by_code = np.array([UNLABELLED if sign is None else max(sign, 0) for sign in signs.distinct], np.uint8)
        chunk = Chunk(self._spill, by_code.take(signs.codes))
        for name, values in zip(columns, typed, strict=True):
            chunk.keep(name, values)
        return Checked(chunk, sorted(bad_rows), raw.headings, set(signs.distinct) - {None})

    def _signed_label(self, cell: Any) -> int | None:
        if (label := self._read_label(cell)) is None and self._needs_label:
            raise FeatureError(f"column {self._label!r}: {UNLABELLED_COMPLAINT}.")
        return label


def numbered(chunks: Iterable[Chunk]) -> list[Chunk]:
    """Those that have rows, each told how many come before it."""
    kept, before = [], 0
    for chunk in chunks:
        chunk.first_identity, before = before, before + chunk.size
        kept += [chunk] if chunk.size else []
    return kept
