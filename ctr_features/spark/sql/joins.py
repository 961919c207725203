"""A joined table, in SQL. `serving/joins.py` states the same in Python."""

from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features import limits
from ctr_features.model.joins import Join
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.sql.searching import last_at_most


def joined_row(frame: Frame, step: Join, table: DataFrame, key: str, time: str) -> str:
    """The row as a struct, or null. As of a time, one look-up finds the key's row that holds, and one fetches it."""
    row, own_key = sql.call("struct", ["valid_from", *list(step.schema)[2:]]), "key"
    if step.is_as_of:
        starts = frame.look_up(
            key,
            cache(lambda: table.groupBy("key").agg(F.expr("sort_array(collect_list(valid_from))"))),
            "array<bigint>",
        )
        searched = last_at_most(starts, time, limits.VERSIONS)
        newest = f"get({starts}, size({starts}) - 1)"
        start = frame.let(f"IF({newest} > {time}, get({starts}, {searched}), {newest})", "bigint")
        key, own_key = f"xxhash64({key}, {start})", "xxhash64(key, valid_from)"
    return frame.look_up(key, cache(lambda: table.selectExpr(own_key, row)), "struct")
