"""Encodes rows and writes them in order."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from ctr_features import sql
from ctr_features.formats.base import Format, OutputColumn, TextFormat
from ctr_features.report.sample import Sample
from ctr_features.spark.fields import Fields
from ctr_features.spark.parts import Parts, write_parts
from ctr_features.spark.probes import probe, sample_rows
from ctr_features.spark.rows import Rows
from ctr_features.spark.steps import Tables
from ctr_features.spark.storage import Storage

SUFFIXES = {"none": "", "gzip": ".gz", "bzip2": ".bz2"}


class Written(NamedTuple):
    rows: int
    labelled: int
    clicks: int
    sample: Sample


def id_columns(rows: Rows) -> list[OutputColumn]:
    spelled = {"text": "nullif({}, '')", "big_integer": "nullif({}, '')", "time": "timestamp_seconds({})"}
    return [OutputColumn(c.name, spelled.get(c.type, "{}").format(rows.values[c.name])) for c in rows.ids]


def named(columns: Sequence[OutputColumn]) -> list[Column]:
    """Give the columns of a `Frame.select` their names and, for vectors, their type."""
    selected = []
    for position, column in enumerate(columns):
        value = F.col(f"_out{position}")
        if column.is_vector:
            from pyspark.ml.linalg import VectorUDT  # it needs numpy, which text formats do not

            value = F.from_json(value, StructType([StructField("vector", VectorUDT())]))["vector"]
        selected.append(value.alias(column.name))
    return selected


def encoded(output: Format, tables: Tables, rows: Rows, expected_rows: int) -> tuple[DataFrame, Observation]:
    """The output's rows, and their figures, which are gathered as they pass."""
    fields = Fields(output.model, tables, rows)
    columns = output.columns(fields, rows.label)
    if not isinstance(output, TextFormat):
        columns = id_columns(rows) + columns
    share = sample_rows(output.model) / max(1, expected_rows)
    is_sampled = rows.frame.let(
        f"{sql.uniform(rows.identity, output.model.seed, 'report')} < {sql.double(share)}", "boolean"
    )
    observation = Observation()

    def watch(data: DataFrame, watched: list[str]) -> DataFrame:
        label, sampled = watched
        figures = [
            "count(1)",
            f"count({label})",
            f"coalesce(sum({label}), 0)",
            f"array_join(collect_list({sampled}), '\n')",
        ]
        return data.observe(
            observation, *(F.expr(figure).alias(name) for name, figure in zip(Written._fields, figures, strict=True))
        )

    watched = [rows.label, f"IF({is_sampled}, {probe(fields)}, NULL)"]
    return rows.frame.select([column.sql for column in columns], watched, watch).select(named(columns)), observation


def write_rows(
    storage: Storage, output: Format, tables: Tables, rows: Rows, expected_rows: int, folder: str | None
) -> tuple[Written, Parts]:
    """With no folder, only the figures are gathered."""
    data, observation = encoded(output, tables, rows, expected_rows)
    compression, parts = output.model.output["compression"], {}
    if folder is None:
        data.write.mode("overwrite").format("noop").save()
    elif isinstance(output, TextFormat):
        parts = write_parts(storage, data, folder, "text", compression=compression)
    else:
        parts = write_parts(storage, data, folder, "parquet", compression="snappy" if compression == "none" else "gzip")
    seen = observation.get
    return Written(seen["rows"], seen["labelled"], seen["clicks"], Sample(output.model, seen["sample"])), parts


def write_ids(storage: Storage, rows: Rows, folder: str, compression: str) -> Parts:
    """JSON lines: an id stays exact text, and one with a line break still takes one line."""
    columns = id_columns(rows)
    data = rows.frame.select([column.sql for column in columns]).select(named(columns))
    return write_parts(storage, data, folder, "json", compression=compression, ignoreNullFields="false")
