"""Fitting and encoding a caller's DataFrame, whose rows have no order to go by."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS
from ctr_features.job.fitter import Fitter
from ctr_features.job.log import check_one_kind_of_negative
from ctr_features.job.progress import Progress
from ctr_features.model.model import Model
from ctr_features.model.schema import Column, Spec, fold_name
from ctr_features.recipe import Recipe
from ctr_features.spark import sql
from ctr_features.spark.failures import REFUSED, refusal
from ctr_features.spark.fit.boosting import check_can_train
from ctr_features.spark.fit.passes import SparkPasses
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.read.scan_stats import RowCheck
from ctr_features.spark.sql.cells import first_reason
from ctr_features.spark.sql.fields import Fields
from ctr_features.spark.sql.formats import ColumnSql, output_columns
from ctr_features.spark.sql.rows import Rows, nested_column, table_cells, typed_rows
from ctr_features.spark.sql.steps import TableFrames
from ctr_features.spark.writing import selected

SOURCE = "The DataFrame"


def fit(data: DataFrame, recipe: Recipe) -> tuple[Model, TableFrames, dict[str, Any] | None]:
    recipe.check_has_no_split()
    check_can_train(data.sparkSession, recipe.trees and recipe.trees.max_rows)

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
    passes = SparkPasses(recipe, lambda: rows, row_check, warnings.warn)
    try:
        model = (fitter := Fitter(recipe, passes, SOURCE, Progress())).fit()
        return model, frozen(passes.tables(model.steps)), fitter.booster
    except Exception as error:
        if reason := refusal(error):
            raise FeatureError(f"{SOURCE} has {reason}.") from None
        raise
    finally:
        passes.release()


def frozen(tables: TableFrames) -> dict[str, DataFrame]:
    """Copies of the tables that no longer depend on their source, which may change or be deleted."""
    return {
        name: table.checkpoint() if table.sparkSession.sparkContext.getCheckpointDir() else table.localCheckpoint()
        for name, table in tables.items()
    }


def transform(data: DataFrame, model: Model, tables: TableFrames, formats: Sequence[str]) -> DataFrame:
    """`data` with the columns of each format added."""
    tables = {name: _in_session(data.sparkSession, table) for name, table in tables.items()}
    original = fresh_name()
    rows = _checked(_typed(data, model, model.feature_columns, False, F.struct("*").alias(original)))
    outputs = [
        column for name in formats for column in output_columns(FORMATS[name](model), Fields(model, tables, rows))
    ]
    if taken := [column.name for column in outputs if fold_name(column.name) in map(fold_name, data.columns)]:
        raise FeatureError(f"{SOURCE} already has a column {taken[0]!r}. Rename it, or the recipe's group.")
    encoded = selected(rows.frame, [*outputs, ColumnSql(original, original)])
    return encoded.select(f"{original}.*", *(nested_column((column.name,)) for column in outputs))


def _in_session(spark: SparkSession, table: DataFrame) -> DataFrame:
    """The table in the given session, as it may come from another. A union takes its first part's session."""
    return spark.range(1).select(*(F.lit(None).alias(name) for name in table.columns)).limit(0).union(table)


def _typed(data: DataFrame, spec: Spec, columns: list[Column], needs_label: bool, *extra: Any) -> Rows:
    selected, cells = table_cells(data, SOURCE, spec.input, (column.name for column in columns), extra)
    if needs_label and spec.input.label not in cells:
        raise FeatureError(f"{SOURCE} has no column {spec.input.label!r}. Name its label in input.label.")
    return typed_rows(Frame(selected), cells, spec, needs_label)


def _checked(rows: Rows) -> Rows:
    reason = rows.frame.let(first_reason(rows.checks), "string")
    # Not deterministic, so that Spark cannot move the check below the caller's joins, onto rows that they drop.
    fail = f"raise_error(concat('{REFUSED}a bad row: ', {reason})) IS NULL AND spark_partition_id() >= 0"
    return rows.where(f"{reason} IS NULL OR {fail}")
