"""Turns the logs into the output's sets: train, valid, test or data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS, TextFormat
from ctr_features.model.model import Model
from ctr_features.spark import splitting, writing
from ctr_features.spark.inputs import Inputs
from ctr_features.spark.log import Log
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.probes import sample_rows
from ctr_features.spark.rows import Rows
from ctr_features.spark.steps import Tables

_SMALL_TABLES_BYTES = 20 << 20


class _Set(NamedTuple):
    name: str
    log: Log
    rows: Rows
    share: float = 1  # of the log, that it is expected to hold


class Sets:
    def __init__(self, inputs: Inputs, model: Model, tables: Tables, folder: OutputFolder) -> None:
        self.inputs, self.model, self.tables, self.folder = inputs, model, tables, folder
        self.options, self.progress, self.storage = inputs.options, inputs.progress, folder.storage
        self.output = FORMATS[model.output["format"]](model)
        self.written: dict[str, writing.Written] = {}
        self.paths: dict[str, str] = {}

    def write(self) -> None:
        sets = list(self._sets())
        # Planning a set takes seconds on one core, so the sets overlap, unless each would broadcast a large table.
        early = sets[1:] if sum(self.model.files.values()) < _SMALL_TABLES_BYTES else []
        with ThreadPoolExecutor() as pool:
            begun = {each.name: pool.submit(self._encode, each) for each in early}
            for each in sets:
                with self.progress.stage("sample" if self.options.fit_only else f"encode {each.name}"):
                    self.written[each.name] = begun[each.name].result() if each.name in begun else self._encode(each)
                    if not self.options.fit_only:
                        self._publish(each)
        self._set_aside_bad_rows()
        for name, text in self.output.side_files().items():
            self.storage.write(self.folder.claim(name), text)

    def _sets(self) -> Iterator[_Set]:
        model = self.model
        for name, log in self.inputs.logs.items():
            self.inputs.check(log)
            if name != "train":
                yield _Set(name, log, log.rows())
                continue
            yield _Set(name, log, splitting.downsampled(splitting.training_rows(log.rows(), model), model))
            if model.split.holds_out:
                held_out = 1 - model.training["rows"] / log.surveyed().read
                yield _Set("valid", log, splitting.held_out_rows(log.rows(), model), max(held_out, 0.01))

    def _encode(self, each: _Set) -> writing.Written:
        expected = round(each.log.surveyed().read * each.share)
        if self.options.fit_only:  # only the report's sample is needed
            rows = each.rows.sample(sample_rows(self.model) / expected, self.model.seed, "fit report")
            return writing.write_rows(self.output, self.tables, rows, 0, None)
        return writing.write_rows(self.output, self.tables, each.rows, expected, f"{self.folder.scratch}/{each.name}")

    def _publish(self, each: _Set) -> None:
        name, log, rows, _ = each
        if not self.written[name].rows:
            raise FeatureError(f"The recipe's [split] leaves no rows in the {name} set. Change it.")
        compressed, is_text = writing.SUFFIXES[self.model.output["compression"]], isinstance(self.output, TextFormat)
        self.paths[name] = self._move(log, name, f".{self.output.extension}{compressed * is_text}")
        if is_text and self.model.input.ids:
            writing.write_ids(self.model, rows, f"{self.folder.scratch}/{name}.ids")
            self._move(log, f"{name}.ids", f".jsonl{compressed}")

    def _move(self, log: Log, name: str, suffix: str) -> str:
        single_file = self.options.single_file
        made, staged = name + suffix * single_file, f"{self.folder.scratch}/{name}"
        writing.publish(self.storage, staged, log.surveyed().order, self.folder.claim(made), name + suffix, single_file)
        return made

    def _set_aside_bad_rows(self) -> None:
        if not (logs := [log for log in self.inputs.logs.values() if log.surveyed().rejected]):
            return
        with self.progress.stage("set aside bad rows"):
            folder = self.folder.claim("rejected")
            for log in logs:
                staged = f"{self.folder.scratch}/{log.name}.rejected"
                log.rejected_rows().orderBy("file", "line").write.option("compression", "none").json(staged)
                parts = sorted(file.path for file in self.storage.files(staged))
                self.storage.concatenate(parts, f"{folder}/{log.name}.jsonl")
