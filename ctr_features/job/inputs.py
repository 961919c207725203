"""The logs that a run is given."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ctr_features.errors import BadInput, FeatureError, WrongCommand, failing_as
from ctr_features.formats import TEXT_FORMATS
from ctr_features.job import demo, submission_ids
from ctr_features.job.engine import Engine
from ctr_features.job.log import Log
from ctr_features.job.options import TABLE_PREFIX, Options
from ctr_features.job.output import OutputFolder
from ctr_features.job.progress import Progress
from ctr_features.job.watch import FileWatch
from ctr_features.model.model import Model
from ctr_features.model.schema import Column
from ctr_features.recipe.recipe import Recipe
from ctr_features.recipe.tables import replacing_tables


class Inputs:
    """A run's logs. Making this only lists their files, so it can come before the output folder is touched."""

    def __init__(self, engine: Engine, options: Options, spec: Recipe | Model, progress: Progress) -> None:
        if spec.split.holds_out and {"train", "valid"} <= options.inputs.keys():
            raise WrongCommand("The recipe's [split] makes the validation set, and so does --valid. Keep one.")
        self.engine, self.options, self.spec, self.progress = engine, options, spec, progress
        self.logs = {
            name: engine.log(name, paths, spec, options.skip_bad_rows) for name, paths in options.inputs.items()
        }
        self.joined = spec.tables if isinstance(spec, Recipe) else replacing_tables(spec, options.new_tables)
        self.tables = {t.name: engine.log(f"table-{t.name}", t.paths, t.read_by(spec), False) for t in self.joined}
        self.watch = FileWatch(engine.storage)
        self.watch.add(file.path for log in self._all if log.definition is not None for file in log.files)

    @property
    def _all(self) -> list[Log]:
        return [*self.logs.values(), *self.tables.values()]

    def keep_apart_from(self, folder: OutputFolder) -> None:
        for log in self._all:
            folder.protect({file.path for file in log.files}, "the input")
            for path in log.paths:
                if not path.startswith(TABLE_PREFIX) and self.engine.storage.is_inside(folder.path, path):
                    raise WrongCommand(f"The output would be read as part of the input {path}. Put it elsewhere.")

    def are_repeatable(self, names: Iterable[str]) -> bool:
        """Whether these logs, and the joined tables, give the same rows as long as their `identity` stays the same."""
        return all(log.definition is not None for log in (*map(self.logs.__getitem__, names), *self.tables.values()))

    def identity(self, names: Iterable[str]) -> list[Any]:
        logs = [*([] if self.options.demo else map(self.logs.__getitem__, names)), *self.tables.values()]
        return [[log.definition, [(f.path, self.watch.versions.get(f.path)) for f in log.files]] for log in logs]

    def open(self, scratch: str) -> Recipe | Model:
        """Returns the recipe or model, without any id that only the test log has."""
        with self.progress.stage("open"), failing_as(BadInput):
            if self.options.demo:
                self._make_demo(scratch)
            for log in self._all:
                log.find_files(f"{scratch}/read-{log.name}")
            for log in self.tables.values():
                log.open(log.spec)
            spec, test_ids = self._test_ids()
            for name, log in self.logs.items():
                log.open(submission_ids.with_ids(spec, test_ids) if name == "test" else spec)
        self.engine.prepare(spec, self._all)
        for log in self._all:
            if log.name != "train":  # a bad row here should not wait for the fit
                self.check(log)
        return spec

    def check(self, log: Log) -> None:
        if not log.counts:
            with self.progress.stage(f"check {log.name}"):
                log.checked()

    @contextmanager
    def blaming_files(self) -> Iterator[None]:
        """Where a failure comes of a file that is damaged or has changed, say so."""
        try:
            yield
        except Exception as error:
            try:
                self.watch.check()
            except FeatureError:
                raise
            except Exception:  # the file system may have gone with the engine
                raise error from None
            for log in self._all:
                log.blame(error)
            raise

    def release(self) -> None:
        with suppress(Exception):  # the engine may be gone
            for log in self._all:
                log.release()

    def _make_demo(self, scratch: str) -> None:
        spec = self.spec
        for name, text in demo.logs(spec.input, spec.columns, not spec.split.holds_out).items():
            file = self.engine.storage.write(f"{scratch}/demo-{name}.tsv", text)
            self.logs[name] = self.engine.log(name, [file.path], spec, False)

    def _test_ids(self) -> tuple[Recipe | Model, list[Column]]:
        spec, test = self.spec, self.logs.get("test")
        ids: list[Column] = []
        if test and isinstance(spec, Recipe):
            spec, ids = submission_ids.without_absent_ids(spec, self.logs["train"].spelling)
        output_format = spec.output.format if isinstance(spec, Recipe) else spec.output["format"]
        if test and not ids and output_format in TEXT_FORMATS:
            ids = submission_ids.own_id(spec, test.spelling)
        return spec, ids
