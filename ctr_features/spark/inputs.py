"""The logs that a run is given."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError

from ctr_features import demo
from ctr_features.errors import FeatureError
from ctr_features.formats import TEXT_FORMATS
from ctr_features.model.model import Model
from ctr_features.model.schema import Column
from ctr_features.options import Options
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe
from ctr_features.spark import submission_ids
from ctr_features.spark.failures import MORE_MEMORY
from ctr_features.spark.log import Log
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.session import Cluster
from ctr_features.spark.watch import FileWatch


class Inputs:
    """Listing them changes nothing, so it comes before the output folder is touched."""

    def __init__(self, cluster: Cluster, options: Options, plan: Recipe | Model, progress: Progress) -> None:
        if plan.split.holds_out and {"train", "valid"} <= options.inputs.keys():
            raise FeatureError("The recipe's [split] makes the validation set, and so does --valid. Keep one.")
        self.cluster, self.options, self.plan, self.progress = cluster, options, plan, progress
        self.logs = {
            name: Log(cluster, name, paths, plan, name == "train", options.skip_bad_rows)
            for name, paths in options.inputs.items()
        }
        self.watch = FileWatch(cluster.storage)
        self.watch.add(file.path for log in self.logs.values() if log.is_repeatable for file in log.files)
        size = sum(log.size for log in self.logs.values())
        if cluster.is_local and cluster.heap_bytes < min(2 << 30, 2 * size):
            progress.note(
                f"Spark has a heap of {cluster.heap_bytes / 2**30:.1f} GB, which may be too small "
                f"for {size / 2**30:.1f} GB of input. {MORE_MEMORY}."
            )

    def keep_apart_from(self, folder: OutputFolder) -> None:
        for log in self.logs.values():
            folder.protect({file.path for file in log.files}, "the input")
            for path in [] if log.table else log.paths:
                if self.cluster.storage.is_inside(folder.path, path):
                    raise FeatureError(f"The output would be read as part of the input {path}. Put it elsewhere.")

    @property
    def are_repeatable(self) -> bool:
        return all(log.is_repeatable for log in self.logs.values())

    def identity(self, name: str) -> Any:
        """What changes whenever a log does, if it is repeatable."""
        if self.options.demo:
            return "demo"
        log = self.logs[name]
        return [log.definition, [(file.path, self.watch.versions.get(file.path)) for file in log.files]]

    def open(self, scratch: str) -> Recipe | Model:
        """Returns the recipe or model, without any id that only the test log has."""
        plan = self.plan
        with self.progress.stage("open"):
            if self.options.demo:
                for name, text in demo.logs(plan.input, plan.columns, not plan.split.holds_out).items():
                    self.cluster.storage.write(path := f"{scratch}/demo-{name}.tsv", text)
                    self.logs[name] = Log(self.cluster, name, [path], plan, name == "train", False)
            for name, log in self.logs.items():
                log.find_files(f"{scratch}/unpacked-{name}")
            test = self.logs.get("test")
            test_ids: list[Column] = []
            if test and isinstance(plan, Recipe):
                plan, test_ids = submission_ids.without_absent_ids(plan, self.logs["train"].spelling)
            output_format = plan.output.format if isinstance(plan, Recipe) else plan.output["format"]
            if test and not test_ids and output_format in TEXT_FORMATS:
                test_ids = submission_ids.own_id(plan, test.spelling)
            for log in self.logs.values():
                log.open(submission_ids.with_ids(plan, test_ids) if log is test else plan)
        self.cluster.divide(max(log.size for log in self.logs.values()))
        for name, log in self.logs.items():
            if name != "train":  # a bad row here should not wait for the fit
                self.check(log)
        return plan

    def check(self, log: Log) -> None:
        if not log.survey:
            with self.progress.stage(f"check {log.name}"):
                log.surveyed()

    @contextmanager
    def blaming_files(self) -> Iterator[None]:
        """Where a failure comes of a file that is damaged or has changed, say so."""
        try:
            yield
        except Exception as error:
            with suppress(Py4JError, ConnectionError):  # Spark may be gone
                self.watch.check()
            for log in self.logs.values():
                log.blame(error)
            raise
