"""Files on any Hadoop file system, from the driver."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from glob import escape, glob
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from ctr_features.errors import FeatureError

Item = TypeVar("Item")
Result = TypeVar("Result")
_COPY_BUFFER = 1 << 20


class File(NamedTuple):
    path: str
    size: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def shown(path: str) -> str:
    return path.removeprefix("file:")


def unglobbed(path: str) -> str:
    """Spark's readers take every path for a pattern."""
    return "".join(f"\\{character}" if character in "\\*?[]{}" else character for character in path)


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """A call to an object store is mostly waiting."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


class Storage:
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

    def is_inside(self, path: str, folder: str) -> bool:
        real, real_folder = (
            str(Path(shown(each)).resolve()) if each.startswith("file:") else each
            for each in map(self.qualified, (path, folder))
        )
        return f"{real}/".startswith(f"{real_folder.rstrip('/')}/")

    def exists(self, path: str) -> bool:
        system, hadoop_path = self._at(path)
        return system.exists(hadoop_path)

    def is_folder(self, path: str) -> bool:
        system, hadoop_path = self._at(path)
        return system.isDirectory(hadoop_path)

    def names(self, folder: str) -> list[str]:
        system, hadoop_path = self._at(folder)
        statuses = system.listStatus(hadoop_path) if system.exists(hadoop_path) else []
        return sorted(status.getPath().getName() for status in statuses)

    def files(self, pattern: str) -> list[File]:
        """The files at a path or pattern. As in Spark, those in a folder that start with `_` or `.` are not data."""
        system, hadoop_path = self._at(pattern)
        if system.exists(hadoop_path):
            return list(self._walk(system, [system.getFileStatus(hadoop_path)]))
        if system.getUri().getScheme() == "file":  # Hadoop's own search fails beside any name with a colon
            local = [Path(path) for each in _unbraced(shown(pattern)) for path in glob(each)]
            statuses = [system.getFileStatus(self.hadoop_path(str(path.absolute()))) for path in local]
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
        """Something that changes whenever the file is written or replaced. None if there is no such file."""
        try:
            if path.startswith("file:"):  # a copy can keep the size and the time of modification, but not this time
                local = Path(shown(path)).stat()
                return local.st_size, local.st_ctime_ns
            system, hadoop_path = self._at(path)
            status = system.getFileStatus(hadoop_path)
        except (FileNotFoundError, Py4JJavaError):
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
        with self.open(path, codec) as stream:
            return bytes(stream.readNBytes(most))

    def blocks(self, path: str, codec: str | None = None) -> Iterator[bytes]:
        if path.startswith("file:") and not codec:  # bytes are slow to cross from Java
            with open(shown(path), "rb") as file:
                yield from iter(lambda: file.read(_COPY_BUFFER), b"")
        else:
            with self.open(path, codec) as stream:
                yield from iter(lambda: bytes(stream.readNBytes(_COPY_BUFFER)), b"")

    def sha256(self, path: str) -> str:
        with self.open(path) as stream:
            return self.jvm.org.apache.commons.codec.digest.DigestUtils.sha256Hex(stream)

    def write(self, path: str, text: str) -> File:
        return self.write_blocks(path, [text.encode()])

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


def _unbraced(pattern: str) -> list[str]:
    """One of Hadoop's patterns, as Python's."""
    if not (found := re.fullmatch(r"(.*?)(?<!\\)\{([^{}]*)\}(.*)", pattern, re.DOTALL)):
        return [re.sub(r"\\(.)", lambda escaped: escape(escaped[1]), pattern.replace("[^", "[!"))]
    return [each for choice in found[2].split(",") for each in _unbraced(found[1] + choice + found[3])]


def _is_data(status: Any) -> bool:
    name = status.getPath().getName()
    return not name.startswith(("_", ".")) or "=" in name
