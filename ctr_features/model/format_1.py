"""Opens a model of format version 1, so that it encodes new rows as it always did.

Its counts and click rates were totals over the whole training log. Here those totals become one part, which no
row belongs to, and so every row sees them. Each engine reshapes the tables to match as it opens them.
"""

from typing import Any

WHOLE_LOG = 1  # the part. There is a single fold, so every row's part is 0.


def upgraded(body: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a format-1 model, as today's format has it."""
    training = {key: value for key, value in body["training"].items() if key != "signature"}
    return body | {
        "columns": [column | {"numbers_as_written": True} for column in body["columns"]],
        "steps": [new for step in body["steps"] for new in _upgraded_step(step, training)],
        "training": training,
        "fitted_format": 1,
    }


def _upgraded_step(step: dict[str, Any], training: dict[str, Any]) -> list[dict[str, Any]]:
    if step["kind"] not in ("Count", "ClickRate"):
        return [step]
    digest = {"kind": "Digest", "name": f"{step['name']} digest", "inputs": step["inputs"], "seed": 0}
    fold: dict[str, Any] = {"kind": "Modulo", "name": f"{step['name']} fold", "inputs": [digest["name"]]}
    fold |= {"divisor": 1, "can_be_missing": False}
    new = {key: value for key, value in step.items() if key not in ("prior", "part_priors")}
    new |= {"inputs": [*step["inputs"], fold["name"]], "folds": 1, "min_frequency": 1}
    if step["kind"] == "ClickRate":
        new["totals"] = [[WHOLE_LOG], [training["rows"]], [training["clicks"]]]
    return [digest, fold, new]
