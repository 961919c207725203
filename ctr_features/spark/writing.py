"""Encodes rows and writes them in order."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS
from ctr_features.formats.base import TextFormat
from ctr_features.formats.parquet import parquet_codec
from ctr_features.job.conditions import Condition, Draw, Part
from ctr_features.job.engine import Written
from ctr_features.job.saving import Saved
from ctr_features.job.storage import File
from ctr_features.job.timelines import Start
from ctr_features.model.history import Span
from ctr_features.report.collisions import Loads
from ctr_features.report.sample import Sample
from ctr_features.spark import sql
from ctr_features.spark.failures import refusal
from ctr_features.spark.parts import Parts, write_parts
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.read.log import SparkLog
from ctr_features.spark.session import Cluster
from ctr_features.spark.sql.fields import Fields, kept_indices
from ctr_features.spark.sql.formats import ColumnSql, output_columns
from ctr_features.spark.sql.probes import probe
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.tables import open_tables, write_counts
from ctr_features.spark.timelines import Timelines

_SMALL_TABLES_BYTES = 20 << 20


class SparkWriter:
    def __init__(self, cluster: Cluster, saved: Saved, past: Saved | None) -> None:
        model = saved.model.for_encoding()
        self.storage, self.model = cluster.storage, model
        self.tables = open_tables(cluster.spark, model, saved.folder)
        if past and model.timelines:
            earlier = open_tables(cluster.spark, *past)
            self.tables |= {name: earlier[name] for name in model.timeline_tables}
        self.output = FORMATS[model.output["format"]](model)
        self._timelines = Timelines(model, model.steps, self.tables)

    @property
    def overlaps_sets(self) -> bool:
        """Planning a set takes seconds on one core. But each set would broadcast the tables for itself."""
        return sum(self.model.files.values()) < _SMALL_TABLES_BYTES

    def span(self, part: Part, until: int) -> Span | None:
        return self._timelines.span(part.log.in_blocks(part.conditions), until)

    def follow(self, parts: Sequence[Part], start: Start) -> None:
        self._timelines.follow([log.in_blocks(conditions) for log, conditions in parts], start)

    def write_set(self, part: Part, conditions: list[Condition], report: Draw, folder: str | None) -> Written:
        data, observation = self._encoded(self._rows(part, with_history=True).meeting(conditions), report)
        compression, parts = self.model.output["compression"], {}
        try:
            if folder is None:
                data.write.mode("overwrite").format("noop").save()
            elif isinstance(self.output, TextFormat):
                parts = write_parts(self.storage, data, folder, "text", compression=compression)
            else:
                parts = write_parts(self.storage, data, folder, "parquet", compression=parquet_codec(compression))
        except Exception as error:
            if reason := refusal(error):
                raise FeatureError(f"{part.log.source}, {reason}.") from None
            raise
        seen = observation.get
        sample = Sample(self.model, seen["sample"])
        files = self._in_order(part, parts) if seen["rows"] else []
        absent = {join.source: seen[f"absent{join.slot}"] for join in self.model.joins}
        return Written(seen["rows"], seen["labelled"], seen["clicks"], sample, files, absent)

    def write_ids(self, part: Part, conditions: list[Condition], folder: str) -> list[File]:
        rows = self._rows(part, with_history=False).meeting(conditions)
        options = {"compression": self.model.output["compression"], "ignoreNullFields": "false"}
        return self._in_order(
            part, write_parts(self.storage, selected(rows.frame, _ids(rows)), folder, "json", **options)
        )

    def write_counts(self, folder: str) -> list[File]:
        return write_counts(self.storage, self.model, self.tables, folder)

    def count_collisions(self, group: str, fixed: list[int]) -> Loads:
        if not (kept := kept_indices(self.model, self.tables, group)):
            loads = Counter(fixed).values()
            return Loads(len(fixed), sum(load > 1 for load in loads), sum(load for load in loads if load > 1))
        indices = kept.union(kept.sparkSession.range(1).selectExpr(f"explode({sql.integers(fixed)})"))
        figures = "sum(count)", "count_if(count > 1)", "sum(IF(count > 1, count, 0))"
        return Loads(*indices.groupBy("index").count().selectExpr(*figures).collect()[0])

    def _rows(self, part: Part, with_history: bool) -> Rows:
        log: SparkLog = part.log
        return log.in_blocks(part.conditions).rows(with_history) if self.model.timelines else log.rows(part.conditions)

    def _in_order(self, part: Part, files: Parts) -> list[File]:
        return list(files.values()) if self.model.timelines else part.log.in_order(files)  # blocks are in order

    def _encoded(self, rows: Rows, report: Draw) -> tuple[DataFrame, Observation]:
        """The output's rows, and their figures, which are gathered as they pass."""
        fields, observation = Fields(self.output.model, self.tables, rows), Observation()
        columns = output_columns(self.output, fields)
        if not isinstance(self.output, TextFormat):
            columns = [*_ids(rows), ColumnSql("label", rows.label), *columns]

        def watch(data: DataFrame, watched: list[str]) -> DataFrame:
            label, sampled, *are_absent = watched
            figures = {
                "rows": "count(1)",
                "labelled": f"count({label})",
                "clicks": f"coalesce(sum({label}), 0)",
                "sample": f"array_join(collect_list({sampled}), '\n')",
            }
            joins = zip(self.model.joins, are_absent, strict=True)
            figures |= {f"absent{join.slot}": f"count_if({is_absent})" for join, is_absent in joins}
            return data.observe(observation, *(F.expr(figure).alias(name) for name, figure in figures.items()))

        watched = [rows.label, f"IF({rows.frame.let(rows.test(report), 'boolean')}, {probe(fields)}, NULL)"]
        watched += [rows.frame.let(f"{fields.values[join.name]} IS NULL", "boolean") for join in self.model.joins]
        return selected(rows.frame, columns, watched, watch), observation


def selected(frame: Frame, columns: Sequence[ColumnSql], *watching: Any) -> DataFrame:
    """The columns under their own names, which may be a user's, and so never enter SQL."""
    safe = {f"c{position}": column for position, column in enumerate(columns)}
    data = frame.select({name: column.sql for name, column in safe.items()}, *watching)
    return data.select([(_vector(name) if c.is_vector else F.col(name)).alias(c.name) for name, c in safe.items()])


def _vector(json_column: str) -> Column:
    from pyspark.ml.linalg import VectorUDT  # it needs numpy, which text formats do not

    return F.from_json(json_column, StructType([StructField("vector", VectorUDT())]))["vector"]


def _ids(rows: Rows) -> list[ColumnSql]:
    spelled = {"text": "nullif({}, '')", "big_integer": "nullif({}, '')", "time": "timestamp_seconds({})"}
    return [ColumnSql(c.name, spelled.get(c.type, "{}").format(rows.values[c.name])) for c in rows.ids]
