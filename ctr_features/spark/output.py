"""The output folder. Only its manifest says that a run is whole, and an earlier result is never left half replaced."""

import json
from collections.abc import Iterable
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.spark.storage import Storage, shown

MANIFEST = "manifest.json"
TOOL = "ctr-features"
_WORK = "_unfinished"


class OutputFolder:
    """Results go to `target`: the folder itself or, while it still holds an earlier result, a folder inside it."""

    def __init__(self, storage: Storage, path: str, overwrite: bool) -> None:
        self.storage, self.path, self.overwrite = storage, storage.qualified(path), overwrite
        self.work = f"{self.path}/{_WORK}"
        self.scratch = f"{self.work}/scratch"
        self.existed = storage.exists(self.path)
        if self.existed and not storage.is_folder(self.path):
            raise FeatureError(f"{shown(self.path)} is a file. Give --output a new folder.")
        self._roll_back()
        self.earlier = self._read(f"{self.path}/{MANIFEST}")
        self.state = self._read(f"{self.work}/run.json") or {}
        self.target = f"{self.work}/next" if self.earlier else self.path
        if not (self.earlier or self.state) and set(storage.names(self.path)) - {_WORK}:
            raise FeatureError(
                f"{shown(self.path)} already exists, and {TOOL} did not write it, so even --overwrite leaves it alone. "
                "Give --output a new folder."
            )
        if self.earlier and not overwrite:
            raise FeatureError(f"{shown(self.path)} already exists. Give --output a new folder, or add --overwrite.")

    def protect(self, paths: Iterable[str], what: str) -> None:
        for path in paths:
            if self.storage.is_inside(path, self.path):
                raise FeatureError(f"{shown(self.path)} holds {what}, {shown(path)}. Give --output another folder.")

    def begin(self, fingerprint: str | None) -> bool:
        """Clear what an unfinished run left. Returns whether its model is kept, as it is what this run would fit."""
        has_model = self.storage.exists(f"{self.target}/model") and "model" in self.state.get("made", [])
        resumes = has_model and fingerprint is not None and self.state["fingerprint"] == fingerprint
        if has_model and not resumes and not self.overwrite:
            raise FeatureError(
                f"{shown(self.path)} holds the model of an unfinished run with another recipe or other input files. "
                "Add --overwrite to start again, or give --output a new folder."
            )
        for name in self.state.get("made", []):
            if not (resumes and name == "model"):
                self.storage.delete(f"{self.target}/{name}")
        self.storage.delete(self.scratch)
        self.state = {"tool": TOOL, "fingerprint": fingerprint, "made": ["model"] * resumes}
        self._save_state()
        self.storage.make_folder(self.target)
        return resumes

    def claim(self, name: str) -> str:
        """The path for a new file or folder. The claim is noted first, so a later run knows that it may delete it."""
        if self.storage.exists(f"{self.path}/{name}") and name not in (self.earlier or {}).get("files", []):
            raise FeatureError(f"{shown(self.path)}/{name} was not written by {TOOL}. Move it, and run this again.")
        self.state["made"].append(name)
        self._save_state()
        return f"{self.target}/{name}"

    def commit(self, manifest: dict[str, Any]) -> None:
        made = self.state["made"]
        self.storage.write(
            f"{self.target}/{MANIFEST}", json.dumps({"tool": TOOL, **manifest, "files": made}, indent=1) + "\n"
        )
        if self.earlier:
            self.storage.make_folder(f"{self.work}/earlier")
            self._move([MANIFEST, *self.earlier["files"]], self.path, f"{self.work}/earlier")
            self._move([*made, MANIFEST], self.target, self.path)
        self.storage.delete(self.work)

    def abandon(self) -> None:
        """After a failure, keep only an earlier result, and a saved model to go on from."""
        self._roll_back()
        keeps_model = "model" in self.state["made"] and self.storage.exists(f"{self.target}/model")
        for name in self.state["made"]:
            if name != "model":
                self.storage.delete(f"{self.target}/{name}")
        self.storage.delete(self.scratch if keeps_model else self.work)
        if not self.existed and not self.storage.names(self.path):
            self.storage.delete(self.path)

    def _roll_back(self) -> None:
        """Undo a swap that was cut short."""
        earlier, following = f"{self.work}/earlier", f"{self.work}/next"
        if self.storage.exists(f"{earlier}/{MANIFEST}") and not self.storage.exists(f"{self.path}/{MANIFEST}"):
            made = (self._read(f"{following}/{MANIFEST}") or {}).get("files", [])
            self._move([name for name in made if not self.storage.exists(f"{following}/{name}")], self.path, following)
            self._move(sorted(self.storage.names(earlier), key=MANIFEST.__eq__), earlier, self.path)
        if self.storage.exists(f"{self.work}/run.json"):
            self.storage.delete(earlier)

    def _move(self, names: Iterable[str], source: str, target: str) -> None:
        for name in names:
            if "/" not in name and name.strip(".") and self.storage.exists(f"{source}/{name}"):
                self.storage.move(f"{source}/{name}", f"{target}/{name}")

    def _save_state(self) -> None:
        self.storage.write(f"{self.work}/run.json", json.dumps(self.state))

    def _read(self, path: str) -> dict[str, Any] | None:
        for candidate in path, f"{path}.partial" if path.endswith("run.json") else path:
            try:
                found = json.loads(self.storage.read(candidate))
            except (OSError, ValueError):
                continue
            return found if isinstance(found, dict) and found.get("tool") == TOOL else None
        return None
