"""The range, moments and quantiles of numbers."""

from collections.abc import Sequence

from pyspark.sql import functions as F

from ctr_features.features.base import QUANTILE_ROWS, TYPICAL_ROWS, Summarise, Summary, steady
from ctr_features.job.conditions import Draw
from ctr_features.spark import sql
from ctr_features.spark.sql.steps import Values


def summarise(values: Values, requests: Sequence[Summarise], rows: int, seed: int) -> list[Summary]:
    sizes = {"for_quantiles": QUANTILE_ROWS, "for_typical": TYPICAL_ROWS}
    samples = {name: values.rows.test(Draw(seed, "quantiles", size / rows)) for name, size in sizes.items()}
    numbers = {f"x{k}": f"CAST({values[request.input]} AS DOUBLE)" for k, request in enumerate(requests)}
    data = values.rows.frame.select(samples | numbers)
    figures = [F.expr(_figures(name, request)) for name, request in zip(numbers, requests, strict=True)]
    [found] = data.agg(*figures).collect()
    return [
        Summary(low or 0.0, high or 0.0, steady(mean), steady(deviation), quantiles, typical or 0.0)
        for low, high, mean, deviation, quantiles, typical in found
    ]


def _figures(name: str, request: Summarise) -> str:
    if not request.buckets:
        sizes = f"array(sort_array(collect_set(IF(for_typical AND {name} <> 0, abs({name}), NULL))))"
        typical = f"transform({sizes}, all -> get(all, CAST((size(all) - 1) / 2 AS INT)))[0]"
        return f"struct(min({name}), max({name}), avg({name}), stddev_pop({name}), array(), {typical})"
    # Exact on a seeded sample. Spark's approximate quantiles would change with the partitioning.
    shares = sql.call("array", (sql.double(k / request.buckets) for k in range(1, request.buckets)))
    ordered = f"array(sort_array(collect_list(IF(for_quantiles, {name}, NULL))))"
    picked = f"transform({ordered}, all -> transform({shares}, q -> get(all, CAST(q * size(all) AS INT))))[0]"
    return f"struct(min({name}), 0D, 0D, 0D, array_compact({picked}), 0D)"
