"""This machine's cores as the engine of a job."""

import sys
from collections.abc import Sequence

from ctr_features.job.conditions import training_rows
from ctr_features.job.progress import Progress
from ctr_features.job.saving import Saved
from ctr_features.job.storage import shown
from ctr_features.local.log import LocalLog
from ctr_features.local.passes import LocalPasses
from ctr_features.local.storage import LocalStorage
from ctr_features.local.threads import Workers
from ctr_features.local.writing import LocalWriter
from ctr_features.model.schema import Spec
from ctr_features.serving.tables import read_model


class LocalEngine:
    name, spark_version = "local", None

    def __init__(self, progress: Progress, is_default: bool = False) -> None:
        self.is_default = is_default
        self.progress, self.storage, self.workers = progress, LocalStorage(), Workers()
        progress.tasks = self.workers.tasks

    def log(self, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool) -> LocalLog:
        return LocalLog(name, paths, spec, skips_bad_rows, self.workers)

    def prepare(self, spec: Spec, logs: Sequence[LocalLog]) -> None:
        if self.is_default:
            print("Using the local engine, as every path is local. --engine spark uses Spark.", file=sys.stderr)

    def passes(self, spec: Spec, log: LocalLog, parent: Saved | None) -> LocalPasses:
        with self.progress.stage(f"check {log.name}"):
            log.checked()
            chunks = log.selected(tuple(training_rows(spec)))
        passes = LocalPasses(spec, chunks, self.workers, log.spill.folder)
        if parent:
            with self.progress.stage("load model"):
                passes.go_on_from(parent.model, read_model(shown(parent.folder), is_whole=True)[1])
        return passes

    def writer(self, saved: Saved, past: Saved | None) -> LocalWriter:
        with self.progress.stage("load model"):
            return LocalWriter(saved, past, self.workers)
