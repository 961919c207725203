"""The XGBoost settings that a recipe may change. They are checked here, before any work."""

import re
import warnings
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


def _failure(settings: dict[str, Any], width: int) -> str | None:
    """Why a tiny tree cannot be trained with them."""
    from xgboost import XGBRegressor

    learner = XGBRegressor(**{"verbosity": 0, "min_child_weight": 0} | settings, objective="binary:logistic")
    try:
        with warnings.catch_warnings(action="ignore"):
            learner.set_params(n_estimators=1).fit([[0] * width, [1] * width], [0, 1])
    except (ValueError, TypeError) as error:
        return re.sub(r"^\[.*?\] \S+: ", "", str(error).splitlines()[0]).rstrip(".:")
    return None
