"""Puts a whole result in the place of an earlier one, a file at a time, so that it can be killed at any point.

The plan is written down once the new result is whole in the work folder. From then on the result is safe: any later
run carries the plan out to its end. The earlier manifest goes first, and the new one comes last.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.job.storage import File, Storage, in_parallel, shown

MANIFEST = "manifest.json"
WORK = "_unfinished"
_PLAN = f"{WORK}/commit.json"


def plan_commit(storage: Storage, folder: str, files: Mapping[str, File], obsolete: Collection[str]) -> None:
    """Writes down the moves. `files` include the manifest, and are by their names relative to `folder`."""
    moves = {name: [file.path.removeprefix(f"{folder}/"), file.size] for name, file in files.items()}
    storage.write(f"{folder}/{_PLAN}", json.dumps({"moves": moves, "obsolete": sorted(obsolete)}))


def is_planned(storage: Storage, folder: str) -> bool:
    return read_json(storage, f"{folder}/{_PLAN}") is not None


def finish_commit(storage: Storage, folder: str) -> None:
    """Carries out the plan, if there is one. Each step can safely be repeated after a crash."""
    if plan := read_json(storage, f"{folder}/{_PLAN}"):
        moves = {name: File(f"{folder}/{path}", size) for name, (path, size) in plan["moves"].items()}
        manifest = moves.pop(MANIFEST)
        if storage.exists(manifest.path):
            storage.delete(f"{folder}/{MANIFEST}")
            delete_files(storage, folder, plan["obsolete"])
            move_files(storage, folder, moves)
            if name := first_damaged(storage, folder, {name: file.size for name, file in moves.items()}):
                raise FeatureError(
                    f"The result in {shown(folder)} cannot be finished, as {name} is missing or has changed size. "
                    "Delete what ctr-features wrote there, or give --output a new folder."
                )
            storage.move(manifest.path, f"{folder}/{MANIFEST}")
    storage.delete(f"{folder}/{_PLAN}")


def move_files(storage: Storage, folder: str, files: Mapping[str, File]) -> None:
    """Moves each to its name in `folder`, unless that has been done."""

    def move(name: str) -> None:
        source, target = files[name].path, f"{folder}/{name}"
        if source != target and storage.exists(source):
            storage.delete(target)  # the earlier result's, or a copy that was cut short
            storage.move(source, target)

    for parent in ["", *_parents(files)]:
        storage.make_folder(f"{folder}/{parent}")
    in_parallel(move, files)


def delete_files(storage: Storage, folder: str, names: Iterable[str]) -> None:
    """Deletes files, and the folders that this leaves empty. A name that leads out of `folder` is passed over."""
    inside = [name for name in names if not {"", ".", ".."} & set(name.split("/"))]
    in_parallel(storage.delete, [f"{folder}/{name}" for name in inside])
    for parent in reversed(_parents(inside)):
        storage.delete_if_empty(f"{folder}/{parent}")


def first_damaged(storage: Storage, folder: str, sizes: Mapping[str, int]) -> str | None:
    tops = {name.partition("/")[0] for name in sizes}
    found = {file.path: file.size for top in tops for file in storage.files(f"{folder}/{top}")}
    return next((name for name, size in sizes.items() if found.get(f"{folder}/{name}") != size), None)


def read_json(storage: Storage, path: str) -> dict[str, Any] | None:
    """The JSON object in a file. None if the file is absent, or its writing was cut short."""
    try:
        found = json.loads(storage.read(path))
    except (OSError, ValueError):
        return None
    return found if isinstance(found, dict) else None


def _parents(names: Iterable[str]) -> list[str]:
    return sorted({str(parent) for name in names for parent in PurePosixPath(name).parents[:-1]})
