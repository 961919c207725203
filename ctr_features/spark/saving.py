"""Models in and out of Hadoop file systems."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from ctr_features import sql
from ctr_features.model.describe import describe
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model
from ctr_features.model.steps import Tags
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.steps import Tables, by_slot
from ctr_features.spark.storage import Storage, shown, unglobbed

BOOSTER_FILE = "xgboost.json"
_SCHEMAS = {
    "values": "slot INT, value STRING, count BIGINT, clicks BIGINT, code INT",
    "rates": "slot INT, value STRING, part INT, count BIGINT, clicks BIGINT",
    "members": "key BIGINT, part INT",
}


def save_model(storage: Storage, model: Model, tables: Tables, booster: Mapping[str, Any] | None, folder: str) -> Model:
    files = {}
    for name, table in tables.items():
        table.write.option("compression", "snappy").parquet(f"{folder}/{name}")
        for number, file in enumerate(sorted(storage.files(f"{folder}/{name}"))):
            storage.move(file.path, f"{folder}/{name}/part-{number:05d}.parquet")
            files[f"{name}/part-{number:05d}.parquet"] = file.size
    if booster:
        storage.write(f"{folder}/{BOOSTER_FILE}", json.dumps(booster))
    model = dataclasses.replace(model, files=files)
    storage.write(f"{folder}/{MODEL_FILE}", model.to_json())
    return model


def load_model(storage: Storage, folder: str) -> tuple[Model, str]:
    """`folder` is a model's own, or the output that holds it."""
    if storage.exists(f"{folder}/model/{MODEL_FILE}"):
        folder = f"{folder}/model"
    if not storage.exists(f"{folder}/{MODEL_FILE}"):
        raise no_model(shown(folder))
    folder = storage.qualified(folder)
    model = Model.from_json(storage.read(f"{folder}/{MODEL_FILE}"), shown(folder))
    model.check_files(
        {file.path.removeprefix(f"{folder}/"): file.size for file in storage.files(folder)}, shown(folder)
    )
    return model, folder


def open_tables(spark: SparkSession, model: Model, folder: str) -> dict[str, DataFrame]:
    paths: dict[str, list[str]] = {}
    for file in model.files:
        paths.setdefault(file.partition("/")[0], []).append(unglobbed(f"{folder}/{file}"))
    return {name: spark.read.schema(_SCHEMAS[name]).parquet(*files) for name, files in paths.items()}


def verify_tables(tables: Tables, folder: str) -> None:
    """Read every page, so that its checksum is tested."""
    for name, table in tables.items():
        try:
            table.write.mode("overwrite").format("noop").save()
        except Exception as error:
            if is_from_spark(error):
                raise damaged(shown(folder), f"the table `{name}` cannot be read") from error
            raise


def write_counts(storage: Storage, model: Model, tables: Tables, scratch: str, path: str) -> None:
    """Each value that a dictionary keeps, by rising count."""
    header = "Field,Value,Neg,Pos,Total,Ratio\n"
    steps = [step for step in model.steps if isinstance(step, Dictionary | Tags)]
    storage.write(f"{scratch}/header", header)
    if steps:
        names = by_slot({step.slot: describe(model, step.inputs[0]) for step in steps})
        is_kept = by_slot({step.slot: getattr(step, "first_value", 1) for step in steps})
        rows = tables["values"].where(f"slot IN ({', '.join(str(step.slot) for step in steps)})")
        rows = rows.where(f"count > 0 AND (code >= {is_kept} OR value = '')").coalesce(1)
        ratio = "format_number(clicks / count, '0.0####')"
        cells = [_spreadsheet_text(names), _spreadsheet_text("value"), "count - clicks", "clicks", "count", ratio]
        lines = rows.sortWithinPartitions("count", "slot", "value").selectExpr(sql.call("concat_ws", ["','", *cells]))
        lines.write.option("compression", "none").text(f"{scratch}/rows")
    parts = [file.path for file in storage.files(f"{scratch}/rows")]
    storage.concatenate([f"{scratch}/header", *parts], f"{scratch}/whole")
    storage.move(f"{scratch}/whole", path)


def _spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    quote = sql.literal('"')
    is_formula = sql.matches(text, r"(?s)(?!-?[0-9.]+\z)[=+@\t\r-].*")
    text = f"IF({is_formula}, concat({sql.literal(chr(39))}, {text}), {text})"
    needs_quotes = sql.matches(text, r'(?s).*[",;\t\r\n].*')
    return f"IF({needs_quotes}, concat({quote}, replace({text}, {quote}, repeat({quote}, 2)), {quote}), {text})"
