"""Counts of values and clicks. The tables stay in Spark: only a summary of each reaches Python."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.features.base import Clicks, CountClicks, Counted, CountValues
from ctr_features.model.lookups import MISSING
from ctr_features.spark import sql
from ctr_features.spark.sql.steps import Values

_NOTES = -1  # their slot, which no step owns


class ValueCounts(NamedTuple):
    table: DataFrame  # slot, value, count, clicks and code, which is null for a value that is not kept
    counted: dict[int, Counted]
    notes: list[tuple[str, int]]
    clicks: int


def _grouped(values: Values, keys: Sequence[str], are_lists: bool) -> DataFrame:
    """Rows and clicks by `position` in `keys` and `value`, in one groupBy."""
    rows = values.rows
    listed = rows.frame.let(sql.call("array", keys), "array")
    data = rows.frame.select({"keys": listed, "label": f"coalesce({rows.label}, 0)"})
    data = data.selectExpr("posexplode_outer(keys) AS (position, value)", "label")
    if are_lists:
        data = data.selectExpr("position", "explode(array_distinct(value)) AS value", "label")
    return data.groupBy("position", "value").agg(F.count("*").alias("count"), F.sum("label").alias("clicks"))


def _by_request(counts: DataFrame, keys: Sequence[str], settings: Sequence[tuple[str, dict[str, object]]]) -> DataFrame:
    """A copy of a key's counts for each request on it, with the request's settings as columns."""

    def struct(named: dict[str, object]) -> str:
        return sql.call("named_struct", (f"'{name}', {value}" for name, value in named.items()))

    requests = (sql.call("array", (struct(named) for other, named in settings if other == key)) for key in keys)
    return counts.selectExpr("*", f"inline({sql.call('array', requests)}[position])")


def count_values(values: Values, by_slot: dict[int, CountValues], are_lists: bool, note: str | None) -> ValueCounts:
    """`note` is one more text for each row, which is counted in the same pass."""
    text = values.__getitem__ if are_lists else values.text
    requests = {slot: (text(request.input), request) for slot, request in by_slot.items()}
    if note:
        requests[_NOTES] = note, CountValues("", 1, 1, lists_values=True)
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
                "listed": request.most_listed,
                "first_folded": request.codes.first_folded,
                "first_value": request.codes.first_value,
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
            ("value = '' AND reserved = 1", str(MISSING)),
            ("is_frequent", "IF(rank <= most, first_value + rank - 1, NULL)"),
            ("value IS NOT NULL AND count >= floor", "first_folded + count - floor"),
        ]
    )
    table = ranked.selectExpr(
        *("slot", "value", "count", "clicks", f"CAST({code} AS INT) AS code", "values"),
        *("is_frequent AND rank <= most AS is_kept", "is_frequent AND rank <= listed AS is_listed"),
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
    notes = counted.pop(_NOTES).commonest if note else []
    return ValueCounts(table, counted, notes, summaries[0][-1] if summaries else 0)


def count_clicks(values: Values, requests: dict[int, CountClicks]) -> tuple[DataFrame, int, list[Clicks]]:
    """The rows of the `tallies` table, how many numbers each of its lists holds in all, and the answers."""
    rows, wanted = values.rows, list(requests.values())
    divisions = list(dict.fromkeys((request.part, request.identity) for request in wanted))
    own_division = [divisions.index((request.part, request.identity)) for request in wanted]
    # One more key for each division is the same in every row, and so gives the totals. Its slot is negative.
    keys = [*(values.text(request.input) for request in wanted), *["''"] * len(divisions)]
    slots = [*requests, *(~number for number in range(len(divisions)))]
    floors = [*(request.min_frequency for request in wanted), *[0] * len(divisions)]
    division = f"{sql.integers([*own_division, *range(len(divisions))])}[position]"

    parts, identities = zip(*(map(values.__getitem__, each) for each in divisions), strict=True)
    arrays = [rows.frame.let(sql.call("array", each), "array") for each in (keys, parts, identities)]
    data = rows.frame.select(dict(zip(["label", "keys", "parts", "identities"], [rows.label, *arrays], strict=True)))
    data = data.selectExpr("posexplode(keys) AS (position, value)", "label", "parts", "identities").selectExpr(
        *("position", "value", "label", f"CAST(parts[{division}] AS INT) AS part", f"identities[{division}] AS id")
    )
    by_part = _aggregated(
        data, ["position", "value", "part"], count="count(1)", clicks="sum(label)", low="min(id)", high="max(id)"
    )
    so_far = "OVER (PARTITION BY position, value ORDER BY part)"
    running = by_part.withColumn("tally", F.expr(f"struct(part, sum(count) {so_far} AS n, sum(clicks) {so_far} AS c)"))
    by_value = _aggregated(
        running,
        ["position", "value"],
        tally="sort_array(collect_list(tally))",
        count="sum(count)",
        is_divided="min(low) < max(high)",
        is_mixed="sum(clicks) BETWEEN 1 AND sum(count) - 1",
    )
    table = by_value.where(f"count >= {sql.integers(floors, 'BIGINT')}[position]").selectExpr(
        *(f"{sql.integers(slots)}[position] AS slot", "value", "count", "is_divided", "is_mixed"),
        *("tally.part AS parts", "tally.n AS counts", "tally.c AS clicks"),
    )
    summaries = _aggregated(
        table.persist(),
        ["slot"],
        size="sum(size(parts))",
        most="max(count)",
        is_undivided="any(is_mixed) AND NOT any(is_divided)",
        totals="first(IF(slot < 0, array(CAST(parts AS ARRAY<BIGINT>), counts, clicks), NULL))",
    )
    found = {row.slot: row for row in summaries.collect()}
    answers = []
    for slot, number in zip(requests, own_division, strict=True):
        most, is_undivided = (found[slot].most, found[slot].is_undivided) if slot in found else (0, False)
        answers.append(Clicks(slot, found[~number].totals, most, is_undivided))
    return table, sum(row.size for row in found.values() if row.slot >= 0), answers


def _aggregated(data: DataFrame, keys: list[str], **figures: str) -> DataFrame:
    return data.groupBy(*keys).agg(*(F.expr(figure).alias(name) for name, figure in figures.items()))
