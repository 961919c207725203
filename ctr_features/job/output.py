"""The output folder. Only its manifest says that a result is whole, and only files that one lists are ever replaced."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ctr_features.errors import FeatureError, ResultExists, WrongCommand
from ctr_features.job import commit
from ctr_features.job.commit import MANIFEST, WORK
from ctr_features.job.lock import FolderLock
from ctr_features.job.storage import File, Storage, in_parallel, shown

TOOL = "ctr-features"
_SAVED_MODEL = f"{WORK}/saved-model.json"  # where an unfinished run has put its model, and what it was fitted from
# Up to release 1.1.0, a manifest listed folders, and not the files in them.
_WRITTEN_BY_1_1 = re.compile(
    r"[^/]+|([^/]+)/part-[0-9]{5,}-\1\.(ffm|svm|txt|jsonl|parquet)(\.gz|\.bz2)?|rejected/(train|valid|test|data)\.jsonl"
    r"|model/((model|xgboost)\.json|(values|rates)/part-[0-9]{5}\.parquet)"
)


class OutputFolder:
    """A run builds its files in `scratch`, adds each under its name in the result, and then commits."""

    def __init__(self, storage: Storage, path: str, overwrite: bool, note: Callable[[str], None]) -> None:
        self.storage, self.path, self.overwrite = storage, storage.qualified(path), overwrite
        self.work = f"{self.path}/{WORK}"
        self._lock = FolderLock(storage, self.work, note)
        self.scratch = f"{self.work}/scratch/{self._lock.name}"  # a dead run's executors may still write to theirs
        self._files: dict[str, File] = {}
        self._earlier_files: set[str] = set()
        self._existed, self._was_interrupted = storage.exists(self.path), storage.exists(self.work)
        if self._existed and not storage.is_folder(self.path):
            raise WrongCommand(f"{shown(self.path)} is a file. Give --output a new folder.")
        if not self._was_interrupted:
            if self._manifest():
                self._check_may_overwrite()
            elif set(storage.names(self.path)) - {WORK}:
                raise WrongCommand(
                    f"{shown(self.path)} already exists, and {TOOL} did not write it, so even --overwrite leaves "
                    "it alone. Give --output a new folder."
                )

    def protect(self, paths: Iterable[str], what: str) -> None:
        for path in paths:
            if self.storage.is_inside(path, self.path):
                raise WrongCommand(f"{shown(self.path)} holds {what}, {shown(path)}. Give --output another folder.")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Shuts other runs out, and first finishes any commit that was cut short."""
        try:
            with self._lock.held():
                commit.finish_commit(self.storage, self.path)
                self.storage.delete(f"{self.work}/scratch")
                try:
                    yield
                finally:
                    with suppress(Exception):  # Spark may be gone; then the next run clears up
                        if not commit.is_planned(self.storage, self.path):
                            self.storage.delete(self.scratch)
                            self.storage.delete_if_empty(f"{self.work}/scratch")
        finally:
            with suppress(Exception):
                self.storage.delete_if_empty(self.work)
                if not self._existed:
                    self.storage.delete_if_empty(self.path)

    def interrupted_result(self, fingerprint: str) -> dict[str, Any] | None:
        """The manifest, if this very run was killed at its end, and its result is now whole."""
        manifest = self._manifest() if self._was_interrupted else None
        if manifest and manifest.get("fingerprint") == fingerprint:
            return None if commit.first_damaged(self.storage, self.path, manifest["files"]) else manifest
        return None

    def begin(self) -> None:
        if earlier := self._manifest():
            self._check_may_overwrite()
            self._earlier_files = {MANIFEST, *self._listed_files(earlier)}

    def unfinished_model(self, fingerprint: str | None) -> str | None:
        """The folder of a model that an unfinished run fitted just as this one would. It is added to the result."""
        saved = commit.read_json(self.storage, f"{self.path}/{_SAVED_MODEL}")
        if not (saved and fingerprint and saved["fingerprint"] == fingerprint):
            return None
        folder = f"{self.path}/{saved['folder']}"
        self._files |= {f"model/{name}": File(f"{folder}/{name}", size) for name, size in saved["files"].items()}
        return folder

    def discard_unfinished_model(self) -> None:
        self._files = {name: file for name, file in self._files.items() if not name.startswith("model/")}
        if saved := commit.read_json(self.storage, f"{self.path}/{_SAVED_MODEL}"):
            commit.delete_files(self.storage, self.path, [f"{saved['folder']}/{name}" for name in saved["files"]])
        self.storage.delete(f"{self.path}/{_SAVED_MODEL}")

    def save_model(self, files: Mapping[str, File], fingerprint: str | None) -> str:
        """Keeps a model for a later run to go on from, adds it to the result, and returns its folder."""
        self._lock.check()
        self._check_free([f"model/{name}" for name in files])
        place = f"{WORK}/model" if self._earlier_files else "model"
        saved = {"fingerprint": fingerprint, "folder": place, "files": {name: files[name].size for name in files}}
        self.storage.write(f"{self.path}/{_SAVED_MODEL}", json.dumps(saved))
        commit.move_files(self.storage, folder := f"{self.path}/{place}", files)
        self._files |= {f"model/{name}": File(f"{folder}/{name}", file.size) for name, file in files.items()}
        return folder

    def add(self, name: str, file: File) -> None:
        self._files[name] = file

    def add_text(self, name: str, text: str) -> None:
        self.add(name, self.storage.write(f"{self.scratch}/{name}", text))

    def commit(self, manifest: dict[str, Any]) -> None:
        sizes = {name: file.size for name, file in sorted(self._files.items())}
        self.add_text(MANIFEST, json.dumps({"tool": TOOL, **manifest, "files": sizes}, indent=1) + "\n")
        self._check_free(
            [name for name in self._files if not name.startswith("model/")]
        )  # those were when it was saved
        self._lock.check()
        obsolete = {_SAVED_MODEL, *(self._earlier_files - self._files.keys())}
        commit.plan_commit(self.storage, self.path, self._files, obsolete)
        commit.finish_commit(self.storage, self.path)
        self.storage.delete(f"{self.work}/model")

    def _check_free(self, names: list[str]) -> None:
        new = [f"{self.path}/{name}" for name in names if name not in self._earlier_files]
        folders = {f"{self.path}/{name.partition('/')[0]}" for name in names if "/" in name}
        taken = [path for path, exists in zip(new, in_parallel(self.storage.exists, new), strict=True) if exists]
        taken += [path for path in folders if self.storage.exists(path) and not self.storage.is_folder(path)]
        if taken:
            raise FeatureError(f"{shown(taken[0])} was not written by {TOOL}. Move it, and run this again.")

    def _check_may_overwrite(self) -> None:
        if not self.overwrite:
            raise ResultExists(f"{shown(self.path)} already exists. Give --output a new folder, or add --overwrite.")

    def _manifest(self) -> dict[str, Any] | None:
        found = commit.read_json(self.storage, f"{self.path}/{MANIFEST}")
        return found if found and found.get("tool") == TOOL else None

    def _listed_files(self, manifest: dict[str, Any]) -> list[str]:
        if isinstance(listed := manifest["files"], dict):
            return list(listed)
        files = [file for name in listed for file in self.storage.files(f"{self.path}/{name}")]
        names = [file.path.removeprefix(f"{self.path}/") for file in files]
        markers = ["model/values/_SUCCESS", "model/rates/_SUCCESS"] if "model" in listed else []
        return [*filter(_WRITTEN_BY_1_1.fullmatch, names), *markers]
