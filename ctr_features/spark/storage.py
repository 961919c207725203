"""Files on any Hadoop file system, from the driver."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from ctr_features.errors import FeatureError
from ctr_features.job.storage import File, Storage, is_data, local_matches, local_version, shown

_COPY_BUFFER = 1 << 20


def unglobbed(path: str) -> str:
    """Escapes a path, as Spark's readers take every path for a pattern."""
    return "".join(f"\\{character}" if character in "\\*?[]{}" else character for character in path)


class HadoopStorage(Storage):
    def __init__(self, spark: SparkSession) -> None:
        jvm: Any = spark._jvm
        self.jvm = jvm
        self.conf = spark.sparkContext._jsc.hadoopConfiguration()
        self.hadoop_path = self.jvm.org.apache.hadoop.fs.Path

    def _at(self, path: str) -> tuple[Any, Any]:
        # Hadoop takes whatever comes before a colon for a scheme, and cannot name the checksums of a file with one.
        has_colon = ":" in re.sub(r"^\w+:/", "", path)
        hadoop_path = self.hadoop_path(_resolvable(path))
        system = hadoop_path.getFileSystem(self.conf)
        return system.getRaw() if has_colon and system.getUri().getScheme() == "file" else system, hadoop_path

    def qualified(self, path: str) -> str:
        system, hadoop_path = self._at(path)
        return system.makeQualified(hadoop_path).toString()

    def exists(self, path: str) -> bool:
        system, hadoop_path = self._at(path)
        with _as_os_error(path):
            return system.exists(hadoop_path)

    def is_folder(self, path: str) -> bool:
        system, hadoop_path = self._at(path)
        return system.isDirectory(hadoop_path)

    def names(self, folder: str) -> list[str]:
        system, hadoop_path = self._at(folder)
        statuses = system.listStatus(hadoop_path) if system.exists(hadoop_path) else []
        return sorted(status.getPath().getName() for status in statuses)

    def files(self, pattern: str) -> list[File]:
        system, hadoop_path = self._at(pattern)
        if system.exists(hadoop_path):
            return list(self._walk(system, [system.getFileStatus(hadoop_path)]))
        if system.getUri().getScheme() == "file":  # Hadoop's own search fails beside any name with a colon
            statuses = [system.getFileStatus(self.hadoop_path(str(path))) for path in local_matches(pattern)]
        else:
            statuses = system.globStatus(hadoop_path) or []
        return list(self._walk(system, filter(_is_data, statuses)))

    def _walk(self, system: Any, statuses: Iterable[Any]) -> Iterator[File]:
        for status in statuses:
            if status.isDirectory():
                yield from self._walk(system, filter(_is_data, system.listStatus(status.getPath())))
            else:
                yield File(status.getPath().toString(), status.getLen())

    def version(self, path: str) -> tuple[Any, ...] | None:
        if path.startswith("file:"):
            return local_version(path)
        try:
            system, hadoop_path = self._at(path)
            status = system.getFileStatus(hadoop_path)
        except Py4JJavaError:
            if self.exists(path):
                raise
            return None
        return status.getLen(), status.getModificationTime(), status.getEtag() if "getEtag" in dir(status) else None

    def open(self, path: str, codec: str | None = None) -> Any:
        system, hadoop_path = self._at(path)
        stream = system.open(hadoop_path)
        if codec == "zstd":  # Hadoop's own codec needs a native library
            stream = self.jvm.com.github.luben.zstd.ZstdInputStream(stream)
        elif codec:
            factory = self.jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self.conf)
            # Buffered, as Hadoop 3.3's bzip2 stream fails on a read of no bytes.
            stream = self.jvm.java.io.BufferedInputStream(factory.getCodecByName(codec).createInputStream(stream))
        return closing(stream)

    def read(self, path: str, most: int = 2**31 - 9, codec: str | None = None) -> bytes:
        if not self.exists(path):
            raise FileNotFoundError(path)
        with _as_os_error(path), self.open(path, codec) as stream:
            return bytes(stream.readNBytes(most))

    def blocks(self, path: str, codec: str | None = None) -> Iterator[bytes]:
        if path.startswith("file:") and not codec:  # bytes are slow to cross from Java
            with open(shown(path), "rb") as file:
                yield from iter(lambda: file.read(_COPY_BUFFER), b"")
        else:
            with self.open(path, codec) as stream:
                yield from iter(lambda: bytes(stream.readNBytes(_COPY_BUFFER)), b"")

    def sha256(self, path: str) -> str:
        with _as_os_error(path), self.open(path) as stream:
            return self.jvm.org.apache.commons.codec.digest.DigestUtils.sha256Hex(stream)

    def write_blocks(self, path: str, blocks: Iterable[bytes]) -> File:
        system, hadoop_path = self._at(path)
        size = 0
        with closing(system.create(hadoop_path, True)) as stream:
            for block in blocks:
                stream.write(bytearray(block))
                size += len(block)
        return File(path, size)

    def concatenate(self, sources: Iterable[str], target: str, codec: str | None = None) -> File:
        system, hadoop_path = self._at(target)
        with closing(system.create(hadoop_path, True)) as output:
            for source in sources:
                with self.open(source, codec) as stream:
                    self.jvm.org.apache.hadoop.io.IOUtils.copyBytes(stream, output, _COPY_BUFFER, False)
        return File(target, system.getFileStatus(hadoop_path).getLen())

    def make_folder(self, path: str) -> None:
        system, hadoop_path = self._at(path)
        if not system.mkdirs(hadoop_path):
            raise FeatureError(f"Cannot create {shown(path)}. Check the path and your permissions.")

    def move(self, source: str, target: str) -> None:
        system, hadoop_path = self._at(source)
        if not system.rename(hadoop_path, self.hadoop_path(target)):
            raise FeatureError(f"Cannot move {shown(source)} to {shown(target)}. Check your permissions.")

    def delete(self, path: str) -> None:
        system, hadoop_path = self._at(path)
        system.delete(hadoop_path, True)

    def delete_if_empty(self, folder: str) -> None:
        system, hadoop_path = self._at(folder)
        with suppress(Py4JJavaError):  # the file system refuses, so a file that has only just come is safe too
            system.delete(hadoop_path, False)


def _resolvable(path: str) -> str:
    return f"./{path}" if re.match("[^/]*:(?!/)", path) else path


def _is_data(status: Any) -> bool:
    return is_data(status.getPath().getName())


@contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        raise OSError(f"{shown(path)} cannot be read: {error.java_exception.getMessage()}") from error
