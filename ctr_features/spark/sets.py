"""Turns the logs into the output's sets: train, valid, test or data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS, TextFormat
from ctr_features.model.model import Model
from ctr_features.spark import splitting, writing
from ctr_features.spark.failures import refusal
from ctr_features.spark.inputs import Inputs
from ctr_features.spark.log import Log
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.parts import Parts, write_parts
from ctr_features.spark.probes import sample_rows
from ctr_features.spark.rows import Rows
from ctr_features.spark.steps import Tables
from ctr_features.spark.storage import File, in_parallel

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
        self.id_paths: dict[str, str] = {}

    def write(self) -> None:
        sets = list(self._sets())
        # Planning a set takes seconds on one core, so the sets overlap, unless each would broadcast a large table.
        early = sets[1:] if sum(self.model.files.values()) < _SMALL_TABLES_BYTES else []
        with ThreadPoolExecutor() as pool:
            begun = {each.name: pool.submit(self._encode, each) for each in early}
            for each in sets:
                with self.progress.stage("sample" if self.options.fit_only else f"encode {each.name}"):
                    encoded = begun[each.name].result() if each.name in begun else self._encode(each)
                    self.written[each.name], parts = encoded
                    if not self.options.fit_only:
                        self._add_set(each, parts)
        self._set_aside_bad_rows()
        for name, text in self.output.side_files().items():
            self.folder.add_text(name, text)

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

    def _encode(self, each: _Set) -> tuple[writing.Written, Parts]:
        expected = round(each.log.surveyed().read * each.share)
        if self.options.fit_only:  # only the report's sample is needed
            rows = each.rows.sample(sample_rows(self.model) / expected, self.model.seed, "fit report")
            return writing.write_rows(self.storage, self.output, self.tables, rows, 0, None)
        folder = f"{self.folder.scratch}/{each.name}"
        try:
            return writing.write_rows(self.storage, self.output, self.tables, each.rows, expected, folder)
        except Exception as error:
            if reason := refusal(error):
                raise FeatureError(f"{each.log.source}, {reason}.") from None
            raise

    def _add_set(self, each: _Set, parts: Parts) -> None:
        name, log, rows, _ = each
        if not self.written[name].rows:
            raise FeatureError(f"The recipe's [split] leaves no rows in the {name} set. Change it.")
        compressed, is_text = writing.SUFFIXES[self.model.output["compression"]], isinstance(self.output, TextFormat)
        self.paths[name] = self._add_parts(log, parts, name, f".{self.output.extension}{compressed * is_text}")
        if is_text and log.plan.input.ids:
            folder, compression = f"{self.folder.scratch}/{name}.ids", self.model.output["compression"]
            ids = writing.write_ids(self.storage, rows, folder, compression)
            self.id_paths[name] = self._add_parts(log, ids, f"{name}.ids", f".jsonl{compressed}")

    def _add_parts(self, log: Log, parts: Parts, name: str, suffix: str) -> str:
        """Adds them to the result in the input's order, and returns the name of their file or folder."""
        ranks = {partition: rank for rank, partition in enumerate(log.surveyed().order)}
        files = [parts[partition] for partition in sorted(parts, key=ranks.__getitem__)]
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

    def _set_aside_bad_rows(self) -> None:
        for log in self.inputs.logs.values():
            if log.surveyed().rejected:
                with self.progress.stage("set aside bad rows"):
                    rows, folder = log.rejected_rows().orderBy("file", "line"), f"{self.folder.scratch}/{log.name}.bad"
                    parts = write_parts(self.storage, rows, folder, "json", compression="none")
                    self._add_joined(f"rejected/{log.name}.jsonl", list(parts.values()))
