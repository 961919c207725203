"""Groups a log's files into scans: one for all the files that share a layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from ctr_features.job.files import Source, partition_folders
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.layout import Layout
from ctr_features.model.schema import Spec
from ctr_features.spark.read.converting import ConvertedScan
from ctr_features.spark.read.files import parquet_message
from ctr_features.spark.read.parquet_schemas import parquet_schema
from ctr_features.spark.read.scans import Scan
from ctr_features.spark.read.text_scans import DelimitedScan, JsonScan
from ctr_features.spark.storage import HadoopStorage, unglobbed


def file_scans(spark: SparkSession, sources: Sequence[Source], spec: Spec) -> list[Scan]:
    groups: dict[tuple[Any, ...], list[tuple[Source, Any]]] = defaultdict(list)
    for source in sources:
        shape = source.layout(spec) if source.kind == "text" else source.head[0]
        partitioning = (partition_folders(source.path)[0], *source.folder_cells) if source.folder_columns(spec) else ()
        groups[source.kind, source.is_converted, shape, partitioning].append((source, shape))
    return [_scan(spark, *zip(*members, strict=True), spec) for members in groups.values()]  # type: ignore[call-arg]


def _scan(spark: SparkSession, sources: Sequence[Source], shapes: Sequence[Any], spec: Spec) -> Scan:
    first, shape, paths = sources[0], shapes[0], [unglobbed(source.path) for source in sources]
    from_folders = first.folder_columns(spec)
    reader = spark.read.option("basePath", partition_folders(first.path)[0]) if from_folders else spark.read
    if first.kind == "parquet":
        wanted = [spec.input.label, *(column.name for column in spec.columns)]
        schema = parquet_schema(spark, parquet_message(HadoopStorage(spark), first.path), wanted, first.name)
        return Scan(schema.with_times(reader.schema(schema.readable).parquet(*paths)), first.name)
    data = reader.load(paths, first.kind)
    if isinstance(shape, Layout):
        headings = tuple(line for each in shapes for line in each.headings)
        shape = replace(shape, headings=headings, could_be_rows=frozenset().union(*(s.could_be_rows for s in shapes)))
        return (ConvertedScan if first.is_converted else DelimitedScan)(data, first.name, from_folders, shape)
    return JsonScan(data, first.name, from_folders, shape) if isinstance(shape, JsonLayout) else Scan(data, first.name)
