"""Boosted trees as steps."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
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

    def nested(self, node: int = 0) -> tuple | int:
        if self.left[node] < 0:
            return self.leaves.index(node)
        left, right = self.nested(self.left[node]), self.nested(self.right[node])
        return self.input[node], self.threshold[node], left, right, left if self.missing_left[node] else right


class FlatForest(NamedTuple):
    """The nodes of all trees, for walking many rows at once. A leaf leads to itself."""

    columns: list[int]  # the input, counted on past the last input where a missing value goes right
    thresholds: list[float]
    children: list[int]  # right, then left
    codes: list[int]
    roots: list[int]


@dataclass(frozen=True)
class Forest(Step):
    """Gives each tree's leaf code."""

    trees: list[Tree]
    bias: float
    gains: list[float]  # by input
    type = "leaves"

    def function(self) -> Function:
        roots = [tree.nested() for tree in self.trees]

        def leaves(*values: float | None) -> list:
            # Python compares a large integer exactly, where XGBoost and Spark round it first.
            numbers = [value and float(value) for value in values]
            codes = []
            for node in roots:
                while type(node) is tuple:
                    position, threshold, left, right, missing = node
                    number = numbers[position]
                    node = missing if number is None else left if number < threshold else right
                codes.append(node)
            return codes

        return leaves

    @cached_property
    def flat(self) -> "FlatForest":
        flat = FlatForest([], [], [], [], [])
        for tree in self.trees:
            flat.roots.append(root := len(flat.codes))
            codes = {leaf: code for code, leaf in enumerate(tree.leaves)}
            for node, left in enumerate(tree.left):
                is_split = left >= 0
                flat.columns.append(is_split * (tree.input[node] + len(self.inputs) * (not tree.missing_left[node])))
                flat.thresholds.append(tree.threshold[node])
                flat.children.extend([root + tree.right[node], root + left] if is_split else [root + node] * 2)
                flat.codes.append(codes.get(node, 0))
        return flat

    @cached_property
    def depth(self) -> int:
        return max(len(path) for tree in self.trees for path in tree.paths.values())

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
    type = "number"

    def function(self) -> Function:
        return lambda codes: sum(map(list.__getitem__, self.millionths, codes)) / 1e6


def log_loss(log_odds: float, label: int) -> float:
    margin = -log_odds if label else log_odds
    return max(margin, 0) + math.log1p(math.exp(-abs(margin)))
