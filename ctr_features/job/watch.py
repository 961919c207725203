"""Notices a file that is replaced during a run, whose passes would then have read different things."""

from collections.abc import Iterable
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.job.storage import Storage, in_parallel, shown


class FileWatch:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.versions: dict[str, Any] = {}

    def add(self, paths: Iterable[str]) -> None:
        """Notes the files' versions. Call it before they are first read."""
        self.versions |= self._versions(list(paths))

    def check(self) -> None:
        for path, version in self._versions(list(self.versions)).items():
            if version != self.versions[path]:
                raise FeatureError(
                    f"{shown(path)} changed during the run, which reads it more than once. "
                    "Run this again once the file is finished."
                )

    def _versions(self, paths: list[str]) -> dict[str, Any]:
        return dict(zip(paths, in_parallel(self.storage.version, paths), strict=True))
