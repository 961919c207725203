"""The Spark session of a command-line run. The Estimator uses its caller's session as it finds it."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from ctr_features.errors import FeatureError
from ctr_features.launch.chatter import unusual_lines
from ctr_features.launch.class_sharing import note_class_path
from ctr_features.launch.local import is_local, local_settings
from ctr_features.options import TABLE_PREFIX, Options
from ctr_features.spark.storage import Storage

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
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.subexpressionElimination.enabled": "true",  # else each use of a cell would split the line anew
}
_DEFAULTS = {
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


def start_session(run: Options) -> SparkSession:
    if SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ:  # not under spark-submit
        settings = {"spark.master": "local[*]", **local_settings(run, {})}  # they would not suit a cluster's default
        SparkContext._ensure_initialized(gateway=_start_jvm(SparkConf().setAll(list(settings.items())), run.verbose))
    SparkContext._ensure_initialized()
    conf = SparkConf()
    note_class_path(SparkContext._jvm.System.getProperty("java.class.path"))  # type: ignore[union-attr]
    if is_local(conf.get("spark.master")):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for key, value in {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}.items():
            conf.setIfMissing(key, value)
    if not run.verbose:
        jvm: Any = SparkContext._jvm
        # Under spark-submit, Spark sets its logging up anew on first use, which would undo the next step.
        getattr(getattr(jvm.org.apache.spark.util, "Utils$"), "MODULE$").initializeLogIfNecessary(False, True)
        log4j = jvm.org.apache.logging.log4j
        log4j.core.config.Configurator.setAllLevels("", log4j.Level.OFF)
        if is_local(conf.get("spark.master")):  # what XGBoost's workers print is copied there
            jvm.System.setErr(jvm.java.io.PrintStream(jvm.java.io.OutputStream.nullOutputStream()))
    for key, value in _DEFAULTS.items():
        conf.setIfMissing(key, value)
    builder = (
        SparkSession.builder.config(conf=conf).config("spark.ui.showConsoleProgress", "false").appName("ctr-features")
    )
    needs_catalog = any(path.startswith(TABLE_PREFIX) for paths in run.inputs.values() for path in paths)
    return (builder.enableHiveSupport() if needs_catalog else builder).getOrCreate()


def _start_jvm(conf: SparkConf, is_verbose: bool) -> Any:
    with TemporaryFile() as held:
        try:
            return launch_gateway(conf, {"stderr": None if is_verbose else held})
        except PySparkRuntimeError as error:
            said = " ".join(unusual_lines(held)[:3]) or "It gave no reason"
            raise FeatureError(
                f"Spark's JVM did not start: {said}. Check SPARK_DRIVER_MEMORY and JAVA_HOME."
            ) from error


class Cluster:
    """A session, set up for a run."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.storage = Storage(spark)
        self.is_local = is_local(spark.sparkContext.master)
        self._chosen = {key: spark.conf.get(key, None) for key in (_SPLIT_SIZE, _SHUFFLE_PARTITIONS)}
        for key, value in _REQUIRED.items():
            spark.conf.set(key, value)
        self.storage.conf.set("parquet.page.verify-checksum.enabled", "true")
        if self.is_local:  # no .crc files among the output
            self.storage.jvm.org.apache.hadoop.fs.FileSystem.getLocal(self.storage.conf).setWriteChecksum(False)

    @cached_property
    def cores(self) -> int:
        """Executors may still be starting, so those asked for count too."""
        setting: Any = self.spark.sparkContext.getConf().get
        asked = int(setting("spark.executor.instances", "0")) * int(setting("spark.executor.cores", "1"))
        return max(self.spark.sparkContext.defaultParallelism, 0 if self.is_local else asked)

    @property
    def heap_bytes(self) -> int:
        return self.storage.jvm.java.lang.Runtime.getRuntime().maxMemory()

    @contextmanager
    def adapting(self) -> Iterator[None]:
        """For a user's own query, which Spark plans better as it runs."""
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
