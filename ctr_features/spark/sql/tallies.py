"""The look-ups of `model/cross_fitting.py`, in SQL.

A value's entry is one array. With folds, it has the rows that each fold may see, and then the clicks. With periods,
it has the three lists of the value's `Tally`, one after another.
"""

from pyspark.sql import DataFrame

from ctr_features import limits
from ctr_features.model.cross_fitting import Tally
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame

ENTRY = "array<bigint>"
_STRIDES = sql.integers(2**power for power in reversed(range(limits.PERIODS.bit_length())))


def entries(table: DataFrame, key: str, folds: int | None) -> DataFrame:
    """The table as a key and an entry."""
    if folds is None:
        return table.selectExpr(key, f"concat(CAST(parts AS {ENTRY}), counts, clicks)")

    def of_other_folds(totals: str) -> str:
        own = f"IF(k < 0, 0, {totals}[k] - coalesce(get({totals}, k - 1), 0))"
        return f"transform(places, k -> element_at({totals}, -1) - {own})"

    places = sql.call("array", (f"CAST(array_position(parts, {fold}) AS INT) - 1" for fold in range(folds)))
    entry = sql.call("concat", map(of_other_folds, ("counts", "clicks")))
    return table.selectExpr("*", f"{places} AS places").selectExpr(key, entry)


def literal_entry(tally: Tally, folds: int | None) -> str:
    lists = tally if folds is None else zip(*(tally.seen_from(fold, False) for fold in range(folds)), strict=True)
    return sql.integers((number for numbers in lists for number in numbers), "BIGINT")


def seen(frame: Frame, entry: str, part: str, folds: int | None) -> tuple[str, str]:
    """The rows and clicks that a row of this part may see. Where there are none, they may be null."""
    if folds is None:
        length = f"CAST(size({entry}) / 3 AS INT)"
        # A binary search for the last period that is earlier than the row's.
        is_earlier = f"last + stride < {length} AND get({entry}, last + stride) < {part}"
        last = frame.let(f"aggregate({_STRIDES}, -1, (last, stride) -> IF({is_earlier}, last + stride, last))", "int")
        places = [f"IF({last} < 0, NULL, {last} + {length} * {k})" for k in (1, 2)]
    else:
        places = [part, f"{part} + {folds}"]
    count, clicks = (frame.let(f"get({entry}, {place})", "bigint") for place in places)
    return count, clicks
