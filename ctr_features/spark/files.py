"""Tells what each input file is from its content, whatever its name."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.heads import HEAD_LINES, head_lines
from ctr_features.logs.kinds import CODECS, START_BYTES, check_is_text, file_kind, unreadable
from ctr_features.spark.failures import java_trace
from ctr_features.spark.parts import write_parts
from ctr_features.spark.storage import File, Storage, in_parallel, shown, unglobbed

_COMPRESSED_NAME = re.compile(r"\.(gz|bz2|zst|zstd|lz4|snappy|deflate)$")
_UNPACK_ABOVE = 8 << 20
_BY_CATALOG = "Give its name in the catalog, as table:database.name, to a Spark that has its package"
_TABLE_MARKERS = {
    "_delta_log": ("a Delta table", "Give it as 'table:delta.`{}`' to a Spark that has Delta Lake"),
    ".hoodie": ("a Hudi table", _BY_CATALOG),
    "_spark_metadata": ("a streaming sink", "Give it as 'table:parquet.`{}`', with json or orc if that is its format"),
}


class Source(NamedTuple):
    file: File
    kind: str  # text, parquet or orc
    codec: str | None
    head: list[str]  # a text file's first lines, or a table file's schema
    path: str  # what Spark reads: the file, or an unpacked copy
    size: int
    is_converted: bool = False

    @property
    def name(self) -> str:
        return shown(self.file.path)

    @property
    def partition_folders(self) -> tuple[str, str]:
        """The path above the file's `/dt=...` folders, and those folders."""
        return _partition_folders(self.path)


def _partition_folders(path: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*?)((?:/[^/=]+=[^/]*)+)(?:/[^/=]+)*/[^/]+", path)
    return (match[1], match[2]) if match else ("", "")


def list_files(storage: Storage, patterns: Sequence[str]) -> list[File]:
    """In name order."""
    files: set[File] = set()
    for pattern in patterns:
        if not (found := storage.files(pattern)):
            cause = "holds no files" if storage.exists(pattern) else "does not exist, and matches no file"
            raise FeatureError(f"{pattern} {cause}. Check the path.")
        files.update(found)
    _refuse_table_folders(storage, files)
    return sorted(files)


def _refuse_table_folders(storage: Storage, files: Iterable[File]) -> None:
    """Such a folder also holds files that were removed or never committed, and only its log says which."""
    folders: set[str] = set()
    for file in files:
        folder = file.path
        while (folder := folder.rpartition("/")[0]).partition(":")[2].strip("/") and folder not in folders:
            folders.add(folder)
        if file.name.endswith(".metadata.json") and file.path.endswith(f"/metadata/{file.name}"):
            raise _table_folder(file.path.removesuffix(f"/metadata/{file.name}"), "an Iceberg table", _BY_CATALOG)

    def refuse(folder: str) -> None:
        for marker, (what, way_in) in _TABLE_MARKERS.items():
            with suppress(Py4JJavaError):  # a folder above the input may be closed to us
                if storage.exists(f"{folder}/{marker}"):
                    raise _table_folder(folder, what, way_in)

    in_parallel(refuse, sorted(folders))


def _table_folder(folder: str, what: str, way_in: str) -> FeatureError:
    return FeatureError(
        f"{shown(folder)} is {what}. Read as plain files, it would give rows that were removed or never committed. "
        f"{way_in.format(shown(folder))}."
    )


def inspect(storage: Storage, file: File, copies: str) -> Source:
    name, path = shown(file.path), file.path
    if ":" in file.name and path.startswith("file:"):  # Hadoop cannot make up the name of its checksum file
        path = storage.concatenate([path], f"{copies}{_partition_folders(path)[1]}/{quote(file.name)}").path
    kind = file_kind(storage.read(path, START_BYTES), name)
    kind, codec = ("text", kind) if kind in CODECS else (kind, None)
    try:
        if kind != "text":
            return Source(file, kind, None, [_schema_text(storage, path, kind)], path, file.size)
        for size in (16_384, 131_072, limits.LINE_BYTES + 2):
            head = storage.read(path, size, codec)
            if len(head) < size or head.count(b"\n") > HEAD_LINES:
                break
    except Py4JJavaError:
        raise unreadable(name) from None
    if codec:
        check_is_text(head, codec, name)
    return Source(file, kind, codec, head_lines(head, len(head) < size, name), path, file.size)


def is_corruption(error: Exception) -> bool:
    signs = r"EOFException|ZipException|DataFormatException|Decompressor|CBZip2|ZstdIO|CRC|ParquetDecodingException"
    return bool(re.search(signs, java_trace(error)))


def parquet_message(storage: Storage, path: str) -> Any:
    """The file's schema, in Java."""
    footer = storage.jvm.org.apache.parquet.hadoop.ParquetFileReader.readFooter(storage.conf, storage.hadoop_path(path))
    return footer.getFileMetaData().getSchema()


def _schema_text(storage: Storage, path: str, kind: str) -> str:
    if kind == "parquet":
        return parquet_message(storage, path).toString()
    orc = storage.jvm.org.apache.orc.OrcFile
    reader = orc.createReader(storage.hadoop_path(path), orc.readerOptions(storage.conf))
    schema = reader.getSchema().toString()
    reader.close()
    return schema


def unpack(spark: SparkSession, storage: Storage, sources: list[Source], cores: int, folder: str) -> list[Source]:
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
        copy = f"{folder}{source.partition_folders[1]}/{number}"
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
