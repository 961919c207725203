"""The range, moments and quantiles of numbers."""

import math
from collections.abc import Sequence

from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.features.base import Summarise, Summary
from ctr_features.spark.steps import Values

_QUANTILE_ROWS = 200_000


def summarise(values: Values, requests: Sequence[Summarise], rows: int, seed: int) -> list[Summary]:
    frame = values.rows.frame
    is_sampled = f"{sql.uniform(values.rows.identity, seed, 'quantiles')} < {sql.double(_QUANTILE_ROWS / rows)}"
    data = frame.select([is_sampled, *(f"CAST({values[request.input]} AS DOUBLE)" for request in requests)])
    figures = [F.expr(_figures(name, request)) for name, request in zip(data.columns[1:], requests, strict=True)]
    [found] = data.agg(*figures).collect()
    return [
        Summary(low or 0.0, high or 0.0, _steady(mean), _steady(deviation), [q for q in quantiles if q is not None])
        for low, high, mean, deviation, quantiles in found
    ]


def _figures(name: str, request: Summarise) -> str:
    if not request.buckets:
        return f"struct(min({name}), max({name}), avg({name}), stddev_pop({name}), array())"
    # Exact on a seeded sample. Spark's approximate quantiles would change with the partitioning.
    shares = sql.call("array", (sql.double(k / request.buckets) for k in range(1, request.buckets)))
    ordered = f"array(sort_array(collect_list(IF(_out0, {name}, NULL))))"
    picked = f"transform({ordered}, all -> transform({shares}, q -> get(all, CAST(q * size(all) AS INT))))[0]"
    return f"struct(min({name}), 0D, 0D, 0D, {picked})"


def _steady(number: float | None) -> float:
    """Without its last digits, which depend on the order of summing."""
    return float(f"{number:.12g}") if number is not None and math.isfinite(number) else 0.0
