"""Counts of values and clicks. The tables stay in Spark: only a summary of each reaches Python."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.features.base import CountClicks, Counted, CountValues
from ctr_features.spark.steps import Values

_COMMONEST = 100


class Tally(NamedTuple):
    table: DataFrame  # slot, value, count, clicks and code, which is null for a value that is not kept
    counted: dict[int, Counted]
    clicks: int


def _grouped(values: Values, keys: Sequence[str], are_lists: bool, part: Sequence[str] = ()) -> DataFrame:
    """Rows and clicks by `position` in `keys`, `value` and `part`, in one groupBy."""
    rows = values.rows
    names = ["keys", "label", "part"][: 2 + len(part)]
    listed = rows.frame.let(sql.call("array", keys), "array")
    data = rows.frame.select([listed, f"coalesce({rows.label}, 0)", *part]).toDF(*names)
    data = data.selectExpr("posexplode_outer(keys) AS (position, value)", *names[1:])
    if are_lists:
        data = data.selectExpr("position", "explode(array_distinct(value)) AS value", *names[1:])
    return data.groupBy("position", "value", *names[2:]).agg(
        F.count("*").alias("count"), F.sum("label").alias("clicks")
    )


def _by_request(counts: DataFrame, keys: Sequence[str], settings: Sequence[tuple[str, dict[str, object]]]) -> DataFrame:
    """A copy of a key's counts for each request on it, with the request's settings as columns."""

    def struct(named: dict[str, object]) -> str:
        return sql.call("named_struct", (f"'{name}', {value}" for name, value in named.items()))

    requests = (sql.call("array", (struct(named) for other, named in settings if other == key)) for key in keys)
    return counts.selectExpr("*", f"inline({sql.call('array', requests)}[position])")


def count_values(values: Values, requests: dict[int, tuple[str, CountValues]], are_lists: bool = False) -> Tally:
    """`requests` gives, by slot, the SQL to count and what to keep of it."""
    keys = list(dict.fromkeys(key for key, _ in requests.values()))
    settings = [
        (
            key,
            {
                "slot": slot,
                "floor": f"{request.floor}L",
                "frequent": f"{request.min_frequency}L",
                "most": request.limit,
                "reserved": int(request.reserves_missing),
                "listed": request.limit if request.lists_values else _COMMONEST,
            },
        )
        for slot, (key, request) in requests.items()
    ]
    counts = _grouped(values, keys, are_lists).selectExpr("*", "1 AS values")
    if any(request.reserves_missing for _, request in requests.values()):  # it needs its row even if never seen
        unseen = f"SELECT explode(sequence(0, {len(keys) - 1})), '', 0L, 0L, 0"
        counts = counts.union(counts.sparkSession.sql(unseen))
    names = list(settings[0][1])
    # Rare values collapse into one row before anything is sorted.
    counts = _by_request(counts, keys, settings).withColumn(
        "value", F.expr("IF(count >= floor OR value = '', value, NULL)")
    )
    counts = counts.groupBy(*names, "value").agg(*(F.sum(name).alias(name) for name in ("count", "clicks", "values")))
    # A slot is ranked in one task, and every later job would pay for the empty ones among a session's usual 200.
    counts = counts.repartition(min(len(requests), counts.sparkSession.sparkContext.defaultParallelism), "slot")
    ranked = counts.selectExpr(
        "*", "value IS NOT NULL AND count >= frequent AND (value <> '' OR reserved = 0) AS is_frequent"
    )
    ranked = ranked.selectExpr(
        "*", "row_number() OVER (PARTITION BY slot ORDER BY is_frequent DESC, count DESC, value) AS rank"
    )
    code = sql.case(
        [
            ("value = '' AND reserved = 1", "1"),
            ("is_frequent", "IF(rank <= most, reserved + frequent - floor + rank, NULL)"),
            ("value IS NOT NULL AND count >= floor", "1 + reserved + count - floor"),
        ]
    )
    table = ranked.selectExpr(
        *("slot", "value", "count", "clicks", f"CAST({code} AS INT) AS code", "values"),
        *("is_frequent AND rank <= most AS is_kept", "is_frequent AND rank <= least(most, listed) AS is_listed"),
    ).persist()
    figures = {
        "kept": "count_if(is_kept)",
        "distinct": "sum(values)",
        "total": "sum(count)",
        "rare": "sum(IF(code IS NULL, count, 0))",
        "missing": "sum(IF(value = '', count, 0))",
        "listed": "collect_list(IF(is_listed, struct(code, value, count), NULL))",
        "clicks": "sum(clicks)",
    }
    summaries = table.groupBy("slot").agg(*map(F.expr, figures.values())).collect()
    counted = {slot: Counted(slot, 0, 0, 0, 0, 0, []) for slot in requests}
    for slot, *numbers, listed, _ in summaries:
        counted[slot] = Counted(slot, *numbers, commonest=[(value, count) for _, value, count in sorted(listed)])  # type: ignore[misc]
    return Tally(table, counted, summaries[0][-1] if summaries else 0)


class ClickTally(NamedTuple):
    table: DataFrame  # slot, value, part, count, clicks
    size: int
    totals: dict[int | None, tuple[int, int]]  # the rows and clicks that each part may see


def count_clicks(values: Values, requests: dict[int, CountClicks], part: str, is_by_period: bool) -> ClickTally:
    """For each value: its totals, with a null part, and for each part the totals of the other, or earlier, parts."""
    everything = -1
    wanted = {slot: (values.text(request.input), request.min_frequency) for slot, request in requests.items()}
    wanted[everything] = "''", 0
    keys = list(dict.fromkeys(key for key, _ in wanted.values()))
    settings: list[tuple[str, dict[str, object]]] = [
        (key, {"slot": slot, "floor": f"{floor}L"}) for slot, (key, floor) in wanted.items()
    ]

    def up_to(last: str, part: str, own: str) -> str:
        window = f"OVER (PARTITION BY position, value ORDER BY part ROWS BETWEEN UNBOUNDED PRECEDING AND {last})"
        figures = (f"sum({name}) {window} - {own} * {name} AS {name}" for name in ("count", "clicks"))
        return sql.call("struct", [f"{part} AS part", *figures])

    end = "UNBOUNDED FOLLOWING"
    sums = _grouped(values, keys, False, [part]).selectExpr(
        *("position", "value", "row_number() OVER (PARTITION BY position, value ORDER BY part) = 1 AS is_first"),
        f"{up_to('CURRENT ROW' if is_by_period else end, 'part', own='1')} AS other",
        f"{up_to(end, 'CAST(NULL AS INT)', own='0')} AS whole",
    )
    sums = sums.selectExpr("position", "value", "inline(IF(is_first, array(whole, other), array(other)))")
    table = _by_request(sums, keys, settings).where("count >= floor").select("slot", "value", "part", "count", "clicks")
    table = table.persist()
    totals = F.expr(f"collect_list(IF(slot = {everything}, struct(part, count, clicks), NULL))")
    [(size, listed)] = table.agg(F.count("*"), totals).collect()
    return ClickTally(table, size, {part: (count, clicks) for part, count, clicks in listed})
