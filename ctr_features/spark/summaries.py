"""The range, moments and quantiles of numbers."""

import math
from collections.abc import Sequence

from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.features.base import Summarise, Summary
from ctr_features.spark.steps import Values

_QUANTILE_ROWS, _TYPICAL_ROWS = 200_000, 10_000


def summarise(values: Values, requests: Sequence[Summarise], rows: int, seed: int) -> list[Summary]:
    draw = sql.uniform(values.rows.identity, seed, "quantiles")
    samples = [f"{draw} < {sql.double(size / rows)}" for size in (_QUANTILE_ROWS, _TYPICAL_ROWS)]
    data = values.rows.frame.select([*samples, *(f"CAST({values[request.input]} AS DOUBLE)" for request in requests)])
    figures = [F.expr(_figures(name, request)) for name, request in zip(data.columns[2:], requests, strict=True)]
    [found] = data.agg(*figures).collect()
    return [
        Summary(low or 0.0, high or 0.0, _steady(mean), _steady(deviation), quantiles, typical or 0.0)
        for low, high, mean, deviation, quantiles, typical in found
    ]


def _figures(name: str, request: Summarise) -> str:
    if not request.buckets:
        sizes = f"array(sort_array(collect_set(IF(_out1 AND {name} <> 0, abs({name}), NULL))))"
        typical = f"transform({sizes}, all -> get(all, CAST((size(all) - 1) / 2 AS INT)))[0]"
        return f"struct(min({name}), max({name}), avg({name}), stddev_pop({name}), array(), {typical})"
    # Exact on a seeded sample. Spark's approximate quantiles would change with the partitioning.
    shares = sql.call("array", (sql.double(k / request.buckets) for k in range(1, request.buckets)))
    ordered = f"array(sort_array(collect_list(IF(_out0, {name}, NULL))))"
    picked = f"transform({ordered}, all -> transform({shares}, q -> get(all, CAST(q * size(all) AS INT))))[0]"
    return f"struct(min({name}), 0D, 0D, 0D, array_compact({picked}), 0D)"


def _steady(number: float | None) -> float:
    """Without its last digits, which depend on the order of summing."""
    return float(f"{number:.12g}") if number is not None and math.isfinite(number) else 0.0
