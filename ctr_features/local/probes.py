"""What the report learns of the sampled rows, as `report/sample.py` reads it."""

from itertools import repeat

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
    columns = [_texts(labels.take(rows)), *(_cells(model, field, values, rows) for field in model.fields)]
    if forest := model.forest:
        columns += [_texts(Factor.of_integers(leaves)) for leaves in values[forest.name].distinct[rows].T]
    return list(map(",".join, zip(*columns, strict=True)))


def _texts(values: Factor) -> list[str]:
    return values.map(as_text).expanded()


def _cells(model: Model, field: Field, values: BatchValues, rows: np.ndarray) -> list[str]:
    step, own = model.coded_step(field), values[field.inputs[0]]
    if field.is_bag:
        return [as_text(len(items) or None) for items in own.at(rows)]
    if field.form != "key" and not isinstance(step, Dictionary):
        return _texts(own.take(rows))
    names = step.inputs if isinstance(step, Dictionary) else field.inputs
    keys = text_digests([Factor.of_rows(values[name].at(rows)) for name in names]).expanded()
    no_key = xxh64([b""] * len(names))
    marks = [RARE_MARK if code == RARE else "" for code in own.at(rows)] if step else repeat("")
    return ["" if key == no_key else f"{mark}{key}" for key, mark in zip(keys, marks, strict=False)]
