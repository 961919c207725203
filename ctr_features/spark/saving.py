"""Models in and out of Hadoop file systems."""

import dataclasses
import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.model.cross_fitting import Count, CrossFitted
from ctr_features.model.describe import describe
from ctr_features.model.format_1 import WHOLE_LOG
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model
from ctr_features.model.steps import Tags
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.parts import write_parts
from ctr_features.spark.steps import Tables, by_slot
from ctr_features.spark.storage import File, Storage, in_parallel, shown, unglobbed

BOOSTER_FILE = "xgboost.json"
_SCHEMAS = {
    "values": "slot INT, value STRING, count BIGINT, clicks BIGINT, code INT",
    "tallies": "slot INT, value STRING, parts ARRAY<INT>, counts ARRAY<BIGINT>, clicks ARRAY<BIGINT>",
    "rates": "slot INT, value STRING, part INT, count BIGINT, clicks BIGINT",  # of format 1
}


def stage_model(
    storage: Storage, model: Model, tables: Tables, booster: Mapping[str, Any] | None, scratch: str
) -> tuple[Model, dict[str, File]]:
    """Writes a model's files. Returns the model that lists them, and the files by their names in its folder."""
    files: dict[str, File] = {}
    for name, table in tables.items():
        parts = write_parts(storage, table, f"{scratch}/{name}", "parquet", compression="snappy")
        files |= {f"{name}/part-{number:05d}.parquet": part for number, part in enumerate(parts.values())}
    if booster:
        files[BOOSTER_FILE] = storage.write(f"{scratch}/{BOOSTER_FILE}", json.dumps(booster))
    checksums = dict(zip(files, in_parallel(storage.sha256, [file.path for file in files.values()]), strict=True))
    model = dataclasses.replace(model, files={name: file.size for name, file in files.items()}, checksums=checksums)
    return model, files | {MODEL_FILE: storage.write(f"{scratch}/{MODEL_FILE}", model.to_json())}


def load_model(storage: Storage, folder: str) -> tuple[Model, str]:
    """`folder` is a model's own, or the output that holds it."""
    if storage.exists(f"{folder}/model/{MODEL_FILE}"):
        folder = f"{folder}/model"
    if not storage.exists(f"{folder}/{MODEL_FILE}"):
        raise no_model(shown(folder))
    folder = storage.qualified(folder)
    model = Model.from_json(storage.read(f"{folder}/{MODEL_FILE}"), shown(folder))
    sizes = {file.path.removeprefix(f"{folder}/"): file.size for file in storage.files(folder)}
    try:
        model.check_files(sizes, lambda name: storage.sha256(f"{folder}/{name}"), shown(folder))
    except Py4JJavaError as error:  # Hadoop may have checksums of its own
        raise damaged(shown(folder), "a file cannot be read") from error
    return model, folder


def unsafe_click_rates(remedy: str) -> FeatureError:
    return FeatureError(
        "This model was fitted by release 1.1.0 or earlier, and would give a row that it was "
        f"fitted on a click rate that includes the row's own label. If these are all new rows, {remedy}. "
        "Or fit the model anew, which makes it safe for any row."
    )


def open_tables(spark: SparkSession, model: Model, folder: str) -> dict[str, DataFrame]:
    tables = {
        name: spark.read.schema(_SCHEMAS[name]).parquet(*(unglobbed(f"{folder}/{file}") for file in files))
        for name, files in model.table_files.items()
        if name in _SCHEMAS
    }
    if not model.checksums:
        _read_every_page(tables, folder)
    if model.has_format_1_tables:
        tables[CrossFitted.table] = _format_1_tallies(model, tables)
    return {name: table for name, table in tables.items() if name != "rates"}


def _read_every_page(tables: Tables, folder: str) -> None:
    """Parquet's own checksums are all that a model of format 1 has."""
    for name, table in tables.items():
        try:
            table.write.mode("overwrite").format("noop").save()
        except Exception as error:
            if is_from_spark(error):
                raise damaged(shown(folder), f"the table `{name}` cannot be read") from error
            raise


def _format_1_tallies(model: Model, tables: Tables) -> DataFrame:
    counted = [step.slot for step in model.steps if isinstance(step, Count)]
    wanted = {"values": F.col("slot").isin(counted), "rates": F.col("part").isNull()}
    lists = f"array({WHOLE_LOG}) AS parts", "array(count) AS counts", "array(clicks) AS clicks"
    parts = [tables[name].where(wanted[name]).selectExpr("slot", "value", *lists) for name in wanted if name in tables]
    return reduce(DataFrame.union, parts)


def write_counts(storage: Storage, model: Model, tables: Tables, scratch: str) -> File:
    """Each value that a dictionary keeps, by rising count."""
    parts = [storage.write(f"{scratch}/header", "Field,Value,Neg,Pos,Total,Ratio\n")]
    steps = [step for step in model.steps if isinstance(step, Dictionary | Tags)]
    if steps:
        names = by_slot({step.slot: describe(model, step.inputs[0]) for step in steps})
        is_kept = by_slot({step.slot: getattr(step, "first_value", 1) for step in steps})
        rows = tables["values"].where(f"slot IN ({', '.join(str(step.slot) for step in steps)})")
        rows = rows.where(f"count > 0 AND (code >= {is_kept} OR value = '')").coalesce(1)
        ratio = "format_number(clicks / count, '0.0####')"
        cells = [_spreadsheet_text(names), _spreadsheet_text("value"), "count - clicks", "clicks", "count", ratio]
        lines = rows.sortWithinPartitions("count", "slot", "value").selectExpr(sql.call("concat_ws", ["','", *cells]))
        parts += write_parts(storage, lines, f"{scratch}/rows", "text", compression="none").values()
    return storage.concatenate([part.path for part in parts], f"{scratch}/whole")


def _spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    quote = sql.literal('"')
    is_formula = sql.matches(text, r"(?s)(?!-?[0-9.]+\z)[=+@\t\r-].*")
    text = f"IF({is_formula}, concat({sql.literal(chr(39))}, {text}), {text})"
    needs_quotes = sql.matches(text, r'(?s).*[",;\t\r\n].*')
    return f"IF({needs_quotes}, concat({quote}, replace({text}, {quote}, repeat({quote}, 2)), {quote}), {text})"
