"""Turns the logs into the output's sets: train, valid, test or data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS
from ctr_features.formats.base import TextFormat
from ctr_features.job import counts_csv
from ctr_features.job.conditions import Condition, Draw, Part, downsampled, held_out_rows, sampled, training_rows
from ctr_features.job.engine import Writer, Written
from ctr_features.job.inputs import Inputs
from ctr_features.job.output import OutputFolder
from ctr_features.job.storage import File, in_parallel
from ctr_features.job.timelines import follow_after_fit, follow_saved
from ctr_features.logs.kinds import CODECS
from ctr_features.model.model import Model
from ctr_features.report.sample import sample_rows


class _Set(NamedTuple):
    name: str
    part: Part
    conditions: list[Condition]  # that thin it out
    share: float = 1  # of the log, that it is expected to hold


class Sets:
    def __init__(self, inputs: Inputs, model: Model, writer: Writer, folder: OutputFolder) -> None:
        self.inputs, self.model, self.writer, self.folder = inputs, model, writer, folder
        self.options, self.progress, self.storage = inputs.options, inputs.progress, folder.storage
        self.output = FORMATS[model.output["format"]](model)
        self.written: dict[str, Written] = {}
        self.paths: dict[str, str] = {}
        self.id_paths: dict[str, str] = {}
        self.warnings: list[str] = []

    def write(self, is_fitted_now: bool, parent: Model | None) -> None:
        sets, scratch = list(self._sets()), self.folder.scratch
        if self.model.timelines:
            with self.progress.stage("history"):
                self._follow([each.part for each in sets], is_fitted_now, parent)
        with ThreadPoolExecutor() as pool:
            counts = is_fitted_now and pool.submit(self.writer.write_counts, f"{scratch}/counts")
            begun = {each.name: pool.submit(self._encode, each) for each in sets[1:] if self.writer.overlaps_sets}
            for each in sets:
                with self.progress.stage("sample" if self.options.fit_only else f"encode {each.name}"):
                    self.written[each.name] = begun[each.name].result() if each.name in begun else self._encode(each)
                    if not self.options.fit_only:
                        self._add_set(each)
            if counts:
                header = self.storage.write(f"{scratch}/counts-header", counts_csv.HEADER)
                self._add_joined("counts.csv", [header, *counts.result()])
        for log in self.inputs.logs.values():
            if log.checked().rejected:
                with self.progress.stage("set aside bad rows"):
                    self._add_joined(f"rejected/{log.name}.jsonl", log.write_rejected(f"{scratch}/{log.name}.bad"))
        for name, text in self.output.side_files().items():
            self.folder.add_text(name, text)

    def _sets(self) -> Iterator[_Set]:
        model = self.model
        for name, log in self.inputs.logs.items():
            self.inputs.check(log)
            is_train = name == "train"
            yield _Set(
                name, Part(log, tuple(training_rows(model)) if is_train else ()), downsampled(model) if is_train else []
            )
            if is_train and model.split.holds_out:
                held_out = 1 - model.training["rows"] / log.checked().read
                yield _Set("valid", Part(log, tuple(held_out_rows(model))), [], max(held_out, 0.01))

    def _follow(self, parts: list[Part], is_fitted_now: bool, parent: Model | None) -> None:
        if is_fitted_now:
            self.warnings += follow_after_fit(self.model, self.writer, parts, parent)
        else:
            logs = ", ".join(log.source for log in self.inputs.logs.values())
            follow_saved(self.model, self.writer, parts, self.options.as_new_rows, logs, self.progress.note)

    def _encode(self, each: _Set) -> Written:
        seed, share = (
            self.model.seed,
            sample_rows(self.model) / max(1, round(each.part.log.checked().read * each.share)),
        )
        if self.options.fit_only:  # only the report's sample is needed
            conditions = [*each.conditions, *sampled(seed, "fit report", share)]
            return self.writer.write_set(each.part, conditions, Draw(seed, "report", 1), None)
        folder = f"{self.folder.scratch}/{each.name}"
        return self.writer.write_set(each.part, each.conditions, Draw(seed, "report", share), folder)

    def _add_set(self, each: _Set) -> None:
        name, part, conditions, _ = each
        if not self.written[name].rows:
            raise FeatureError(f"The recipe's [split] leaves no rows in the {name} set. Change it.")
        for table, absent in self.written[name].absent.items():
            if 2 * absent > (rows := self.written[name].rows):
                self.warnings.append(
                    f"{absent / rows:.0%} of {name} rows find no row in the table {table!r}. "
                    "Check that both spell the key alike, and that the table is as new as the log."
                )
        is_text = isinstance(self.output, TextFormat)
        packed = CODECS.get(self.model.output["compression"], "") if is_text else ""
        self.paths[name] = self._add_parts(self.written[name].parts, name, f".{self.output.extension}{packed}")
        if is_text and part.log.spec.input.ids:
            ids = self.writer.write_ids(part, conditions, f"{self.folder.scratch}/{name}.ids")
            self.id_paths[name] = self._add_parts(ids, f"{name}.ids", f".jsonl{packed}")

    def _add_parts(self, files: list[File], name: str, suffix: str) -> str:
        """Adds them to the result, and returns the name of their file or folder."""
        if self.options.single_file:
            self._add_joined(name + suffix, files)
            return name + suffix
        digits = max(5, len(str(len(files))))
        for number, file in enumerate(files):
            # The name ends in the set's, as libffm caches by file name, and would take valid's parts for train's.
            self.folder.add(f"{name}/part-{number:0{digits}d}-{name}{suffix}", file)
        return name

    def _add_joined(self, name: str, files: list[File]) -> None:
        if len(files) > 1:
            whole = self.storage.concatenate([file.path for file in files], f"{self.folder.scratch}/{name}")
            in_parallel(self.storage.delete, [file.path for file in files])
            files = [whole]
        self.folder.add(name, *files)
