"""The session's settings for a command-line run. The Estimator uses its caller's session as it finds it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession

from ctr_features.job.options import is_local
from ctr_features.spark.blocks import CO_PARTITION
from ctr_features.spark.storage import HadoopStorage

_ADAPTIVE = "spark.sql.adaptive.enabled"
_SPLIT_SIZE = "spark.sql.files.maxPartitionBytes"
_SHUFFLE_PARTITIONS = "spark.sql.shuffle.partitions"
_SMALLEST_SPLIT, _LARGEST_SPLIT = 4 << 20, 256 << 20

# These override the platform's, as results or the plans depend on them.
_REQUIRED = {
    _ADAPTIVE: "false",  # it plans anew after each of many broadcasts, and may reorder rows
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.maxPartitionNum": str(2**31 - 1),
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # `id=007` stays text
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    CO_PARTITION: "false",  # so that rows in blocks are joined where they are
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.subexpressionElimination.enabled": "true",  # else each use of a cell would split the line anew
}
DEFAULT_SETTINGS = {
    "spark.sql.ansi.enabled": "false",  # no result depends on it, and its code is larger
    "spark.sql.constraintPropagation.enabled": "false",  # slow to plan over many joins
    "spark.sql.optimizer.dynamicPartitionPruning.enabled": "false",  # likewise, and these two never apply
    "spark.sql.optimizer.runtime.bloomFilter.enabled": "false",
    "spark.sql.codegen.hugeMethodLimit": "8000",  # the JIT's own limit, as a net below the planner's estimates
    "spark.sql.codegen.methodSplitThreshold": "6000",  # in characters; the default splits a tree into many calls
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",  # with many keys the first level only misses cache
    "spark.sql.broadcastTimeout": "7200",
    "spark.sql.maxPlanStringLength": "2000",  # plans are printed for listeners, and trees make them huge
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.driver.maxResultSize": "0",  # the tables pass through the driver; limits.VOCABULARY bounds them
    "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures": "2",  # else ten minutes
}


class Cluster:
    """A session, set up for a run."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.storage = HadoopStorage(spark)
        self.is_local = is_local(spark.sparkContext.master)
        self._chosen = {key: spark.conf.get(key, None) for key in (_SPLIT_SIZE, _SHUFFLE_PARTITIONS)}
        for key, value in _REQUIRED.items():
            spark.conf.set(key, value)

    def set_up_file_systems(self) -> None:
        """Settings that hold for every session of the application."""
        self.storage.conf.set("parquet.page.verify-checksum.enabled", "true")
        if self.is_local:  # no .crc files among the output
            self.storage.jvm.org.apache.hadoop.fs.FileSystem.getLocal(self.storage.conf).setWriteChecksum(False)

    @cached_property
    def cores(self) -> int:
        """How many tasks can run at once, counting executors that are still starting."""
        setting: Any = self.spark.sparkContext.getConf().get
        asked = int(setting("spark.executor.instances", "0")) * int(setting("spark.executor.cores", "1"))
        return max(self.spark.sparkContext.defaultParallelism, 0 if self.is_local else asked)

    @property
    def heap_bytes(self) -> int:
        return self.storage.jvm.java.lang.Runtime.getRuntime().maxMemory()

    @contextmanager
    def adapting(self) -> Iterator[None]:
        """Turns adaptive execution on, for a user's own query."""
        self.spark.conf.set(_ADAPTIVE, "true")
        try:
            yield
        finally:
            self.spark.conf.set(_ADAPTIVE, _REQUIRED[_ADAPTIVE])

    def divide(self, input_bytes: int) -> None:
        """Size the tasks, in whole waves, unless the user has. Once a run, as every pass must divide a log alike."""
        tasks = self.cores * max(1, math.ceil(input_bytes / self.cores / _LARGEST_SPLIT))
        size = self._chosen[_SPLIT_SIZE] or str(max(_SMALLEST_SPLIT, math.ceil(input_bytes / tasks)))
        self.spark.conf.set(_SPLIT_SIZE, size)
        # With this cost no two splits share a partition, so putting partitions in order puts rows in order.
        self.spark.conf.set("spark.sql.files.openCostInBytes", size)
        self.spark.conf.set(_SHUFFLE_PARTITIONS, self._chosen[_SHUFFLE_PARTITIONS] or str(tasks))
