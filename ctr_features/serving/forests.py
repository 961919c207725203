"""A forest's `LeafMasks`, applied to a batch."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ctr_features.model.forest import Forest
from ctr_features.serving.factors import Factor

_BLOCK_BYTES = 1 << 18  # of masks at a time, which stay in the processor's cache
_MOST_MERGED_MASKS = 1024


class _Table(NamedTuple):
    """The masks for every combination of some inputs, so that a few flags cost one look-up."""

    positions: list[int]
    masks: np.ndarray  # by combination, word and tree


class BatchForest:
    def __init__(self, forest: Forest) -> None:
        tree_bits, self._inputs, codes = forest.masks
        self._shape = words, trees = tree_bits // 64, len(codes)
        self._tables = [_Table([], np.full((1, words, trees), -1))]
        for position, (_, masks) in sorted(self._inputs.items(), key=lambda each: len(each[1].masks)):
            data = b"".join(mask.to_bytes(8 * words * trees, "little") for mask in masks)
            own = np.frombuffer(data, "<i8").reshape(-1, trees, words).transpose(0, 2, 1).copy()
            last = self._tables[-1]
            if last.positions and len(last.masks) * len(own) > _MOST_MERGED_MASKS:
                self._tables.append(_Table([position], own))
            else:
                self._tables[-1] = _Table(
                    [*last.positions, position], (last.masks[:, None] & own).reshape(-1, words, trees)
                )
        self._codes = np.array([each + [0] * (tree_bits - len(each)) for each in codes], np.uint16)
        self._tree_starts = np.arange(trees) * tree_bits
        self._thresholds = {position: np.append(each.thresholds, np.nan) for position, each in self._inputs.items()}

    def __call__(self, inputs: Sequence[Factor | float | None]) -> np.ndarray:
        """The leaf codes, by tree and then by row. An input that is the same in every row may be a plain value."""
        rows, (words, trees) = next(len(each.codes) for each in inputs if isinstance(each, Factor)), self._shape
        shared, varying = np.full(self._shape, -1), []
        for table in self._tables:
            if isinstance(picks := self._combinations(table, inputs), int):
                shared &= table.masks[picks]
            else:
                varying.append((table.masks, picks))
        codes, step = np.empty((trees, rows), np.uint16), max(16, _BLOCK_BYTES // (8 * words * trees))
        for start in range(0, rows, step):
            block = slice(start, start + step)
            mask = np.repeat(shared[None], min(step, rows - start), axis=0)
            for masks, picks in varying:
                mask &= masks.take(picks[block], axis=0)
            codes[:, block] = self._codes.take(_lowest_bits(mask) + self._tree_starts).T
        return codes

    def _combinations(self, table: _Table, inputs: Sequence[Factor | float | None]) -> Any:
        picks: Any = 0
        for position in table.positions:
            (thresholds, masks), values = self._inputs[position], inputs[position]
            if isinstance(values, Factor):
                # NaN sorts last, and so reaches one more than the greatest threshold: the mask of a missing value.
                reached: Any = self._thresholds[position].searchsorted(values.numbers(), "right").take(values.codes)
            else:
                reached = len(masks) - 1 if values is None else bisect_right(thresholds, values + 0.0)
            picks = picks * len(masks) + reached
        return picks


def _lowest_bits(mask: np.ndarray) -> np.ndarray:
    """For each row and tree, the number of the lowest bit that is set in any of its words."""
    zeros_below = np.bitwise_count((~mask & (mask - 1)).view(np.uint64))
    bits = zeros_below[:, -1].astype(np.uint16)
    for word in reversed(range(mask.shape[1] - 1)):
        own = zeros_below[:, word]
        bits = own + bits * (own == 64)
    return bits
