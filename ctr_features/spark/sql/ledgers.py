"""A timeline's entries and answers, in SQL. `serving/ledgers.py` states the same in Python.

A block's rows are first reduced to one entry for each key and tick, and one question for each key and cut-off. Only
those are sorted by key, and every frame over them is a running one, so a hot key costs no more than its ticks.
"""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.model.fields import XXH64_SEED
from ctr_features.model.history import MERGES, LastClicks, Timeline, Totals
from ctr_features.spark import sql
from ctr_features.spark.blocks import BLOCK
from ctr_features.spark.sql.steps import Values, table_key

_OF_A_ROW = {
    "views": "IF(is_new, 1L, 0L)",
    "outcomes": "IF(is_new AND label IS NOT NULL, 1L, 0L)",
    "clicks": "IF(is_new AND label = 1, 1L, 0L)",
    "first_seen": "IF(is_new, time, NULL)",
    "last_seen": "IF(is_new, time, NULL)",
    "last_click": "IF(is_new AND label = 1, time, NULL)",
}


def question(step: Timeline, values: Values) -> tuple[str, str]:
    """A row's key, which is null if it has none, and its cut-off. No two steps have a key in common."""
    key = table_key(str(step.slot), values.digest(*step.keys) if step.keys else f"{XXH64_SEED}L")
    if step.skips_missing and step.keys:
        key = f"""IF({" OR ".join(f"{values.text(name)} = ''" for name in step.keys)}, NULL, {key})"""
    return key, f"floor(({values[step.inputs[1]]} - {step.delay}L) / {step.every}D) * {step.every // step.tick}L"


def events(steps: Sequence[Timeline], values: Values, new_from: int | None) -> DataFrame:
    """The events of some steps that differ in their keys alone."""
    step = steps[0]
    (key, cut_off), time = question(step, values), values[step.inputs[0]]
    columns = {
        BLOCK: BLOCK,
        "cut_off": cut_off,
        "tick": f"floor({values[step.inputs[1]]} / {step.tick}D)",
        "time": time,
        "label": values.rows.label,
        "is_new": "true" if new_from is None else f"{time} >= {new_from}L",
    }
    columns |= {"item": values.text(step.inputs[2])} if isinstance(step, LastClicks) else {}
    if len(steps) == 1:
        rows = values.rows.frame.select(columns | {"key": key, "slot": str(step.slot)})
    else:
        rows = values.rows.frame.select(columns | {"keys": keys(steps, values)})
        rows = rows.selectExpr(*columns, "posexplode(keys) AS (place, key)")
        rows = rows.selectExpr(*columns, "key", f"{sql.integers([each.slot for each in steps], 'INT')}[place] AS slot")
    return rows.where("key IS NOT NULL")


def keys(steps: Sequence[Timeline], values: Values) -> str:
    return values.rows.frame.let(sql.call("array", (question(step, values)[0] for step in steps)), "array")


def flipped(entries: DataFrame) -> DataFrame:
    """Mixes each slot into its saved key, as `question` does, or takes it out again."""
    return entries.withColumn("key", F.expr(table_key("slot", "key")))


def answers(
    step: Timeline, own: DataFrame, others: Sequence[DataFrame], saved: Sequence[DataFrame], tasks: int
) -> DataFrame:
    """A block, a key, a cut-off and the step's value, for each question in the events `own`."""
    questions = own.selectExpr(BLOCK, "key", "cut_off AS tick").distinct()
    if isinstance(step, LastClicks):
        clicks = [_last(step, _clicks(each), [BLOCK]) for each in (own, *others)]
        return _last_clicks(step, _union([*clicks, *saved], ["key", "tick", "time", "item"]), questions, tasks)
    assert isinstance(step, Totals)
    entries, columns = (
        [_merged(each, [BLOCK, "key", "tick"], _OF_A_ROW) for each in (own, *others)],
        ["key", "tick", *MERGES],
    )
    # Where a row's tick is its cut-off, its entry is its question too.
    asking = entries.pop(0) if step.tick == step.every and not step.delay else questions
    if silent := [*entries, *saved]:
        asking = asking.unionByName(_union(silent, columns), allowMissingColumns=True)
    figures = []
    for name, window in step.figures:
        figure = _before(name, 0)
        figures.append(f"CAST({f'{figure} - {_before(name, window // step.tick)}' if window else figure} AS DOUBLE)")
    found = asking.repartition(tasks, "key").selectExpr(BLOCK, "key", "tick", sql.call("array", figures))
    return found.where(f"{BLOCK} IS NOT NULL")


def saved_entries(step: Timeline, rows: DataFrame, saved: Sequence[DataFrame], newest: int) -> DataFrame:
    """Rows of the model's table, from some `events` and any earlier entries."""
    if (tick := step.last_merged_tick(newest)) is not None:
        rows, *saved = (each.withColumn("tick", F.expr(f"greatest(tick, {tick}L)")) for each in (rows, *saved))
    if isinstance(step, LastClicks):
        entries = _last(
            step, _union([_last(step, _clicks(rows), [BLOCK]), *saved], ["key", "tick", "time", "item"]), []
        ).selectExpr(f"{step.slot} AS slot", "*")
    else:
        own = rows.selectExpr("slot", "key", "tick", *(f"{_OF_A_ROW[name]} AS {name}" for name in MERGES))
        entries = _merged(_union([own, *saved], own.columns), ["slot", "key", "tick"], {name: name for name in MERGES})
    return flipped(entries)


def _merged(rows: DataFrame, keys: list[str], figures: dict[str, str]) -> DataFrame:
    return rows.groupBy(*keys).agg(*(F.expr(f"{how}({figures[name]}) AS {name}") for name, how in MERGES.items()))


def _before(name: str, ticks_back: int) -> str:
    frame = f"PARTITION BY key ORDER BY tick RANGE BETWEEN UNBOUNDED PRECEDING AND {ticks_back + 1}L PRECEDING"
    running = f"{MERGES[name]}({name}) OVER ({frame})"
    return f"coalesce({running}, 0)" if MERGES[name] == "sum" else running


def _clicks(rows: DataFrame) -> DataFrame:
    return rows.where("is_new AND label = 1 AND item <> ''")


def _last(step: LastClicks, clicks: DataFrame, within: list[str]) -> DataFrame:
    """Of one tick's clicks, no row can see more than the last few."""
    age = f"row_number() OVER (PARTITION BY {', '.join([*within, 'key', 'tick'])} ORDER BY time DESC, item DESC)"
    return clicks.selectExpr("key", "tick", "time", "item", f"{age} AS age").where(f"age <= {step.length}").drop("age")


def _last_clicks(step: LastClicks, clicks: DataFrame, questions: DataFrame, tasks: int) -> DataFrame:
    in_order = "PARTITION BY key ORDER BY tick, time, item"
    items = f"collect_list(item) OVER ({in_order} ROWS BETWEEN {step.length - 1} PRECEDING AND CURRENT ROW) AS items"
    lists = clicks.repartition(tasks, "key").selectExpr(
        "key", "tick", f"row_number() OVER ({in_order}) AS place", items
    )
    # A question has no place, and so comes before the clicks of its own tick.
    latest = "last(items, true) OVER (PARTITION BY key ORDER BY tick, place NULLS FIRST ROWS UNBOUNDED PRECEDING)"
    both = questions.unionByName(lists, allowMissingColumns=True).repartition(tasks, "key")
    return both.selectExpr(BLOCK, "key", "tick", f"{latest} AS items").where(
        f"{BLOCK} IS NOT NULL AND items IS NOT NULL"
    )


def _union(parts: Sequence[DataFrame], columns: list[str]) -> DataFrame:
    return reduce(DataFrame.union, (part.select(*columns) for part in parts))
