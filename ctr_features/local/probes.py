"""What the report learns of the sampled rows, as `report/sample.py` reads it."""

from itertools import repeat
from typing import Any

import numpy as np

from ctr_features.model.fields import Field, xxh64
from ctr_features.model.lookups import RARE, Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import as_text
from ctr_features.report.sample import RARE_MARK
from ctr_features.serving.factors import Factor
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.steps import BatchValues


def probe(model: Model, values: BatchValues, labels: Factor, rows: np.ndarray) -> list[str]:
    columns = [labels.at(rows), *(_cells(model, field, values, rows) for field in model.fields)]
    if forest := model.forest:
        columns += values[forest.name].distinct[rows].T.tolist()
    return list(map(",".join, zip(*(map(as_text, column) for column in columns), strict=True)))


def _cells(model: Model, field: Field, values: BatchValues, rows: np.ndarray) -> list[Any]:
    step, own = model.coded_step(field), values[field.inputs[0]].at(rows)
    if field.is_bag:
        return [len(items) or None for items in own]
    if field.form != "key" and not isinstance(step, Dictionary):
        return own
    names = step.inputs if isinstance(step, Dictionary) else field.inputs
    keys = text_digests([Factor.of_rows(values[name].at(rows)) for name in names]).expanded()
    no_key = xxh64([b""] * len(names))
    marks = [RARE_MARK if code == RARE else "" for code in own] if step else repeat("")
    return [None if key == no_key else f"{mark}{key}" for key, mark in zip(keys, marks, strict=False)]
