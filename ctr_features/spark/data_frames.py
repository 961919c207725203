"""Fitting and encoding a caller's DataFrame, whose rows have no order to go by."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS
from ctr_features.model.model import Model
from ctr_features.model.schema import Column, Plan, fold_name
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe
from ctr_features.recipe.fitting import fit_recipe
from ctr_features.spark import writing
from ctr_features.spark.boosting import check_can_train
from ctr_features.spark.engine import SparkEngine
from ctr_features.spark.failures import REFUSED, refusal
from ctr_features.spark.fields import Fields
from ctr_features.spark.frame import Frame
from ctr_features.spark.nodes import fresh_name
from ctr_features.spark.rows import Rows, table_cells, typed_rows
from ctr_features.spark.steps import Tables
from ctr_features.spark.survey import Rider, check_one_kind_of_negative
from ctr_features.spark.values import first_reason

SOURCE = "The DataFrame"


class _Warning(Progress):
    def note(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)


def fit(data: DataFrame, recipe: Recipe) -> tuple[Model, Tables, dict[str, Any] | None]:
    if recipe.split.holds_out or recipe.split.negative_rate < 1:
        raise FeatureError("A recipe's [split] is for the command line. Remove it, and split the DataFrame yourself.")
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

    rider = Rider(_checked(rows), f"CAST({rows.signed_label} AS STRING)", accept)
    engine = SparkEngine(recipe, lambda: rows, SOURCE, _Warning(), rider)
    try:
        model = fit_recipe(recipe, engine)
        return model, frozen(engine.tables(model)), engine.booster
    except Exception as error:
        if reason := refusal(error):
            raise FeatureError(f"{SOURCE} has {reason}.") from None
        raise
    finally:
        engine.release()


def frozen(tables: Tables) -> dict[str, DataFrame]:
    """Cut off from their source, which may change or go."""
    return {
        name: table.checkpoint() if table.sparkSession.sparkContext.getCheckpointDir() else table.localCheckpoint()
        for name, table in tables.items()
    }


def transform(data: DataFrame, model: Model, tables: Tables, formats: Sequence[str]) -> DataFrame:
    """`data` with the columns of each format added."""
    tables = {name: _in_session(data.sparkSession, table) for name, table in tables.items()}
    original = fresh_name()
    rows = _checked(_typed(data, model, model.feature_columns, False, F.struct("*").alias(original)))
    outputs = [
        column
        for name in formats
        for column in FORMATS[name](model).columns(Fields(model, tables, rows), rows.label)
        if column.name != "label"
    ]
    if taken := [column.name for column in outputs if fold_name(column.name) in map(fold_name, data.columns)]:
        raise FeatureError(f"{SOURCE} already has a column {taken[0]!r}. Rename it, or the recipe's group.")
    encoded = rows.frame.select([*(column.sql for column in outputs), original])
    return encoded.select(f"_out{len(outputs)}.*", *writing.named(outputs))


def _in_session(spark: SparkSession, table: DataFrame) -> DataFrame:
    """A model may have been fitted or loaded in another session. A union belongs to its first part's."""
    return spark.range(1).select(*(F.lit(None).alias(name) for name in table.columns)).limit(0).union(table)


def _typed(data: DataFrame, plan: Plan, columns: list[Column], needs_label: bool, *extra: Any) -> Rows:
    selected, cells = table_cells(data, SOURCE, plan.input, (column.name for column in columns), extra)
    if needs_label and plan.input.label not in cells:
        raise FeatureError(f"{SOURCE} has no column {plan.input.label!r}. Name its label in input.label.")
    return typed_rows(Frame(selected), cells, plan, needs_label)


def _checked(rows: Rows) -> Rows:
    reason = rows.frame.let(first_reason(rows.checks), "string")
    # Not deterministic, so that Spark cannot move the check below the caller's joins, onto rows that they drop.
    fail = f"raise_error(concat('{REFUSED}a bad row: ', {reason})) IS NULL AND spark_partition_id() >= 0"
    return rows.where(f"{reason} IS NULL OR {fail}")
