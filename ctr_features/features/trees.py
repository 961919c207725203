"""The leaves of boosted trees, as one field a tree."""

import dataclasses
import math
import struct
from dataclasses import dataclass
from typing import Any, Literal

from ctr_features import limits
from ctr_features.features import xgboost_settings
from ctr_features.features.base import (
    KEYS,
    NUMERIC,
    Boost,
    Feature,
    FindCommon,
    Fit,
    FitContext,
    FittedFeature,
    bounded,
)
from ctr_features.features.rates import log_edges
from ctr_features.model.fields import millionths
from ctr_features.model.forest import Forest, Leaf, Score, Tree
from ctr_features.model.steps import Bins, Flag

LARGEST_INPUT = 3e38  # XGBoost holds inputs in 32 bits, and refuses infinities


@dataclass(frozen=True, kw_only=True)
class Trees(Feature):
    """The `[trees]` table. With no `columns`, the trees see what every other feature sees."""

    columns: list[str] = dataclasses.field(default_factory=list)
    count: int = bounded(30, 0, limits.TREES)
    depth: int = bounded(7, 1, limits.TREE_DEPTH)
    max_rows: int | Literal["all"] = bounded(2_000_000, 100)
    workers: int | None = bounded(None, 1)
    missing: float | None = None
    flag_share: float = bounded(0.09, 0.01, 1)
    flags: dict[str, list[str]] | None = None
    leaves: bool = True
    score_bin_width: float | None = bounded(None, 0.01, 4)
    xgboost: dict[str, Any] = dataclasses.field(default_factory=dict)
    accepts = KEYS | NUMERIC | {"list", "bag"}
    fewest_columns = 2

    def problem(self) -> str | None:
        if self.count << self.depth > limits.TREE_LEAVES:
            return f"count x 2^depth must be {limits.TREE_LEAVES:,} at most"
        return None

    def fit(self, context: FitContext) -> Fit:
        seen = list(dict.fromkeys(context.fitted[name].tree_input for name in self.columns))
        if self.flags is None:
            categories = [name for role, name in seen if role == "category"]
            common = yield [FindCommon(name, self.flag_share) for name in categories]
            flagged = list(zip(categories, common, strict=True))
        else:
            flagged = [(context.fitted[name].tree_input[1], values) for name, values in self.flags.items()]
        inputs = [name for role, name in seen if role == "number"]
        inputs += [context.add(Flag, [name], value) for name, values in flagged for value in values]

        max_rows = None if self.max_rows == "all" else self.max_rows
        settings = {"max_depth": self.depth, **xgboost_settings.canonical(self.xgboost)}
        [booster] = yield [Boost(inputs, self.missing, max_rows, self.workers, self.count, settings)]
        trees, bias, gains = read_booster(booster, self.missing, len(inputs))
        forest = context.add(Forest, inputs, trees, bias, gains)

        codes = {}
        if self.leaves:
            codes = {f"tree{k + 1}": context.add(Leaf, [forest], k, tree.leaves) for k, tree in enumerate(trees)}
        if self.score_bin_width:
            weights = [[millionths(tree.weight[leaf]) for leaf in tree.leaves] for tree in trees]
            score = context.add(Score, [forest], weights)
            codes["tree_score"] = context.add(Bins, [score], log_edges(self.score_bin_width), False)
        return [FittedFeature(code, "code", ("category", code), field_name=name) for name, code in codes.items()]


def read_booster(booster: dict[str, Any], missing: float | None, width: int) -> tuple[list[Tree], float, list[float]]:
    """XGBoost's JSON as trees, the starting log-odds, and each input's total gain."""
    learner = booster["learner"]
    trees, gains = [], [0.0] * width
    for raw in learner["gradient_booster"]["model"]["trees"]:
        splits = [left >= 0 for left in raw["left_children"]]
        numbers = list(zip(splits, raw["split_conditions"], strict=True))  # a leaf's number is its weight
        thresholds = [_exact_threshold(number) if is_split else 0.0 for is_split, number in numbers]
        weights = [0.0 if is_split else number for is_split, number in numbers]
        lefts = map(bool, raw["default_left"]) if missing is None else (missing < bound for bound in thresholds)
        tree = Tree(raw["left_children"], raw["right_children"], raw["split_indices"], thresholds, [*lefts], weights)
        for node in {node for path in tree.paths.values() for node, _ in path}:
            gains[tree.input[node]] += raw["loss_changes"][node]
        trees.append(tree)
    base_rate = float(learner["learner_model_param"]["base_score"].strip("[]"))
    return trees, math.log(base_rate / (1 - base_rate)), [round(gain, 3) for gain in gains]


def _exact_threshold(condition: float) -> float:
    """The least double that XGBoost sends right. It is below the condition, as inputs are rounded to 32 bits."""
    bound = _float32(condition)
    if bound > _float32(LARGEST_INPUT) or bound <= _float32(-LARGEST_INPUT):
        return math.copysign(1.7976931348623157e308, bound)  # inputs are clamped, so none is on the other side
    (bits,) = struct.unpack("<I", struct.pack("<f", bound or -0.0))
    (below,) = struct.unpack("<f", struct.pack("<I", bits - 1 if bound > 0 else bits + 1))
    middle = (below + bound) / 2
    return middle if _float32(middle) == bound else math.nextafter(middle, math.inf)


def _float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]
