"""What a job needs of a file system. A qualified path has its scheme, as in `file:/logs/a.csv`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from glob import escape, glob
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class File(NamedTuple):
    path: str  # qualified
    size: int

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Storage(Protocol):
    """A file that cannot be read or looked for raises `OSError`. Writing a file makes its folders."""

    def qualified(self, path: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def is_folder(self, path: str) -> bool: ...
    def names(self, folder: str) -> list[str]: ...
    def sha256(self, path: str) -> str: ...
    def write_blocks(self, path: str, blocks: Iterable[bytes]) -> File: ...
    def concatenate(self, sources: Iterable[str], target: str) -> File: ...
    def make_folder(self, path: str) -> None: ...
    def move(self, source: str, target: str) -> None: ...
    def delete(self, path: str) -> None: ...
    def delete_if_empty(self, folder: str) -> None: ...

    def files(self, pattern: str) -> list[File]:
        """The files at a path or pattern, and those inside that `is_data`."""

    def version(self, path: str) -> tuple[Any, ...] | None:
        """Something that changes whenever the file is written or replaced. None if there is no such file."""

    def read(self, path: str, most: int = ..., codec: str | None = None) -> bytes:
        """The file's first bytes, unpacked."""

    def write(self, path: str, text: str) -> File:
        return self.write_blocks(path, [text.encode()])

    def is_inside(self, path: str, folder: str) -> bool:
        real, real_folder = (
            str(Path(shown(each)).resolve()) if each.startswith("file:") else each
            for each in map(self.qualified, (path, folder))
        )
        return f"{real}/".startswith(f"{real_folder.rstrip('/')}/")


def shown(path: str) -> str:
    return re.sub("^file:(//(?=/))?", "", path)


def is_data(name: str) -> bool:
    """Whether a file or folder inside a log is part of it. The rule is Spark's."""
    return not name.startswith(("_", ".")) or "=" in name


def local_matches(pattern: str) -> list[Path]:
    """The paths on this machine that match a pattern, which is written as Hadoop's are."""
    if found := re.fullmatch(r"(.*?)(?<!\\)\{([^{}]*)\}(.*)", pattern, re.DOTALL):
        return [path for choice in found[2].split(",") for path in local_matches(found[1] + choice + found[3])]
    plain = re.sub(r"\\(.)", lambda escaped: escape(escaped[1]), shown(pattern).replace("[^", "[!"))
    return [Path(os.path.abspath(path)) for path in glob(plain) if is_data(Path(path).name)]


def files_inside(path: Path) -> Iterator[Path]:
    """The file itself, or the data files of a folder."""
    if not path.is_dir():
        yield path
        return
    for inner in sorted(path.iterdir()):
        if is_data(inner.name):
            yield from files_inside(inner)


def local_version(path: str) -> tuple[int, int] | None:
    """A file's size and time of change. A copy can keep the time of modification, but not that one."""
    try:
        status = os.stat(shown(path))
    except FileNotFoundError:
        return None
    return status.st_size, status.st_ctime_ns


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `map`, on many threads, since a call to an object store is mostly waiting."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))
