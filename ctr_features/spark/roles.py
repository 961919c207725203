"""Which rows are training rows. Their click rates must come from other rows, wherever they are encoded."""

import math
from dataclasses import replace
from typing import Any

from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.model.model import Model
from ctr_features.model.times import parse_time
from ctr_features.spark.rows import Plan, Rows

_WITNESSES = 2_000


def is_held_out(rows: Rows, plan: Plan) -> str:
    if plan.split.valid_from:
        return f"{rows.values[plan.input.time or '']} >= {parse_time(plan.split.valid_from, 'iso')}L"
    if plan.split.valid_fraction:
        return f"{sql.uniform(rows.identity, plan.seed, 'valid')} < {sql.double(plan.split.valid_fraction)}"
    return "false"


def training_rows(rows: Rows, plan: Plan) -> Rows:
    """The rows of a training log that are fitted on, each with its part."""
    kept = rows.where(f"NOT ({is_held_out(rows, plan)})") if plan.split.holds_out else rows
    return replace(kept, part=rows.training_part(plan))


def with_training_parts(rows: Rows, plan: Plan) -> Rows:
    """A whole training log, in which held-out rows are new rows."""
    return replace(rows, part=f"IF({is_held_out(rows, plan)}, NULL, {rows.training_part(plan)})")


def downsampled(rows: Rows, plan: Plan) -> Rows:
    if (rate := plan.split.negative_rate) == 1:
        return rows
    return rows.where(f"{rows.label} = 1 OR {sql.uniform(rows.identity, plan.seed, 'negatives')} < {sql.double(rate)}")


def row_hash(rows: Rows, model: Model) -> str:
    """Of what the features see. Without the label, as a copy that lacks it is still the same row."""
    return sql.call("xxhash64", (f"coalesce(CAST({rows.values[c.name]} AS STRING), '')" for c in model.feature_columns))


def signature(rows: Rows, model: Model, held_out: str = "false") -> dict[str, Any]:
    """Recognises a log by its content: `ordered` all of it, and `witnesses`, a sample of its rows, any large part."""
    content = rows.frame.let(row_hash(rows, model), "bigint")
    is_witness = f"pmod({content}, {math.ceil(model.training['rows'] / _WITNESSES)}) = 0 AND NOT ({held_out})"
    data = rows.frame.select(
        [f"IF({is_witness}, {content}, NULL)", f"CAST(hash({content}, {rows.identity}) AS BIGINT)"]
    )
    groups = data.groupBy("_out0").agg(F.count("*"), F.sum("_out1")).orderBy("_out0").collect()
    witnesses = [[content, count] for content, count, _ in groups if content is not None]
    return {"ordered": sum(total for *_, total in groups), "witnesses": witnesses}


def is_training_log(rows: Rows, model: Model, source: str) -> bool:
    """Whether rows are the very log that a model was fitted on. Refuses a log that is partly that one."""
    fitted, found = model.training["signature"], signature(rows, model)
    if found["ordered"] == fitted["ordered"]:
        return True
    known = dict(fitted["witnesses"])
    unique = {content for content, count in known.items() if count == 1}
    # Good and Turing: new rows repeat a training row as often as training rows repeat each other.
    novel_share = len(unique) / max(1, sum(known.values()))
    expected_novel = novel_share * sum(count for _, count in found["witnesses"])
    novel = sum(count for content, count in found["witnesses"] if content not in known)
    unique_found = sum(content in unique for content, _ in found["witnesses"])
    is_part_of_it = novel < expected_novel / 2 - 2 * math.sqrt(expected_novel) + 1 and unique_found
    holds_most_of_it = novel_share > 0.5 and unique_found > 0.9 * len(unique)
    if is_part_of_it or holds_most_of_it:
        raise FeatureError(
            f"{source} holds rows that the model was fitted on, so their click rates would include their own labels. "
            "Give the training log whole and in its order, or add --as-new-rows if no model will be trained on them."
        )
    return False
