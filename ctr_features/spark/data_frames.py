"""Fitting and encoding a caller's DataFrame, whose rows have no order to go by."""

import re
import warnings
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.features.click_rate import ClickRate
from ctr_features.formats import FORMATS
from ctr_features.model.model import Model
from ctr_features.model.schema import Column, fold_name
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe
from ctr_features.recipe.fitting import fit_recipe
from ctr_features.spark import roles, writing
from ctr_features.spark.boosting import check_can_train
from ctr_features.spark.engine import SparkEngine
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.fields import Fields
from ctr_features.spark.frame import Frame
from ctr_features.spark.nodes import fresh_name
from ctr_features.spark.rows import Plan, Rows, table_cells, typed_rows
from ctr_features.spark.steps import Tables
from ctr_features.spark.survey import Rider, check_one_kind_of_negative
from ctr_features.spark.values import first_reason

SOURCE = "The DataFrame"
_BAD_ROW = "ctr-features found a bad row: "


class _Warning(Progress):
    def note(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)


def fit(data: DataFrame, recipe: Recipe) -> tuple[Model, Tables, dict[str, Any] | None]:
    has_click_rates = any(isinstance(use.feature, ClickRate) for use in recipe.uses)
    if has_click_rates and not (recipe.input.ids or recipe.input.time):
        raise FeatureError(
            "Click rates on a DataFrame need input.ids or input.time. A Pipeline transforms the rows that it has "
            "just fitted, and they must be told from new rows, or their own labels would leak into their features."
        )
    if recipe.split.holds_out or recipe.split.negative_rate < 1:
        raise FeatureError("A recipe's [split] is for the command line. Remove it, and split the DataFrame yourself.")
    check_can_train(data.sparkSession, recipe.trees and recipe.trees.max_rows)

    rows = _typed(data, recipe, recipe.columns, needs_label=True)
    if recipe.input.ids or has_click_rates:
        rows = replace(rows, identity=_identity(rows, recipe))
    else:
        frame, position = rows.frame.pinned("monotonically_increasing_id()")
        rows = replace(rows, frame=frame, identity=position)
    rows = roles.training_rows(rows, recipe)

    def accept(labels: Any) -> None:
        check_one_kind_of_negative({int(label) for label, _ in labels}, SOURCE, recipe.input.label)

    rider = Rider(_checked(rows), f"CAST({rows.signed_label} AS STRING)", accept)
    engine = SparkEngine(recipe, lambda: rows, SOURCE, _Warning(), rider)
    try:
        model = fit_recipe(recipe, engine)
        tables = engine.tables(model)
        if model.has_click_rates:
            model.training["signature"] = roles.signature(rows, model)
            members = rows.frame.select([_member_key(rows, model), rows.part])
            tables["members"] = members.toDF("key", "part").distinct()
        return model, frozen(tables), engine.booster
    except Exception as error:
        if is_from_spark(error) and (found := re.search(f"{_BAD_ROW}(.*?)(?: SQLSTATE|$)", str(error), re.MULTILINE)):
            raise FeatureError(f"{SOURCE} has a bad row: {found[1]}.") from None
        raise
    finally:
        engine.release()


def frozen(tables: Tables) -> dict[str, DataFrame]:
    """Cut off from their source, which may change or go."""
    return {
        name: table.checkpoint() if table.sparkSession.sparkContext.getCheckpointDir() else table.localCheckpoint()
        for name, table in tables.items()
    }


def transform(data: DataFrame, model: Model, tables: Tables, as_new_rows: bool) -> DataFrame:
    cross_fits = model.has_click_rates and not as_new_rows
    if cross_fits and "members" not in tables:
        raise FeatureError(
            "This model's click rates were fitted on files, whose rows cannot be recognised in a DataFrame. "
            "If it holds none of them, call setAsNewRows(True). Encode the training log with the command line."
        )
    tables = {name: _in_session(data.sparkSession, table) for name, table in tables.items()}
    needed = {column.name for column in model.feature_columns} | set(_identity_columns(model) if cross_fits else ())
    original = fresh_name()
    rows = _checked(
        _typed(data, model, [c for c in model.columns if c.name in needed], False, F.struct("*").alias(original))
    )
    if cross_fits:
        key, part = fresh_name(), fresh_name()
        columns = [original, rows.signed_label, *rows.values.values()]
        names = [original, *(fresh_name() for _ in columns[1:])]
        keyed = rows.frame.select([_member_key(rows, model), *columns]).toDF(key, *names)
        joined = keyed.join(tables["members"].toDF(key, part), key, "left")
        rows = Rows(Frame(joined), dict(zip(rows.values, names[2:], strict=True)), names[1], [], part=part)

    outputs = [
        c
        for c in FORMATS[model.output["format"]](model).columns(Fields(model, tables, rows), rows.label)
        if c.name != "label"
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
    return rows.where(f"{reason} IS NULL OR raise_error(concat({sql.literal(_BAD_ROW)}, {reason})) IS NULL")


def _identity_columns(plan: Plan) -> list[str]:
    return [*plan.input.ids, *filter(None, [plan.input.time])]


def _identity(rows: Rows, plan: Plan) -> str:
    """With a time and no id, rows of one time are told apart by their other columns."""
    names = plan.input.ids or list(rows.values)
    return sql.call("xxhash64", (f"coalesce(CAST({rows.values[name]} AS STRING), '')" for name in names))


def _member_key(rows: Rows, model: Model) -> str:
    """With the row's content, so that a new row that reuses an id is still new."""
    return sql.call(
        "xxhash64", [roles.row_hash(rows, model), *(rows.values[name] for name in _identity_columns(model))]
    )
