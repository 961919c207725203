"""Fitting and encoding a caller's DataFrame, whose rows have no order to go by."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features.errors import FeatureError
from ctr_features.features.joins import JoinedTable
from ctr_features.formats import FORMATS
from ctr_features.job.fitter import Fitter
from ctr_features.job.log import check_one_kind_of_negative
from ctr_features.job.options import TABLE_PREFIX
from ctr_features.job.progress import Progress
from ctr_features.job.timelines import follow_saved
from ctr_features.model.model import Model
from ctr_features.model.schema import Column, Spec, fold_name
from ctr_features.recipe import Recipe
from ctr_features.spark import sql
from ctr_features.spark.blocks import Blocks
from ctr_features.spark.failures import REFUSED, refusal
from ctr_features.spark.fit.boosting import check_can_train
from ctr_features.spark.fit.joins import joined_rows
from ctr_features.spark.fit.passes import SparkPasses
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.read.catalog import open_table
from ctr_features.spark.read.joined import file_rows
from ctr_features.spark.read.scan_stats import RowCheck
from ctr_features.spark.read.scans import PARTITION_SHIFT
from ctr_features.spark.sql.cells import first_reason
from ctr_features.spark.sql.fields import Fields
from ctr_features.spark.sql.formats import ColumnSql, output_columns
from ctr_features.spark.sql.rows import Rows, nested_column, table_cells, typed_rows
from ctr_features.spark.sql.steps import TableFrames
from ctr_features.spark.timelines import BlockRows, Timelines
from ctr_features.spark.writing import selected

SOURCE = "The DataFrame"


def fit(data: DataFrame, recipe: Recipe) -> tuple[Model, TableFrames, dict[str, Any] | None]:
    recipe.check_has_no_split()
    check_can_train(data.sparkSession, recipe.trees)

    rows = _typed(data, recipe, recipe.columns, needs_label=True)
    if ids := recipe.input.ids:
        identity = sql.call("xxhash64", (f"coalesce(CAST({rows.values[name]} AS STRING), '')" for name in ids))
        rows = replace(rows, identity=identity)
    else:
        frame, position = rows.frame.pinned("monotonically_increasing_id()")
        rows = replace(rows, frame=frame, identity=position)

    def accept(labels: Any) -> bool:
        check_one_kind_of_negative({int(label) for label, _ in labels}, SOURCE, recipe.input.label)
        return True

    row_check = RowCheck(_checked(rows), f"CAST({rows.signed_label} AS STRING)", accept)
    passes = SparkPasses(recipe, lambda: rows, cache(lambda: _in_blocks(rows)), row_check, warnings.warn)
    try:
        for table in recipe.tables:
            passes.add_rows(
                table, _joined_rows(data.sparkSession, table, table.read_by(recipe)), ", ".join(table.paths)
            )
        with _refusals(SOURCE):
            model = (fitter := Fitter(recipe, passes, SOURCE, Progress())).fit()
            return model, frozen(passes.saved_tables(model)), fitter.booster
    finally:
        passes.release()


def frozen(tables: TableFrames) -> dict[str, DataFrame]:
    """Copies of the tables that no longer depend on their source, which may change or be deleted."""
    return {name: _frozen(table) for name, table in tables.items()}


def transform(data: DataFrame, model: Model, tables: TableFrames, formats: Sequence[str], are_new: bool) -> DataFrame:
    """`data` with the columns of each format added."""
    tables = {name: _in_session(data.sparkSession, table) for name, table in tables.items()}
    original = fresh_name()
    rows = _checked(_typed(data, model, model.feature_columns, False, F.struct("*").alias(original)))
    rows = replace(rows, values=rows.values | {original: original})
    if model.timelines:
        if data.isStreaming:
            raise FeatureError("A model with a history needs a whole log. Encode a stream with `ctr_features.load`.")
        with _refusals(SOURCE):
            part = _in_blocks(rows)
        follow_saved(model, Timelines(model, model.steps, tables), [part], are_new, SOURCE, warnings.warn)
        rows = part.rows()
    chosen = [FORMATS[name](model) for name in formats]
    outputs = [column for each in chosen for column in output_columns(each, Fields(each.model, tables, rows))]
    if taken := [column.name for column in outputs if fold_name(column.name) in map(fold_name, data.columns)]:
        raise FeatureError(f"{SOURCE} already has a column {taken[0]!r}. Rename it, or the recipe's group.")
    encoded = selected(rows.frame, [*outputs, ColumnSql(original, rows.values[original])])
    return encoded.select(f"{original}.*", *(nested_column((column.name,)) for column in outputs))


def _frozen(data: DataFrame) -> DataFrame:
    return data.checkpoint() if data.sparkSession.sparkContext.getCheckpointDir() else data.localCheckpoint()


def _in_blocks(rows: Rows) -> BlockRows:
    """The rows are evaluated once, as a DataFrame need not give them in the same order twice."""
    names = {name: fresh_name() for name in rows.values}
    label, identity, place = fresh_name(), fresh_name(), fresh_name()
    columns = {label: rows.signed_label, identity: f"CAST({rows.identity} AS BIGINT)"} | {
        names[n]: rows.values[n] for n in names
    }
    data = _frozen(rows.frame.select(columns).withColumn(place, F.monotonically_increasing_id()))
    partition = f"CAST(shiftright({place}, {PARTITION_SHIFT}) AS INT)"
    sizes = dict(map(tuple, data.groupBy(F.expr(partition)).count().collect()))
    starts = list(accumulate((sizes.get(number, 0) for number in range(max(sizes, default=0) + 1)), initial=0))
    position = f"{sql.integers(starts, 'BIGINT')}[{partition}] + ({place} & {2**PARTITION_SHIFT - 1})"
    blocks = Blocks(data.sparkSession, starts[-1], min(len(sizes), data.sparkSession.sparkContext.defaultParallelism))
    return BlockRows(Rows(Frame(data), names, label, [], rows.ids, identity), position, blocks, lambda same: same)


def _joined_rows(spark: SparkSession, table: JoinedTable, spec: Spec) -> DataFrame:
    if len(table.paths) > 1 or not table.paths[0].startswith(TABLE_PREFIX):
        with file_rows(spark, table, spec) as rows:
            return _in_session(spark, _frozen(joined_rows(table, rows)))
    source = f"tables.{table.name}: {table.paths[0]}"
    data = open_table(spark, table.paths[0].removeprefix(TABLE_PREFIX))
    with _refusals(source):
        return _frozen(joined_rows(table, _checked(_typed(data, spec, spec.columns, False, source=source))))


@contextmanager
def _refusals(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if reason := refusal(error):
            raise FeatureError(f"{source} has {reason}.") from None
        raise


def _in_session(spark: SparkSession, table: DataFrame) -> DataFrame:
    """The table in the given session, as it may come from another. A union takes its first part's session."""
    return spark.range(1).select(*(F.lit(None).alias(name) for name in table.columns)).limit(0).union(table)


def _typed(
    data: DataFrame, spec: Spec, columns: list[Column], needs_label: bool, *extra: Any, source: str = SOURCE
) -> Rows:
    selected, cells = table_cells(data, source, spec.input, (column.name for column in columns), extra)
    if needs_label and spec.input.label not in cells:
        raise FeatureError(f"{SOURCE} has no column {spec.input.label!r}. Name its label in input.label.")
    return typed_rows(Frame(selected), cells, spec, needs_label)


def _checked(rows: Rows) -> Rows:
    reason = rows.frame.let(first_reason(rows.checks), "string")
    # Not deterministic, so that Spark cannot move the check below the caller's joins, onto rows that they drop.
    fail = f"raise_error(concat('{REFUSED}a bad row: ', {reason})) IS NULL AND spark_partition_id() >= 0"
    return rows.where(f"{reason} IS NULL OR {fail}")
