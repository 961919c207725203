"""The files of this machine."""

import bz2
import gzip
import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctr_features.job.storage import File, Storage, files_inside, local_matches, local_version, shown

_ARROW_CODECS = {"gzip": "gzip", "bzip2": "bz2", "zstd": "zstd"}
_GZIP_LEVEL = 3  # several times as fast as the usual 6, for files that are a little larger


class LocalStorage(Storage):
    def qualified(self, path: str) -> str:
        return f"file:{_local(path)}"

    def exists(self, path: str) -> bool:
        return _local(path).exists()

    def is_folder(self, path: str) -> bool:
        return _local(path).is_dir()

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(_local(folder))) if self.is_folder(folder) else []

    def files(self, pattern: str) -> list[File]:
        roots = [_local(pattern)] if self.exists(pattern) else local_matches(pattern)
        return [self._file(path) for root in roots for path in files_inside(root)]

    def version(self, path: str) -> tuple[Any, ...] | None:
        return local_version(path)

    def open(self, path: str, codec: str | None = None) -> Any:
        stream = pa.OSFile(os.fspath(_local(path)))
        return pa.CompressedInputStream(stream, _ARROW_CODECS[codec]) if codec else stream

    def read(self, path: str, most: int | None = None, codec: str | None = None) -> bytes:
        with self.open(path, codec) as stream:
            return stream.read(most)

    def sha256(self, path: str) -> str:
        with _local(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def create(self, path: str) -> Any:
        _local(path).parent.mkdir(parents=True, exist_ok=True)
        return _local(path).open("wb")

    def write_blocks(self, path: str, blocks: Iterable[Any], compression: str = "none") -> File:
        with self.create(path) as file, _packing(file, compression) as stream:
            for block in blocks:
                stream.write(block)
        return self._file(_local(path))

    def concatenate(self, sources: Iterable[str], target: str) -> File:
        with self.create(target) as output:
            for source in sources:
                with _local(source).open("rb") as file:
                    shutil.copyfileobj(file, output, 1 << 20)
        return self._file(_local(target))

    def make_folder(self, path: str) -> None:
        _local(path).mkdir(parents=True, exist_ok=True)

    def move(self, source: str, target: str) -> None:
        shutil.move(_local(source), _local(target))

    def delete(self, path: str) -> None:
        if (local := _local(path)).is_dir() and not local.is_symlink():
            shutil.rmtree(local)
        else:
            local.unlink(missing_ok=True)

    def delete_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            _local(folder).rmdir()

    def _file(self, path: Path) -> File:
        return File(f"file:{path}", path.stat().st_size)


def _local(path: str) -> Path:
    return Path(os.path.abspath(shown(path)))


def _packing(file: Any, compression: str) -> Any:
    if compression == "gzip":  # with no name and no date, so that the bytes repeat
        return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
    return bz2.BZ2File(file, "wb") if compression == "bzip2" else nullcontext(file)
