"""Fills in a text format's parts, for one row or for a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.errors import FeatureError
from ctr_features.formats.base import FieldTokens, Label, LinePart, SortedTokens, TextFormat, TokenFormat
from ctr_features.model.fields import Pair, vector
from ctr_features.serving.batches import RowError
from ctr_features.serving.factors import Factor
from ctr_features.serving.fields import FieldEncoder, field_calls
from ctr_features.serving.pairs import Pairs, side_by_side, sorted_rows, transpose, with_filler
from ctr_features.serving.programs import Program

_BLOCK_TOKENS = 1 << 18  # so that a block's text stays in the processor's cache


class RowLine:
    """The program gives the finished text of each part that is one field's alone. The others need all the pairs."""

    def __init__(self, output: TextFormat, fields: Sequence[FieldEncoder], program: Program) -> None:
        self._output, self._most_bytes, self._program = output, output.most_bytes, program
        parts = output.parts()
        self._late_parts = [(place, part) for place, part in enumerate(parts) if not _is_plain_field(part)]
        plain = [(fields[p.position], p.form.tokens) for p in parts if isinstance(p, FieldTokens) and not p.filler]
        needs_pairs = any(isinstance(part, FieldTokens | SortedTokens) for _, part in self._late_parts)
        self._plain_count = len(plain)
        self._calls = field_calls(program, plain + [(field, tuple) for field in fields if needs_pairs])

    def __call__(self, row: Mapping[str, Any], read_label: Callable[[], int | None]) -> str:
        found = self._program(row, self._calls)
        texts, pairs, label = found[: self._plain_count], found[self._plain_count :], read_label()
        for place, part in self._late_parts:
            texts.insert(place, _text(part, pairs, label))
        line = "".join(texts)
        if self._most_bytes and len(line) > self._most_bytes:
            raise FeatureError(f"{self._output.too_long}.")
        return line


def _is_plain_field(part: LinePart) -> bool:
    return isinstance(part, FieldTokens) and not part.filler


def _text(part: LinePart, fields: Sequence[Sequence[Pair]], label: int | None) -> str:
    match part:
        case Label():
            return part.unknown if label is None else part[label]
        case FieldTokens(position, form, filler):
            are_zero = not any(value for pairs in fields for _, value in pairs)
            return form.tokens([filler] if filler and are_zero else fields[position])
        case SortedTokens(positions, form, starts_bare):
            pairs = [pair for position in positions for pair in fields[position]]
            text = form.tokens(vector(pairs) if form.has_value else sorted(pairs))
            return text.removeprefix(form.prefix) if starts_bare else text
    return part


def batch_lines(output: TextFormat, fields: Sequence[Pairs], labels: Factor, ending: str = "") -> Iterator[pa.Array]:
    """The lines, a block at a time. `labels` are 0, 1 or None.

    The texts of all parts go into one table. Picking from it row by row then lays each line's texts end to end.
    """
    parts = [_texts(part, fields, labels) for part in [*output.parts(), *filter(None, [ending])]]
    table = pa.concat_arrays([part.distinct for part in parts])
    starts = np.cumsum([0, *(len(part.distinct) for part in parts)]).tolist()
    rows, step = len(labels.codes), max(1, _BLOCK_TOKENS // len(parts))
    for first in range(0, rows, step):
        picks = np.empty((len(parts), min(step, rows - first)), np.int32)
        for column, part, start in zip(picks, parts, starts, strict=False):
            np.add(part.codes[first : first + step], np.int32(start), out=column, casting="unsafe")
        texts = pc.take(table, transpose(picks, np.empty(picks.shape[::-1], np.int32)).ravel(), boundscheck=False)
        ends = _offsets(texts)[:: len(parts)].copy()
        if output.most_bytes and (too_long := np.diff(ends) > output.most_bytes + len(ending)).any():
            raise RowError(first + int(too_long.argmax()), f"{output.too_long}.")
        yield _cut_at(texts, ends)


def text_bytes(texts: pa.Array) -> pa.Buffer:
    """All of them, end to end."""
    offsets = _offsets(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]]


def _texts(part: LinePart, fields: Sequence[Pairs], labels: Factor) -> Factor:
    match part:
        case Label():
            return Factor(labels.codes, pa.array([_text(part, [], each) for each in labels.distinct], pa.string()))
        case FieldTokens(position, form, filler):
            pairs = with_filler(fields, filler) if filler else fields[position]
            tokens = _tokens(form, pairs.indices, pairs.values)
            return Factor(
                pairs.codes, tokens if pairs.starts is None else _cut_at(tokens, _offsets(tokens)[pairs.starts])
            )
        case SortedTokens(positions, form, starts_bare):
            rows = sorted_rows(side_by_side([fields[position] for position in positions], repeat(0)), form.has_value)
            tokens = _tokens(form, rows.indices, rows.values)
            texts = _cut_at(tokens, _offsets(tokens)[rows.offsets])
            return Factor.of_rows(pc.binary_replace_slice(texts, 0, len(form.prefix), "") if starts_bare else texts)
    return Factor(np.zeros(len(labels.codes), np.uint8), pa.array([part]))


def _tokens(form: TokenFormat, indices: np.ndarray, values: np.ndarray | None) -> pa.Array:
    """`form.token` of each pair."""
    texts = pa.array(indices + np.int64(form.shift)).cast(pa.string())
    if form.has_value and values is not None:
        distinct = Factor.of_integers(values)
        decimals = pa.array(distinct.distinct).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 6))
        printed = pc.replace_substring(decimals.cast(pa.string()), ".000000", "")
        texts = pc.binary_join_element_wise(texts, printed.take(distinct.codes), ":")
    return pc.binary_join_element_wise(form.prefix, ":1" if form.has_value and values is None else "", texts)


def _offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def _cut_at(texts: pa.Array, offsets: np.ndarray) -> pa.Array:
    """The same bytes as fewer, longer texts."""
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), texts.buffers()[2]])
