"""Reads Parquet files that have columns of types that Spark lacks."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructField, StructType

from ctr_features.errors import FeatureError
from ctr_features.logs.names import Path
from ctr_features.model.schema import fold_name
from ctr_features.spark.sql.rows import nested_column


class ParquetSchema(NamedTuple):
    readable: StructType
    nanosecond_times: list[Path]  # Spark reads them as plain integers. pandas writes its times so.

    def with_times(self, data: DataFrame) -> DataFrame:
        for path in self.nanosecond_times:
            time: Column = F.timestamp_micros(F.call_function("div", nested_column(path), F.lit(1000)))
            inner = ".".join(f"`{key.replace('`', '``')}`" for key in path[1:])
            data = data.withColumn(path[0], nested_column(path[:1]).withField(inner, time) if inner else time)
        return data


def parquet_schema(spark: SparkSession, message: Any, wanted: list[str], source: str) -> ParquetSchema:
    """`message` is the file's own schema, in Java. The columns that Spark cannot read are left out, unless wanted."""
    apache: Any = spark._jvm.org.apache  # type: ignore[union-attr]
    settings = spark._jsparkSession.sessionState().conf()
    converter = apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter(settings)
    times: list[Path] = []

    def spark_type(field: Any) -> DataType | None:
        if "(TIME(" in field.toString():  # only some releases have the type, and no recipe can use it
            return None
        try:
            converted = converter.convert(apache.parquet.schema.MessageType("one", [field]))
        except (PySparkException, Py4JJavaError):
            return None
        return StructType.fromJson(json.loads(converted.json()))[0].dataType

    def readable(group: Any, outer: Path) -> Iterator[StructField]:
        for field in group.getFields():
            path, annotation = (*outer, field.getName()), field.getLogicalTypeAnnotation()
            if not (field.isPrimitive() or annotation is not None or field.getRepetition().name() == "REPEATED"):
                if inner := list(readable(field, path)):
                    yield StructField(path[-1], StructType(inner))
            elif (kind := spark_type(field)) is not None:
                if kind.typeName() == "long" and annotation and annotation.toString().startswith("TIMESTAMP(NANOS"):
                    times.append(path)
                yield StructField(path[-1], kind)
            elif fold_name(name := ".".join(path)) in map(fold_name, wanted):
                what = annotation.toString() if annotation else field.toString()
                raise FeatureError(f"{source}: Spark cannot read the column {name!r}, of type {what}. Save it as text.")

    return ParquetSchema(StructType(list(readable(message, ()))), times)
