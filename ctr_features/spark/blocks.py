"""Rows that come back from a shuffle in order.

A row's position puts it in a block, and block k is partition k. Whatever is worked out elsewhere for a block's rows is
sent back to that partition, so the rows themselves are shuffled once, and no key can make a block larger.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import count

from pyspark.sql import DataFrame, SparkSession

from ctr_features.spark import sql
from ctr_features.spark.plan.nodes import fresh_name

BLOCK, POSITION = fresh_name(), fresh_name()
MOST_ROWS = 250_000  # a block's share of each joined table is held in memory
# A hash table cannot spill, and holds a page, up to an eighth of its task's memory, until the task ends.
MOST_HASH_JOINS = 4
CO_PARTITION = "spark.sql.requireAllClusterKeysForCoPartition"


class Blocks:
    """For rows whose positions run from 0 up to `rows`."""

    def __init__(self, spark: SparkSession, rows: int, fewest: int) -> None:
        self.spark, self.count = spark, max(fewest, math.ceil(rows / MOST_ROWS), 1)
        self._size = max(1, math.ceil(rows / self.count))

    def placed(self, data: DataFrame) -> DataFrame:
        """Rows that have a `POSITION`, in order and with their `BLOCK`."""
        marks = sql.integers(self._marks, "BIGINT")
        return self.in_order(data.selectExpr("*", f"{marks}[CAST({POSITION} DIV {self._size} AS INT)] AS {BLOCK}"))

    def in_order(self, data: DataFrame) -> DataFrame:
        """It costs nothing where Spark can tell that they still are."""
        ordered = data.repartition(self.count, BLOCK).sortWithinPartitions(POSITION)
        # Spark drops a sort that a join follows, unless something between them is not deterministic.
        return ordered.where("spark_partition_id() >= 0")

    def joined(self, rows: DataFrame, found: DataFrame, keys: Sequence[str], by_hash: bool) -> DataFrame:
        """A left join. `found` has at most one row for each `BLOCK` and keys. Call `in_order` after the last join."""
        is_within_blocks = self.spark.conf.get(CO_PARTITION) == "false"  # else Spark shuffles both sides anew
        found = found.repartition(self.count, BLOCK) if is_within_blocks else found
        return rows.join(
            found.hint("shuffle_hash" if by_hash and is_within_blocks else "merge"), [BLOCK, *keys], "left"
        )

    @cached_property
    def _marks(self) -> list[int]:
        """For each partition, a number that Spark's hash sends there. Before 4.1 a partition cannot be named."""
        for tries in count(32 * self.count, 32 * self.count):
            numbers = self.spark.range(0, tries, 1, 1).selectExpr("id", f"pmod(hash(id), {self.count}) AS partition")
            marks = sorted(numbers.coalesce(1).groupBy("partition").min("id").collect())
            if len(marks) == self.count:
                break
        return [mark for _, mark in marks]
