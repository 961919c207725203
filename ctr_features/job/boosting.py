"""What every engine's trees have in common: the size of their sample, and their settings."""

import math
from typing import Any


def sample_share(max_rows: int | None, rows: int) -> float:
    """The share of the rows to draw. It aims five standard deviations under the limit, so as not to pass it."""
    return 1.0 if max_rows is None or rows <= max_rows else (max_rows - 5 * math.sqrt(max_rows)) / rows


def default_settings(rows: float, click_rate: float) -> dict[str, Any]:
    # min_child_weight is a sum of p(1 - p). Small leaves overfit, so it is a share of the whole, which
    # shrinks slowly as the whole grows: 4% up to some 150,000 rows at a rate of 25%, and 1% at two million.
    weight = rows * click_rate * (1 - click_rate)
    return {
        "min_child_weight": round(min(0.04 * weight, 7 * math.sqrt(weight)), 3),
        "max_delta_step": 2,  # at a low click rate the first steps would overshoot
        "base_score": click_rate,
        "tree_method": "hist",
        "verbosity": 0,
    }
