"""What the report learns of a sampled row. `report/sample.py` reads it."""

from ctr_features.model.fields import Field
from ctr_features.model.lookups import Dictionary
from ctr_features.report.sample import RARE_MARK
from ctr_features.spark import sql
from ctr_features.spark.sql.fields import Fields
from ctr_features.spark.sql.steps import Values


def probe(fields: Fields) -> str:
    """The label, a cell for each field, and each tree's leaf. It only uses what encoding computes anyway."""
    values, forest = fields.values, fields.model.forest
    cells = [values.rows.label, *(_cell(values, field) for field in fields.model.fields)]
    cells += [values.leaf(forest.name, tree) for tree in range(len(forest.trees))] if forest else []
    return sql.call("concat_ws", ["','", *(f"coalesce(CAST({cell} AS STRING), '')" for cell in cells)])


def _cell(values: Values, field: Field) -> str:
    """Null where the value is missing. Texts are given by their hashes."""
    step = values.steps.get(field.inputs[0])
    if field.is_bag:
        return f"nullif(size({values[field.inputs[0]]}), 0)"
    if field.form == "key":
        key = values.digest(*field.inputs)
        return f"nullif({key}, {sql.call('xxhash64', [sql.literal('')] * len(field.inputs))})"
    if isinstance(step, Dictionary):
        is_rare = values.rows.frame.let(f"{values.entries[step.name]} IS NULL", "boolean")
        key, mark = values.digest(step.inputs[0]), f"IF({is_rare}, '{RARE_MARK}', '')"
        return f"IF({key} = xxhash64(''), NULL, concat({mark}, CAST({key} AS STRING)))"
    return values[field.inputs[0]]
