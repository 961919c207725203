"""Boosted trees as steps."""

import math
import struct
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import itemgetter, or_
from typing import NamedTuple

from ctr_features.model.steps import Coded, Function, Step


@dataclass(frozen=True)
class Tree:
    """Arrays by XGBoost's node id. A row goes left when `float(value) < threshold`, in 64 bits."""

    left: list[int]  # -1 at a leaf
    right: list[int]
    input: list[int]
    threshold: list[float]
    missing_left: list[bool]
    weight: list[float]

    @cached_property
    def paths(self) -> dict[int, list[tuple[int, bool]]]:
        """For each leaf, the nodes above it and whether the way goes left there."""
        paths: dict[int, list[tuple[int, bool]]] = {}
        open_paths: list[tuple[int, list[tuple[int, bool]]]] = [(0, [])]
        while open_paths:
            node, path = open_paths.pop()
            if self.left[node] < 0:
                paths[node] = path
            else:
                open_paths += [(self.left[node], [*path, (node, True)]), (self.right[node], [*path, (node, False)])]
        return paths

    @cached_property
    def leaves(self) -> list[int]:
        """Node ids by code."""
        return sorted(self.paths)

    @cached_property
    def leaves_from_left(self) -> list[int]:
        return sorted(self.paths, key=lambda leaf: [not goes_left for _, goes_left in self.paths[leaf]])

    def left_leaves(self) -> dict[int, int]:
        """For each split, the leaves of its left branch, as bits in the order of `leaves_from_left`."""
        bits: dict[int, int] = defaultdict(int)
        for place, leaf in enumerate(self.leaves_from_left):
            for node, goes_left in self.paths[leaf]:
                bits[node] |= goes_left << place
        return bits


class InputMasks(NamedTuple):
    """A value that reaches k of the `thresholds` has `masks[k]`, and a missing value has the last mask."""

    thresholds: list[float]
    masks: list[int]


class LeafMasks(NamedTuple):
    """The trees as bit masks, as in QuickScorer (Lucchese et al., 2015).

    Each tree has `tree_bits` bits, one for each leaf from the left. A split that sends a value right clears the leaves
    of its left branch. Once the masks of all a row's inputs are ANDed, each tree's lowest bit is the row's leaf.
    """

    tree_bits: int
    inputs: dict[int, InputMasks]  # by position, for those that any tree splits on
    codes: list[list[int]]  # by tree, and then by bit


@dataclass(frozen=True)
class Forest(Step):
    """Gives each tree's leaf code."""

    trees: list[Tree]
    bias: float
    gains: list[float]  # by input

    def function(self) -> Function:
        tree_bits, inputs, codes = self.masks
        every_leaf = (1 << tree_bits * len(codes)) - 1
        first_bits = every_leaf // ((1 << tree_bits) - 1)
        size, by_tree = tree_bits // 8 * len(codes), struct.Struct(f"{tree_bits // 8}s" * len(codes)).unpack
        tests = [(position, *each) for position, each in inputs.items()]
        codes_by_length = [[0, *each] for each in reversed(codes)]  # the last tree has the first bytes

        def leaves(*values: float | None) -> list[int]:
            mask = every_leaf
            for position, thresholds, masks in tests:
                value = values[position]
                # As a float, since Python compares a large integer exactly, where XGBoost and Spark round it first.
                mask &= masks[-1 if value is None else bisect_right(thresholds, value + 0.0)]
            lowest_bits = (mask & ~(mask - first_bits)).to_bytes(size)
            lengths = map(int.bit_length, map(int.from_bytes, by_tree(lowest_bits)))
            return list(map(list.__getitem__, codes_by_length, lengths))[::-1]

        return leaves

    @cached_property
    def masks(self) -> LeafMasks:
        tree_bits = 64 * math.ceil(max(len(tree.leaves) for tree in self.trees) / 64)
        # By input, the leaves that each threshold clears. None stands for a missing value.
        cleared: dict[int, dict[float | None, int]] = defaultdict(lambda: defaultdict(int))
        for number, tree in enumerate(self.trees):
            for node, leaves in tree.left_leaves().items():
                for threshold in [tree.threshold[node], *([] if tree.missing_left[node] else [None])]:
                    cleared[tree.input[node]][threshold] |= leaves << number * tree_bits
        every_leaf, inputs = (1 << tree_bits * len(self.trees)) - 1, {}
        for position, leaves_by_threshold in sorted(cleared.items()):
            thresholds = sorted(each for each in leaves_by_threshold if each is not None)
            so_far = accumulate(map(leaves_by_threshold.__getitem__, thresholds), or_, initial=0)
            inputs[position] = InputMasks(
                thresholds, [every_leaf ^ each for each in (*so_far, leaves_by_threshold[None])]
            )
        codes = [[bisect_right(tree.leaves, leaf) - 1 for leaf in tree.leaves_from_left] for tree in self.trees]
        return LeafMasks(tree_bits, inputs, codes)

    @property
    def leaf_weights(self) -> list[list[float]]:
        return [[tree.weight[leaf] for leaf in tree.leaves] for tree in self.trees]


@dataclass(frozen=True)
class Leaf(Coded):
    tree: int
    nodes: list[int]

    @property
    def size(self) -> int:
        return len(self.nodes)

    def function(self) -> Function:
        return itemgetter(self.tree)

    def key(self, field: str, code: int) -> str:
        return f"{self.tree + 1}:{self.nodes[code]}"

    def meaning(self, code: int) -> str:
        return f"leaf {self.nodes[code]}"


@dataclass(frozen=True)
class Score(Step):
    """The trees' log-odds above the base rate, summed in whole millionths so that no order of addition matters."""

    millionths: list[list[int]]

    def function(self) -> Function:
        return lambda codes: sum(map(list.__getitem__, self.millionths, codes)) / 1e6


def log_loss(log_odds: float, label: int) -> float:
    margin = -log_odds if label else log_odds
    return max(margin, 0) + math.log1p(math.exp(-abs(margin)))
