"""Files that Spark cannot read as they are, or cannot read at all."""

import re
from contextlib import closing
from typing import Any
from urllib.parse import quote

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from ctr_features.job.files import Source, partition_folders
from ctr_features.job.storage import File, in_parallel
from ctr_features.logs.kinds import CODECS, unreadable
from ctr_features.spark.failures import java_trace
from ctr_features.spark.parts import write_parts
from ctr_features.spark.storage import HadoopStorage, unglobbed

_COMPRESSED_NAME = re.compile(r"\.(gz|bz2|zst|zstd|lz4|snappy|deflate)$")
_UNPACK_ABOVE = 8 << 20


def readable_path(storage: HadoopStorage, file: File, copies: str) -> str:
    """Hadoop cannot open a local file with a colon in its name, as it cannot name that file's checksums."""
    if ":" in file.name and file.path.startswith("file:"):
        return storage.concatenate([file.path], f"{copies}{partition_folders(file.path)[1]}/{quote(file.name)}").path
    return file.path


def is_corruption(error: Exception) -> bool:
    signs = r"EOFException|ZipException|DataFormatException|Decompressor|CBZip2|ZstdIO|CRC|ParquetDecodingException"
    return bool(re.search(signs, java_trace(error)))


def parquet_message(storage: HadoopStorage, path: str) -> Any:
    """The file's schema, in Java."""
    footer = storage.jvm.org.apache.parquet.hadoop.ParquetFileReader.readFooter(storage.conf, storage.hadoop_path(path))
    return footer.getFileMetaData().getSchema()


def with_schema(storage: HadoopStorage, source: Source) -> Source:
    """A Parquet or ORC file's `head` becomes its schema, so that files of one schema are read together."""
    try:
        if source.kind == "parquet":
            return source._replace(head=[parquet_message(storage, source.path).toString()])
        if source.kind == "orc":
            orc = storage.jvm.org.apache.orc.OrcFile
            with closing(orc.createReader(storage.hadoop_path(source.path), orc.readerOptions(storage.conf))) as reader:
                return source._replace(head=[reader.getSchema().toString()])
    except Py4JJavaError:
        raise unreadable(source.name) from None
    return source


def unpack(spark: SparkSession, storage: HadoopStorage, sources: list[Source], cores: int, folder: str) -> list[Source]:
    """Make plain copies of files that Spark would misread by their names, or read on one core in every pass."""
    total = sum(source.size for source in sources)
    has_zstd = tuple(map(int, spark.version.split(".")[:2])) >= (4, 1)

    def readable(numbered: tuple[int, Source]) -> Source:
        number, source = numbered
        name = source.path.rpartition("/")[2]
        suffix = _COMPRESSED_NAME.search(name) if source.kind == "text" else None
        is_misnamed = name.startswith(("_", ".")) or (suffix and suffix[0]) != CODECS.get(source.codec or "")
        is_unknown = source.codec == "zstd" and not has_zstd
        is_large = cores > 1 and source.size > max(_UNPACK_ABOVE, total / cores / 2)
        if not (is_misnamed or is_unknown or (is_large and source.codec in ("gzip", "zstd"))):
            return source
        copy = f"{folder}{partition_folders(source.path)[1]}/{number}"
        try:
            if is_misnamed or is_unknown:
                storage.concatenate([source.path], f"{copy}/data", source.codec)
            else:
                write_parts(storage, spark.read.text(unglobbed(source.path)), copy, "text", compression="none")
        except Exception as error:
            if is_corruption(error):
                raise unreadable(source.name) from None
            raise
        [plain] = storage.files(copy)
        return source._replace(codec=None, path=plain.path, size=plain.size)

    return in_parallel(readable, enumerate(sources))
