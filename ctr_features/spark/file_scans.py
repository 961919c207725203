"""Groups a log's files into scans: one for all the files that share a layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from ctr_features.logs.json_lines import JsonLayout, json_shape
from ctr_features.logs.layout import Layout, find_layout, is_json_log
from ctr_features.model.schema import Plan, fold_name
from ctr_features.spark.converting import ConvertedScan
from ctr_features.spark.files import Source, parquet_message
from ctr_features.spark.parquet_schemas import parquet_schema
from ctr_features.spark.scans import Scan
from ctr_features.spark.storage import Storage, unglobbed
from ctr_features.spark.text_scans import DelimitedScan, JsonScan


def file_scans(spark: SparkSession, sources: Sequence[Source], plan: Plan) -> list[Scan]:
    groups: dict[tuple[Any, ...], list[tuple[Source, Any]]] = defaultdict(list)
    for source in sources:
        base, _ = source.partition_folders
        from_folders = _folder_columns(source, plan)
        shape = text_layout(source, plan) if source.kind == "text" else source.head[0]
        partitioning = (base, *_folder_keys(source)) if from_folders else ()
        groups[source.kind, source.is_converted, shape, partitioning].append((source, shape))
    return [_scan(spark, *zip(*members, strict=True), plan) for members in groups.values()]  # type: ignore[call-arg]


def text_layout(source: Source, plan: Plan) -> Layout | JsonLayout:
    from_folders = _folder_columns(source, plan)
    return find_layout(source.head, source.name, plan.input, [c for c in plan.columns if c.name not in from_folders])


def column_names(spark: SparkSession, source: Source, plan: Plan) -> list[str]:
    """Those at the top level, found with no need of the plan's ids."""
    if source.kind != "text":
        names = _scan(spark, [source], source.head, plan).data.columns
    elif is_json_log(source.head, source.name):
        names = list(json_shape(source.head))
    else:
        wanted = [c for c in plan.columns if c.name not in (*plan.input.ids, *_folder_columns(source, plan))]
        layout = find_layout(source.head, source.name, plan.input, wanted)
        names = [name.strip() for name in layout.names] if isinstance(layout, Layout) else []
    return [*names, *_folder_keys(source)]


def _scan(spark: SparkSession, sources: Sequence[Source], shapes: Sequence[Any], plan: Plan) -> Scan:
    first, shape, paths = sources[0], shapes[0], [unglobbed(source.path) for source in sources]
    from_folders = _folder_columns(first, plan)
    reader = spark.read.option("basePath", first.partition_folders[0]) if from_folders else spark.read
    if first.kind == "parquet":
        schema = parquet_schema(spark, parquet_message(Storage(spark), first.path), _wanted(plan), first.name)
        return Scan(schema.with_times(reader.schema(schema.readable).parquet(*paths)), first.name)
    data = reader.load(paths, first.kind)
    if isinstance(shape, Layout):
        headings = tuple(line for each in shapes for line in each.headings)
        shape = replace(shape, headings=headings, could_be_rows=frozenset().union(*(s.could_be_rows for s in shapes)))
        return (ConvertedScan if first.is_converted else DelimitedScan)(data, first.name, from_folders, shape)
    return JsonScan(data, first.name, from_folders, shape) if isinstance(shape, JsonLayout) else Scan(data, first.name)


def _wanted(plan: Plan) -> list[str]:
    return [plan.input.label, *(column.name for column in plan.columns)]


def _folder_keys(source: Source) -> list[str]:
    return [unquote(folder.partition("=")[0]) for folder in source.partition_folders[1].split("/")[1:]]


def _folder_columns(source: Source, plan: Plan) -> dict[str, str]:
    """The keys of the file's `key=value` folders, by the recipe's names for them."""
    wanted = {fold_name(name): name for name in _wanted(plan)}
    return {wanted[fold_name(key)]: key for key in _folder_keys(source) if fold_name(key) in wanted}
