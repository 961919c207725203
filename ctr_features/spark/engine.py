"""Spark as the engine of a job."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from ctr_features.job.conditions import training_rows
from ctr_features.job.progress import Progress
from ctr_features.job.saving import Saved
from ctr_features.model.schema import Spec
from ctr_features.recipe.recipe import Recipe
from ctr_features.spark.failures import MORE_MEMORY
from ctr_features.spark.fit.boosting import check_can_train
from ctr_features.spark.fit.passes import SparkPasses
from ctr_features.spark.read.log import SparkLog
from ctr_features.spark.session import Cluster
from ctr_features.spark.tables import open_tables
from ctr_features.spark.writing import SparkWriter


class SparkEngine:
    name = "spark"

    def __init__(self, spark: SparkSession, progress: Progress) -> None:
        self.spark, self.progress, self.cluster = spark, progress, Cluster(spark)
        self.cluster.set_up_file_systems()
        self.storage, self.spark_version = self.cluster.storage, spark.version
        progress.tasks = self._running_tasks

    def log(self, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool) -> SparkLog:
        return SparkLog(self.cluster, name, paths, spec, skips_bad_rows)

    def prepare(self, spec: Spec, logs: Sequence[SparkLog]) -> None:
        if isinstance(spec, Recipe):
            check_can_train(self.spark, spec.trees)
        cluster, size = self.cluster, sum(log.size for log in logs)
        if cluster.is_local and cluster.heap_bytes < min(2 << 30, 2 * size):
            self.progress.note(
                f"Spark has a heap of {cluster.heap_bytes / 2**30:.1f} GB, which may be too small "
                f"for {size / 2**30:.1f} GB of input. {MORE_MEMORY}."
            )
        cluster.divide(max(log.size for log in logs))

    def passes(self, spec: Spec, log: SparkLog, parent: Saved | None) -> SparkPasses:
        # Counting can check the rows as it goes, unless it must first know which of them to leave out.
        row_check = None if log.skips_bad_rows or spec.split.holds_out else log.row_check()
        if not row_check:
            with self.progress.stage(f"check {log.name}"):
                log.checked()
        training = tuple(training_rows(spec))
        passes = SparkPasses(
            spec, lambda: log.rows(training), lambda: log.in_blocks(training), row_check, self.progress.note
        )
        if parent:
            passes.go_on_from(parent.model, open_tables(self.spark, *parent))
        return passes

    def writer(self, saved: Saved, past: Saved | None) -> SparkWriter:
        return SparkWriter(self.cluster, saved, past)

    def _running_tasks(self) -> tuple[int, int]:
        tracker = self.spark.sparkContext.statusTracker()
        stages = [stage for number in tracker.getActiveStageIds() if (stage := tracker.getStageInfo(number))]
        return sum(stage.numCompletedTasks for stage in stages), max(1, sum(stage.numTasks for stage in stages))
