"""The look-ups of `model/cross_fitting.py`, in SQL.

A value's entry is one array: the rows that each fold may see, and then the clicks.
"""

from pyspark.sql import DataFrame

from ctr_features.model.cross_fitting import Tally
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame

ENTRY = "array<bigint>"


def entries(table: DataFrame, key: str, folds: int) -> DataFrame:
    """The table as a key and an entry."""

    def of_other_folds(totals: str) -> str:
        own = f"IF(k < 0, 0, {totals}[k] - coalesce(get({totals}, k - 1), 0))"
        return f"transform(places, k -> element_at({totals}, -1) - {own})"

    places = sql.call("array", (f"CAST(array_position(parts, {fold}) AS INT) - 1" for fold in range(folds)))
    entry = sql.call("concat", map(of_other_folds, ("counts", "clicks")))
    return table.selectExpr("*", f"{places} AS places").selectExpr(key, entry)


def own_figures(table: DataFrame) -> DataFrame:
    """A row for each value and `part`, with that part's `own_count` and `own_clicks` beside the table's columns."""
    own = (
        f"{name}[k] - coalesce(get({name}, k - 1), 0) AS own_{alias}"
        for name, alias in (("counts", "count"), ("clicks", "clicks"))
    )
    return table.selectExpr("*", "posexplode(parts) AS (k, part)").selectExpr("*", *own)


def literal_entry(tally: Tally, folds: int) -> str:
    lists = zip(*map(tally.seen_from, range(folds)), strict=True)
    return sql.integers((number for numbers in lists for number in numbers), "BIGINT")


def seen(frame: Frame, entry: str, fold: str, folds: int) -> tuple[str, str]:
    """The rows and clicks that a row of this fold may see. Where there are none, they may be null."""
    return frame.let(f"get({entry}, {fold})", "bigint"), frame.let(f"get({entry}, {fold} + {folds})", "bigint")
