"""A recipe's `[split]`: which rows of the training log are held out, and which are left out of the output."""

from ctr_features import sql
from ctr_features.model.schema import Plan
from ctr_features.model.times import parse_time
from ctr_features.spark.rows import Rows


def training_rows(rows: Rows, plan: Plan) -> Rows:
    return rows.where(f"NOT ({_is_held_out(rows, plan)})") if plan.split.holds_out else rows


def held_out_rows(rows: Rows, plan: Plan) -> Rows:
    return rows.where(_is_held_out(rows, plan))


def downsampled(rows: Rows, plan: Plan) -> Rows:
    if (rate := plan.split.negative_rate) == 1:
        return rows
    return rows.where(f"{rows.label} = 1 OR {sql.uniform(rows.identity, plan.seed, 'negatives')} < {sql.double(rate)}")


def _is_held_out(rows: Rows, plan: Plan) -> str:
    if plan.split.valid_from:
        return f"{rows.values[plan.input.time or '']} >= {parse_time(plan.split.valid_from, 'iso')}L"
    return f"{sql.uniform(rows.identity, plan.seed, 'valid')} < {sql.double(plan.split.valid_fraction or 0)}"
