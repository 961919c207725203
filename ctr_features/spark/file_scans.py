"""Groups a log's files into scans: one for all the files that share a layout."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.layout import Layout, find_layout
from ctr_features.model.schema import Plan, fold_name
from ctr_features.spark.files import Source
from ctr_features.spark.rows import nested_column
from ctr_features.spark.scans import Scan
from ctr_features.spark.storage import unglobbed
from ctr_features.spark.text_scans import DelimitedScan, JsonScan


def file_scans(spark: SparkSession, sources: Sequence[Source], plan: Plan) -> list[Scan]:
    groups: dict[tuple[Any, ...], list[Source]] = defaultdict(list)
    layouts: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    wanted = {fold_name(name): name for name in (plan.input.label, *(column.name for column in plan.columns))}
    for source in sources:
        base, folders = source.partition_folders
        keys = [unquote(folder.partition("=")[0]) for folder in folders.split("/")[1:]]
        from_folders = {wanted[fold_name(key)]: key for key in keys if fold_name(key) in wanted}
        shape: Any = source.head[0]
        if source.kind == "text":
            in_file = [column for column in plan.columns if column.name not in from_folders]
            shape = find_layout(source.head, source.name, plan.input, in_file)
        group = source.kind, shape, tuple(from_folders.items()), (base, *keys) if from_folders else ()
        groups[group].append(source)
        layouts[group].append(shape)

    scans: list[Scan] = []
    for group, members in groups.items():
        kind, shape, folder_columns, partitioning = group
        options = {"basePath": partitioning[0]} if partitioning else {}
        data = spark.read.load([unglobbed(source.path) for source in members], kind, **options)
        if isinstance(shape, Layout):
            headings = tuple(line for each in layouts[group] for line in each.headings)
            doubtful = frozenset().union(*(each.could_be_rows for each in layouts[group]))
            shape = replace(shape, headings=headings, could_be_rows=doubtful)
            scans.append(DelimitedScan(data, members[0].name, dict(folder_columns), shape))
        elif isinstance(shape, JsonLayout):
            scans.append(JsonScan(data, members[0].name, dict(folder_columns), shape))
        else:
            scans.append(Scan(_with_nanosecond_times(data, shape), members[0].name))
    return scans


def _with_nanosecond_times(data: DataFrame, parquet_schema: str) -> DataFrame:
    """pandas writes times in nanoseconds, which Spark reads as plain integers."""
    for name in re.findall(r"^  \w+ int64 (.+) \(TIMESTAMP\(NANOS", parquet_schema, re.MULTILINE):
        if dict(data.dtypes).get(name) == "bigint":
            data = data.withColumn(
                name, F.timestamp_micros(F.call_function("div", nested_column((name,)), F.lit(1000)))
            )
    return data
