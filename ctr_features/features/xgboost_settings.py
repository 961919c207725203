"""The XGBoost settings that a recipe may change. They are checked here, before any work."""

import re
import warnings
from functools import partial
from typing import Any

from ctr_features.errors import suggestion

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
}
_SET_ELSEWHERE = {"n_estimators": "count", "max_depth": "depth", "missing": "missing", "num_workers": "workers"}
_CONSTRAINTS = {"monotone_constraints", "interaction_constraints"}
# With each of these, XGBoost grows plain trees of numeric splits, both in one process and on Spark.
_FREE = {
    *_ALIASES.values(),
    *_CONSTRAINTS,
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("min_child_weight", "max_delta_step", "max_bin", "max_leaves", "grow_policy", "base_score", "scale_pos_weight"),
    *("eval_metric", "importance_type", "validate_parameters", "verbosity", "max_cat_threshold", "max_cat_to_onehot"),
}
_CHOICES: dict[str, list[Any]] = {
    "tree_method": ["hist", "approx", "auto"],
    "device": ["cpu"],
    "multi_strategy": ["one_output_per_tree"],
}
_ROWS_FOR_BINS = 200_000
_RANGES = {"base_score": (1e-6, 1 - 1e-6), "learning_rate": (0, 100)}  # XGBoost takes more, and gives infinite weights


def canonical(settings: dict[str, Any]) -> dict[str, Any]:
    return {_ALIASES.get(key, key): value for key, value in settings.items()}


def problem(settings: dict[str, Any], number_inputs: int) -> str | None:
    """What is wrong with the settings, starting with the key to change."""
    for key, value in settings.items():
        if key in _SET_ELSEWHERE:
            return f"{key} is set by trees.{_SET_ELSEWHERE[key]}. Use that"
        if key in _CHOICES and value not in _CHOICES[key]:
            return f"{key} cannot be {value!r}. Choose from: {', '.join(_CHOICES[key])}"
        if key not in (names := sorted({*_FREE, *_CHOICES, *_ALIASES})):
            return f"{key} is not a setting that can be changed. {suggestion(key, names).removesuffix('.')}"
        if cause := _failure(canonical({key: value}), max(1, number_inputs)):
            if key in _CONSTRAINTS:
                cause += f". It goes by position among the trees' {number_inputs} numeric inputs"
            return f"{key} cannot be {value!r}: {cause}"
        if (span := _RANGES.get(_ALIASES.get(key, key))) and not span[0] <= float(value) <= span[1]:
            return f"{key} cannot be {value!r}. It must be from {span[0]:g} to {span[1]:g}"
    return None


def input_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def train_here(inputs: Any, labels: Any, settings: dict[str, Any]) -> Any:
    """XGBoost's booster, trained in this process on a numpy matrix. `settings` are as its estimators take them."""
    import xgboost

    parameters = {key: value for key, value in settings.items() if key not in ("n_estimators", "importance_type")}
    names = input_names(inputs.shape[1])
    if parameters.get("tree_method") == "approx":
        data = xgboost.DMatrix(inputs, labels, feature_names=names)
    else:
        binned = partial(xgboost.QuantileDMatrix, feature_names=names, max_bin=parameters.get("max_bin"))
        # Finding the bins takes as long as training, and a share of the rows finds them as well as all do.
        stride = len(inputs) // _ROWS_FOR_BINS
        data = binned(inputs, labels, ref=binned(inputs[::stride].copy()) if stride > 1 else None)
    return xgboost.train(parameters | {"objective": "binary:logistic"}, data, settings["n_estimators"])


def _failure(settings: dict[str, Any], width: int) -> str | None:
    """Why a tiny tree cannot be trained with them."""
    import numpy as np

    try:
        with warnings.catch_warnings(action="ignore"):
            tiny = {"verbosity": 0, "min_child_weight": 0} | settings | {"n_estimators": 1}
            train_here(np.array([[0] * width, [1] * width], np.float32), [0, 1], tiny)
    except (ValueError, TypeError) as error:
        return re.sub(r"^\[.*?\] \S+: ", "", str(error).splitlines()[0]).rstrip(".:")
    return None
