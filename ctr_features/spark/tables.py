"""A model's tables, in and out of Spark."""

from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features.job import counts_csv
from ctr_features.job.storage import File, shown
from ctr_features.model.cross_fitting import Count, CrossFitted, Tally
from ctr_features.model.fields import XXH64_SEED
from ctr_features.model.format_1 import WHOLE_LOG
from ctr_features.model.format_2 import ALL_KEYS
from ctr_features.model.history import Totals
from ctr_features.model.joins import joined_table_name
from ctr_features.model.model import Model, damaged
from ctr_features.model.tables import SCHEMAS
from ctr_features.spark import sql
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.parts import write_parts
from ctr_features.spark.sql.steps import TableFrames, by_slot, in_slots
from ctr_features.spark.sql.tallies import own_figures
from ctr_features.spark.storage import HadoopStorage, unglobbed


def write_tables(tables: TableFrames, folder: str) -> dict[str, list[File]]:
    return {
        name: list(
            write_parts(
                HadoopStorage(table.sparkSession), table, f"{folder}/{name}", "parquet", compression="snappy"
            ).values()
        )
        for name, table in tables.items()
    }


def open_tables(spark: SparkSession, model: Model, folder: str) -> dict[str, DataFrame]:
    schemas = SCHEMAS | {joined_table_name(join.slot): join.schema for join in model.joins}
    tables = {
        name: spark.read.schema(", ".join(map(" ".join, schemas[name].items()))).parquet(
            *(unglobbed(f"{folder}/{file}") for file in files)
        )
        for name, files in model.table_files.items()
        if name in schemas
    }
    if not model.checksums:
        _read_every_page(tables, folder)
    if model.has_format_1_tables:
        tables[CrossFitted.table] = _format_1_tallies(model, tables)
    if model.has_format_2_tables:
        tables[Totals.table] = _format_2_totals(model, tables.pop(CrossFitted.table))
    return {name: table for name, table in tables.items() if name != "rates"}


def _read_every_page(tables: TableFrames, folder: str) -> None:
    """Has Parquet verify its page checksums, which are the only ones that a model of format 1 has."""
    for name, table in tables.items():
        try:
            table.write.mode("overwrite").format("noop").save()
        except Exception as error:
            if is_from_spark(error):
                raise damaged(shown(folder), f"the table `{name}` cannot be read") from error
            raise


def _format_1_tallies(model: Model, tables: TableFrames) -> DataFrame:
    counted = [step.slot for step in model.steps if isinstance(step, Count)]
    wanted = {"values": F.col("slot").isin(counted), "rates": F.col("part").isNull()}
    lists = f"array({WHOLE_LOG}) AS parts", "array(count) AS counts", "array(clicks) AS clicks"
    parts = [tables[name].where(wanted[name]).selectExpr("slot", "value", *lists) for name in wanted if name in tables]
    return reduce(DataFrame.union, parts)


def _format_2_totals(model: Model, tallies: DataFrame) -> DataFrame:
    tallies = tallies.selectExpr("slot", "xxhash64(value) AS key", *Tally._fields)
    if ALL_KEYS in model.training:
        slot, lists = model.training[ALL_KEYS]
        columns = [str(slot), f"{XXH64_SEED}L", *(sql.integers(each, "BIGINT") for each in lists)]
        tallies = tallies.union(tallies.sparkSession.range(1).selectExpr(*columns))
    figures = ["own_count", "own_count", "own_clicks", *["CAST(NULL AS BIGINT)"] * 3]
    return own_figures(tallies).selectExpr("slot", "key", "CAST(part AS BIGINT)", *figures).toDF(*SCHEMAS[Totals.table])


def write_counts(storage: HadoopStorage, model: Model, tables: TableFrames, folder: str) -> list[File]:
    if fields := counts_csv.counted_fields(model):
        names = by_slot({slot: field.name for slot, field in fields.items()})
        first_value = by_slot({slot: field.first_value for slot, field in fields.items()})
        rows = in_slots(tables["values"], fields)
        rows = rows.where(f"count > 0 AND (code >= {first_value} OR value = '')").coalesce(1)
        ratio = "format_number(clicks / count, '0.0####')"
        cells = [_spreadsheet_text(names), _spreadsheet_text("value"), "count - clicks", "clicks", "count", ratio]
        lines = rows.sortWithinPartitions("count", "slot", "value").selectExpr(sql.call("concat_ws", ["','", *cells]))
        return list(write_parts(storage, lines, folder, "text", compression="none").values())
    return []


def _spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    quote = sql.literal('"')
    is_formula = f"{sql.matches(text, counts_csv.FORMULA)} AND NOT {sql.matches(text, counts_csv.PLAIN_NUMBER)}"
    text = f"IF({is_formula}, concat({sql.literal(chr(39))}, {text}), {text})"
    needs_quotes = sql.matches(text, counts_csv.NEEDS_QUOTES)
    return f"IF({needs_quotes}, concat({quote}, replace({text}, {quote}, repeat({quote}, 2)), {quote}), {text})"
