"""Counts of values and clicks. The tables stay in Spark: only a summary of each reaches Python."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.features.base import Clicks, CountClicks, Counted, CountValues
from ctr_features.model.lookups import MISSING
from ctr_features.spark import sql
from ctr_features.spark.sql.steps import Values, by_slot
from ctr_features.spark.sql.tallies import own_figures

_NOTES = -1  # their slot, which no step owns


class ValueCounts(NamedTuple):
    table: DataFrame  # with the columns of `values`
    rare: DataFrame | None
    kept: list[DataFrame]  # what has been persisted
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


def _by_request(counts: DataFrame, keys: Sequence[str], settings: Sequence[tuple[str, dict[str, int]]]) -> DataFrame:
    """A copy of a key's counts for each request on it, with the request's settings as columns."""

    def struct(named: dict[str, int]) -> str:
        return sql.call(
            "named_struct", (f"'{name}', {value}{'' if name == 'slot' else 'L'}" for name, value in named.items())
        )

    requests = (sql.call("array", (struct(named) for other, named in settings if other == key)) for key in keys)
    return counts.selectExpr("*", f"inline({sql.call('array', requests)}[position])")


def count_values(
    values: Values,
    wanted: dict[int, CountValues],
    are_lists: bool,
    note: str | None,
    earlier: DataFrame | None,
    keeps_rare: bool,
) -> ValueCounts:
    """`note` is one more text for each row, which is counted in the same pass. `earlier` are a parent model's rows."""
    text = values.__getitem__ if are_lists else values.text
    requests = {slot: (text(request.input), request) for slot, request in wanted.items()}
    if note:
        requests[_NOTES] = note, CountValues("", 1, 1, lists_values=True)
    keys = list(dict.fromkeys(key for key, _ in requests.values()))
    settings = [
        (
            key,
            {
                "slot": slot,
                "floor": request.floor,
                "frequent": request.min_frequency,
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
    counts = _by_request(counts, keys, settings).selectExpr(
        *names, "value", "count", "clicks", "values", "NULL AS old_code"
    )
    if earlier:
        own = [each for _, each in settings if each["slot"] != _NOTES]
        by_name = (f"{by_slot({each['slot']: each[name] for each in own}, 'BIGINT')} AS {name}" for name in names[1:])
        earlier = earlier.selectExpr("slot", *by_name, "value", "count", "clicks", "code")
        earlier = earlier.selectExpr(*names, "value", "count", "clicks", "sign(count)", "code")
        merges = {
            "count": "sum(count)",
            "clicks": "sum(clicks)",
            "values": "IF(sum(count) > 0, 1, 0)",
            "old_code": "min(old_code)",
        }
        counts = _aggregated(counts.union(earlier), [*names, "value"], **merges)
    every_value = counts.persist() if keeps_rare else counts
    # Rare values collapse into one row before anything is sorted.
    counts = every_value.withColumn("value", F.expr("IF(count >= floor OR value = '', value, NULL)"))
    sums = {name: f"sum({name})" for name in ("count", "clicks", "values")}
    counts = _aggregated(counts, [*names, "value"], **sums, old_code="min(old_code)")
    # A slot is ranked in one task, and every later job would pay for the empty ones among a session's usual 200.
    counts = counts.repartition(min(len(requests), counts.sparkSession.sparkContext.defaultParallelism), "slot")
    ranked = counts.selectExpr(
        "*", "value IS NOT NULL AND count >= frequent AND (value <> '' OR reserved = 0) AS is_frequent"
    )
    # Old values come first, so that none changes its code.
    by_rank = "is_frequent DESC, IF(old_code >= first_value, old_code, NULL) NULLS LAST, count DESC, value"
    ranked = ranked.selectExpr(
        "*",
        f"row_number() OVER (PARTITION BY slot ORDER BY {by_rank}) AS rank",
    )
    code = sql.case(
        [
            ("value = '' AND reserved = 1", str(MISSING)),
            ("is_frequent", "IF(rank <= most, first_value + rank - 1, NULL)"),
            ("value IS NOT NULL AND count >= floor", "first_folded + count - floor"),
        ]
    )
    table = ranked.selectExpr(
        *(
            "slot",
            "value",
            "count",
            "clicks",
            f"CAST({code} AS INT) AS code",
            "values",
            "floor",
            "reserved",
            "old_code",
        ),
        *("is_frequent AND rank <= most AS is_kept", "is_frequent AND rank <= listed AS is_listed"),
    ).persist()
    figures = {
        "kept": "count_if(is_kept)",
        "distinct": "sum(values)",
        "total": "sum(count)",
        "rare": "sum(IF(code IS NULL, count, 0))",
        "missing": "sum(IF(value = '', count, 0))",
        "listed": "collect_list(IF(is_listed, struct(code, value, count), NULL))",
        "borderline": "sum(IF(code IS NOT NULL AND count = floor AND (value <> '' OR reserved = 0), count, 0))",
        "coded_before": "sum(IF(old_code IS NULL, 0, count))",
        "clicks": "sum(clicks)",
    }
    summaries = table.groupBy("slot").agg(*map(F.expr, figures.values())).collect()
    counted = {slot: Counted(slot, 0, 0, 0, 0, 0, []) for slot in requests}
    for slot, *numbers, listed, borderline, coded_before, _ in summaries:
        commonest = [(value, count) for _, value, count in sorted(listed)]
        counted[slot] = Counted._make([slot, *numbers, commonest, borderline, coded_before])
    notes = counted.pop(_NOTES).commonest if note else []
    clicks = next((summary[-1] for summary in summaries if summary.slot == _NOTES), 0)
    if not keeps_rare:
        return ValueCounts(table.where("code IS NOT NULL"), None, [table], counted, notes, clicks)
    columns = "slot", "value", "count", "clicks", "CAST(NULL AS INT) AS code"
    rare = every_value.where("count < floor AND value <> ''").selectExpr(*columns)
    rare = rare.union(table.where("code IS NULL AND value IS NOT NULL AND count > 0").selectExpr(*columns))
    return ValueCounts(table.where("code IS NOT NULL"), rare, [every_value, table], counted, notes, clicks)


def count_clicks(
    values: Values, requests: dict[int, CountClicks], earlier: DataFrame | None, keeps_rare: bool
) -> tuple[DataFrame, int, list[Clicks]]:
    """The rows of the `tallies` table, with `is_kept`, the number of entries in the kept ones, and the answers."""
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
        *(
            "position",
            "value",
            "1L AS count",
            "label",
            f"CAST(parts[{division}] AS INT) AS part",
            f"identities[{division}] AS id",
        )
    )
    if earlier:
        position = by_slot({slot: position for position, slot in enumerate(requests)})
        data = data.union(own_figures(earlier).selectExpr(position, "value", "own_count", "own_clicks", "part", "NULL"))
    by_part = _aggregated(
        data, ["position", "value", "part"], count="sum(count)", clicks="sum(label)", low="min(id)", high="max(id)"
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
    by_value = by_value.withColumn("is_kept", F.expr(f"count >= {sql.integers(floors, 'BIGINT')}[position]"))
    table = (by_value if keeps_rare else by_value.where("is_kept")).selectExpr(
        *(f"{sql.integers(slots)}[position] AS slot", "value", "count", "is_kept", "is_divided", "is_mixed"),
        *("tally.part AS parts", "tally.n AS counts", "tally.c AS clicks"),
    )
    summaries = _aggregated(
        table.persist().where("is_kept"),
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
