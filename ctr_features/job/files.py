"""Lists a log's files, and tells what each is from its content, whatever its name."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from ctr_features import limits
from ctr_features.errors import FeatureError, NoInput
from ctr_features.job.storage import File, Storage, in_parallel, shown
from ctr_features.logs.heads import HEAD_LINES, head_lines
from ctr_features.logs.json_lines import JsonLayout, json_shape
from ctr_features.logs.kinds import CODECS, START_BYTES, check_is_text, file_kind, unreadable
from ctr_features.logs.layout import Layout, find_layout, is_json_log
from ctr_features.model.schema import Spec, fold_name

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
    head: list[str]  # a text file's first lines
    path: str  # what the engine reads: the file, or a copy of it
    size: int
    is_converted: bool = False

    @property
    def name(self) -> str:
        return shown(self.file.path)

    @property
    def folder_cells(self) -> dict[str, str]:
        """What the file's `key=value` folders say."""
        return folder_cells(partition_folders(self.path)[1].split("/"))

    def folder_columns(self, spec: Spec) -> dict[str, str]:
        """The keys of those folders that the recipe uses, by its names for them."""
        wanted = {fold_name(name): name for name in (spec.input.label, *(column.name for column in spec.columns))}
        return {wanted[fold_name(key)]: key for key in self.folder_cells if fold_name(key) in wanted}

    def layout(self, spec: Spec) -> Layout | JsonLayout:
        from_folders = self.folder_columns(spec)
        return find_layout(self.head, self.name, spec.input, [c for c in spec.columns if c.name not in from_folders])

    def text_names(self, spec: Spec) -> list[str]:
        """A text file's columns at the top level, found with no need of the recipe's ids."""
        if is_json_log(self.head, self.name):
            return list(json_shape(self.head))
        wanted = [c for c in spec.columns if c.name not in (*spec.input.ids, *self.folder_columns(spec))]
        layout = find_layout(self.head, self.name, spec.input, wanted)
        return [name.strip() for name in layout.names] if isinstance(layout, Layout) else []


def folder_cells(folders: Iterable[str]) -> dict[str, str]:
    """The cells that folders named `key=value` give, by key."""
    pairs = (folder.partition("=") for folder in folders if "=" in folder)
    return {unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in pairs}


def partition_folders(path: str) -> tuple[str, str]:
    """The path above a file's `/dt=...` folders, and those folders."""
    match = re.fullmatch(r"(.*?)((?:/[^/=]+=[^/]*)+)(?:/[^/=]+)*/[^/]+", path)
    return (match[1], match[2]) if match else ("", "")


def list_files(storage: Storage, patterns: Sequence[str]) -> list[File]:
    """The files of some paths and patterns, in name order."""
    files: set[File] = set()
    for pattern in patterns:
        if not (found := storage.files(pattern)):
            cause = "holds no files" if storage.exists(pattern) else "does not exist, and matches no file"
            raise NoInput(f"{pattern} {cause}. Check the path.")
        files.update(found)
    _refuse_table_folders(storage, files)
    return sorted(files)


def _refuse_table_folders(storage: Storage, files: Iterable[File]) -> None:
    """Refuses a Delta table or the like. Its folder also holds files that were removed or never committed."""
    folders: set[str] = set()
    for file in files:
        folder = file.path
        while (folder := folder.rpartition("/")[0]).partition(":")[2].strip("/") and folder not in folders:
            folders.add(folder)
        if file.name.endswith(".metadata.json") and file.path.endswith(f"/metadata/{file.name}"):
            raise _table_folder(file.path.removesuffix(f"/metadata/{file.name}"), "an Iceberg table", _BY_CATALOG)

    def refuse(folder: str) -> None:
        for marker, (what, way_in) in _TABLE_MARKERS.items():
            with suppress(OSError):  # a folder above the input may be closed to us
                if storage.exists(f"{folder}/{marker}"):
                    raise _table_folder(folder, what, way_in)

    in_parallel(refuse, sorted(folders))


def _table_folder(folder: str, what: str, way_in: str) -> FeatureError:
    return FeatureError(
        f"{shown(folder)} is {what}. Read as plain files, it would give rows that were removed or never committed. "
        f"{way_in.format(shown(folder))}."
    )


def inspect(storage: Storage, file: File, path: str) -> Source:
    """Finds what a file is from its start. `path` is the file's own, or that of a copy."""
    name = shown(file.path)
    kind = file_kind(storage.read(path, START_BYTES), name)
    if kind in ("parquet", "orc"):
        return Source(file, kind, None, [], path, file.size)
    codec = kind if kind in CODECS else None
    try:
        for size in (16_384, 131_072, limits.LINE_BYTES + 2):
            head = storage.read(path, size, codec)
            if len(head) < size or head.count(b"\n") > HEAD_LINES:
                break
    except OSError:
        raise unreadable(name) from None
    if codec:
        check_is_text(head, codec, name)
    return Source(file, "text", codec, head_lines(head, len(head) < size, name), path, file.size)
