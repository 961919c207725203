"""Fills in a text format's parts, for one row or for a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.errors import FeatureError
from ctr_features.formats.base import FieldTokens, Label, LinePart, SortedTokens, TextFormat, TokenFormat
from ctr_features.model.fields import vector
from ctr_features.model.steps import Function
from ctr_features.serving.batches import RowError
from ctr_features.serving.factors import Factor
from ctr_features.serving.fields import FieldEncoder
from ctr_features.serving.pairs import Pairs, side_by_side, sorted_rows, transposed, with_filler

_BLOCK_TOKENS = 1 << 18  # so that a block's text stays in the processor's cache
RowValues = Mapping[str, Any]


class RowLine:
    def __init__(self, output: TextFormat, fields: Sequence[FieldEncoder]) -> None:
        self._output, self._most_bytes, self._fields = output, output.most_bytes, fields
        self._parts = list(map(self._part, output.parts()))

    def __call__(self, values: RowValues, label: int | None) -> str:
        line = "".join([part(values, label) for part in self._parts])
        if self._most_bytes and len(line) > self._most_bytes:
            raise FeatureError(f"{self._output.too_long}.")
        return line

    def _part(self, part: LinePart) -> Callable[[RowValues, int | None], str]:
        match part:
            case Label():
                return lambda _, label: part.unknown if label is None else part[label]
            case FieldTokens(position, form, filler):
                tokens = of_inputs(self._fields[position], form.tokens)
                if not filler:
                    return lambda values, _: tokens(values)
                has_values = [of_inputs(field, lambda pairs: any(v for _, v in pairs)) for field in self._fields]
                return lambda values, _: tokens(values) if any(f(values) for f in has_values) else form.token(*filler)
            case SortedTokens(positions, form, starts_bare):
                fields = [of_inputs(self._fields[position], tuple) for position in positions]
                order: Function = vector if form.has_value else sorted
                start = len(form.prefix) if starts_bare else 0
                return lambda values, _: form.tokens(order([pair for f in fields for pair in f(values)]))[start:]
        return lambda *_: part


def of_inputs(field: FieldEncoder, finish: Function) -> Callable[[RowValues], Any]:
    function, (first, *others) = field.remembering(finish), field.field.inputs
    if others:
        return lambda values: function(values[first], *map(values.__getitem__, others))
    return lambda values: function(values[first])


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
        texts = pc.take(table, transposed(picks).ravel(), boundscheck=False)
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
            return Factor(
                labels.codes,
                pa.array([part.unknown if each is None else part[each] for each in labels.distinct], pa.string()),
            )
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
