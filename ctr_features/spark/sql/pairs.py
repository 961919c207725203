"""Arrays of (index, value) pairs, and tokens, in SQL."""

from ctr_features.formats.base import TokenFormat
from ctr_features.model.fields import ONE
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame

PAIRS = "array<struct<i: int, v: bigint>>"


def summed(frame: Frame, pairs: str) -> str:
    """Pairs sorted by index, with each run of one index summed."""
    pairs = frame.let(f"sort_array({pairs})", PAIRS)
    starts = f"filter(transform({pairs}, (p, j) -> IF(p.i <=> get({pairs}, j - 1).i, -1, j)), j -> j >= 0)"
    starts = frame.let(starts, "array<int>")
    run = f"slice({pairs}, j + 1, coalesce(get({starts}, k + 1), size({pairs})) - j)"
    total = f"aggregate({run}, 0L, (total, p) -> total + p.v)"
    return frame.let(f"transform({starts}, (j, k) -> named_struct('i', {pairs}[j].i, 'v', {total}))", PAIRS)


def token_sql(form: TokenFormat, index: str, value: str | None = None) -> str:
    tail = "''" if not form.has_value else f"':', {_printed(value)}" if value else "':1'"
    return f"concat({sql.literal(form.prefix)}, CAST({index} + {form.shift} AS STRING), {tail})"


def tokens_sql(form: TokenFormat, pairs: str) -> str:
    return f"array_join(transform({pairs}, p -> {token_sql(form, 'p.i', 'p.v')}), '')"


def _printed(value: str) -> str:
    fraction = f"CAST(CAST({value} AS DECIMAL(19, 0)) * 0.000001BD AS STRING)"
    return f"IF({value} % {ONE} = 0, CAST({value} DIV {ONE} AS STRING), {fraction})"
