"""A run: read, fit, save the model, encode, report, and last the manifest."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import SparkSession

from ctr_features import __version__, demo
from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS, TEXT_FORMATS
from ctr_features.model.model import Model
from ctr_features.options import Options
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe, with_settings
from ctr_features.recipe.fitting import fit_recipe
from ctr_features.report.figures import Figures
from ctr_features.spark import roles, saving, writing
from ctr_features.spark.boosting import check_can_train
from ctr_features.spark.engine import SparkEngine
from ctr_features.spark.failures import MORE_MEMORY
from ctr_features.spark.log import Log
from ctr_features.spark.manifest import describe_model, describe_rows
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.probes import sample_rows
from ctr_features.spark.rows import Plan, Rows
from ctr_features.spark.session import Cluster
from ctr_features.spark.steps import Tables
from ctr_features.spark.storage import shown


def check_single_file(options: Options, format_name: str) -> None:
    if options.single_file and format_name not in TEXT_FORMATS:
        raise FeatureError("--single-file is for text formats. Parquet readers take the folder, so leave it out.")


class Job:
    """Fits `recipe` or, with none, encodes with `options.model`."""

    def __init__(self, spark: SparkSession, options: Options, recipe: Recipe | None, progress: Progress) -> None:
        self.cluster = Cluster(spark)
        self.spark, self.storage = spark, self.cluster.storage
        self.options, self.recipe, self.progress = options, recipe, progress
        self.folder = OutputFolder(self.storage, options.output, options.overwrite)
        self.logs: dict[str, Log] = {}
        self.written: dict[str, writing.Written] = {}
        self.paths: dict[str, str] = {}

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        started = time.monotonic()
        plan, model_folder = self._plan()
        self._list_inputs(plan)
        resumes = self.folder.begin(self._fingerprint())
        try:
            with self._naming_damaged_files():
                self._open_inputs(plan)
                if isinstance(plan, Model):
                    model = plan
                else:
                    model_folder = f"{self.folder.target}/model"
                    model = self._resume(model_folder) if resumes else self._fit(plan)
                tables = saving.open_tables(self.spark, model, model_folder)
                if resumes or not self.recipe:
                    saving.verify_tables(tables, model_folder)
                with ThreadPoolExecutor(1) as pool:  # a small job, for the core that is idle while encoding is planned
                    arguments = self.storage, model, tables, f"{self.folder.scratch}/counts"
                    counts = self.recipe and pool.submit(
                        saving.write_counts, *arguments, self.folder.claim("counts.csv")
                    )
                    self._write(model, tables)
                    if counts:
                        counts.result()
            manifest = {
                "output": shown(self.folder.path),
                "resumed": resumes,
                **describe_model(model, self.options, self.spark.version),
                **describe_rows(model, self.options, self.logs, self.written, self.paths),
                "seconds": self.progress.seconds,
                "notes": self.progress.notes,
            }
            with self.progress.stage("report"):
                manifest["warnings"] = self._report(model, manifest)
            manifest["total_seconds"] = round(time.monotonic() - started + self.progress.seconds.get("start", 0), 2)
            self.folder.commit(manifest)
        except BaseException:
            with suppress(Exception):  # Spark may be gone; then the next run clears up
                self.folder.abandon()
            raise
        return manifest

    def _plan(self) -> tuple[Recipe | Model, str]:
        if self.recipe:
            check_can_train(self.spark, self.recipe.trees and self.recipe.trees.max_rows)
            return self.recipe, ""
        model, folder = saving.load_model(self.storage, self.options.model or "")
        self.folder.protect([folder], "the model in use")
        model = with_settings(model, self.options.overrides)
        check_single_file(self.options, model.output["format"])
        return model, folder

    def _list_inputs(self, plan: Plan) -> None:
        if plan.split.holds_out and {"train", "valid"} <= self.options.inputs.keys():
            raise FeatureError("The recipe's [split] makes the validation set, and so does --valid. Keep one.")
        for name, paths in self.options.inputs.items():
            log = self.logs[name] = Log(self.cluster, name, paths, plan, name == "train", self.options.skip_bad_rows)
            self.folder.protect({file.path for file in log.files}, "the input")
            for path in [] if log.table else paths:
                if self.storage.is_inside(self.folder.path, path):
                    raise FeatureError(f"The output would be read as part of the input {path}. Put it elsewhere.")
        size = sum(file.size for log in self.logs.values() for file in log.files)
        if self.cluster.is_local and self.cluster.heap_bytes < min(2 << 30, 2 * size):
            self.progress.note(
                f"Spark has a heap of {self.cluster.heap_bytes / 2**30:.1f} GB, which may be too small "
                f"for {size / 2**30:.1f} GB of input. {MORE_MEMORY}."
            )

    def _fingerprint(self) -> str | None:
        """Of all that the fit depends on. A table with no files could have changed unseen."""
        if not self.recipe or (self.logs and not self.logs["train"].files):
            return None
        inputs = (
            [self.logs["train"].paths if self.logs["train"].table else None, self.logs["train"].files]
            if self.logs
            else "demo"
        )
        facts = [__version__, self.recipe.document, self.options.skip_bad_rows, inputs]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def _open_inputs(self, plan: Plan) -> None:
        with self.progress.stage("open"):
            if self.options.demo:
                for name, text in demo.logs(plan.input, plan.columns, not plan.split.holds_out).items():
                    self.storage.write(path := f"{self.folder.scratch}/demo-{name}.tsv", text)
                    self.logs[name] = Log(self.cluster, name, [path], plan, name == "train", False)
            for name, log in self.logs.items():
                log.open(f"{self.folder.scratch}/unpacked-{name}")
        for name, log in self.logs.items():
            if name != "train":  # a bad row here should not wait for the fit
                self._check(log)

    def _check(self, log: Log) -> None:
        if not log.survey:
            with self.progress.stage(f"check {log.name}"):
                log.surveyed()

    @contextmanager
    def _naming_damaged_files(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for log in self.logs.values():
                log.blame(error)
            raise

    def _fit(self, recipe: Recipe) -> Model:
        log = self.logs["train"]
        # Counting can check the rows as it goes, unless it must first know which of them to leave out.
        rider = None if log.skips_bad_rows or recipe.split.holds_out else log.rider()
        if not rider:
            self._check(log)
        source = ", ".join(map(shown, log.paths))
        engine = SparkEngine(recipe, lambda: roles.training_rows(log.rows(), recipe), source, self.progress, rider)
        try:
            model = fit_recipe(recipe, engine)
            with self.progress.stage("save model"):
                if model.has_click_rates:
                    rows = log.rows()
                    model.training["signature"] = roles.signature(rows, model, roles.is_held_out(rows, model))
                staged = f"{self.folder.scratch}/model"
                model = saving.save_model(self.storage, model, engine.tables(model), engine.booster, staged)
                self.storage.move(staged, self.folder.claim("model"))
        finally:
            engine.release()
        return model

    def _resume(self, folder: str) -> Model:
        self.progress.note("Going on from the model that an unfinished run saved: the recipe and the input match.")
        return saving.load_model(self.storage, folder)[0]

    def _sets(self, model: Model) -> Iterator[tuple[str, Log, Rows, float]]:
        """Each set's name, log and rows, and the share of the log that it is expected to hold."""
        for name, log in self.logs.items():
            self._check(log)
            is_fitted_on = self._is_fitted_on(log, model)
            if name != "train":
                yield name, log, roles.with_training_parts(log.rows(), model) if is_fitted_on else log.rows(), 1
                continue
            rows = roles.training_rows(log.rows(), model)
            rows = rows if is_fitted_on else dataclasses.replace(rows, part=Rows.part)
            yield name, log, roles.downsampled(rows, model), 1
            if model.split.holds_out:
                rows = log.rows()
                held_out = 1 - model.training["rows"] / log.surveyed().read
                yield "valid", log, rows.where(roles.is_held_out(rows, model)), max(held_out, 0.01)

    def _is_fitted_on(self, log: Log, model: Model) -> bool:
        if not model.has_click_rates or (self.recipe and log.name == "train"):
            return model.has_click_rates
        if self.options.as_new_rows:
            return False
        source = ", ".join(map(shown, log.paths))
        with self.progress.stage(f"recognise {log.name}"):
            is_same = roles.is_training_log(log.rows(), model, source)
        if is_same:
            self.progress.note(
                f"{source} is the training log, so its click rates are cross-fitted (see --as-new-rows)."
            )
        elif log.name == "train":
            raise FeatureError(
                f"{source} is not the log that the model's click rates were fitted on, so they cannot be cross-fitted "
                "for it. Fit on it, or add --as-new-rows if the model has seen none of its rows."
            )
        return is_same

    def _write(self, model: Model, tables: Tables) -> None:
        output, scratch = FORMATS[model.output["format"]](model), self.folder.scratch
        compressed = writing.SUFFIXES[model.output["compression"]]
        is_text = model.output["format"] in TEXT_FORMATS
        for name, log, rows, share in self._sets(model):
            expected = round(log.surveyed().read * share)
            if self.options.fit_only:
                with self.progress.stage("sample"):
                    rows = rows.sample(sample_rows(model) / expected, model.seed, "fit report")
                    self.written[name] = writing.write_rows(output, tables, rows, 0, None)
                continue
            with self.progress.stage(f"encode {name}"):
                self.written[name] = writing.write_rows(output, tables, rows, expected, f"{scratch}/{name}")
                self.paths[name] = self._publish(log, name, f".{output.extension}{compressed * is_text}")
                if is_text and model.input.ids:
                    writing.write_ids(model, rows, f"{scratch}/{name}.ids")
                    self._publish(log, f"{name}.ids", f".jsonl{compressed}")
            if not self.written[name].rows:
                raise FeatureError(f"The recipe's [split] leaves no rows in the {name} set. Change it.")
        if rejecting := [log for log in self.logs.values() if log.surveyed().rejected]:
            with self.progress.stage("set aside bad rows"):
                folder = self.folder.claim("rejected")
                for log in rejecting:
                    staged = f"{scratch}/{log.name}.rejected"
                    log.rejected_rows().orderBy("file", "line").write.option("compression", "none").json(staged)
                    self.storage.concatenate(
                        sorted(f.path for f in self.storage.files(staged)), f"{folder}/{log.name}.jsonl"
                    )
        for name, text in output.side_files().items():
            self.storage.write(self.folder.claim(name), text)

    def _publish(self, log: Log, name: str, suffix: str) -> str:
        single_file = self.options.single_file
        made = name + suffix * single_file
        writing.publish(
            self.storage,
            f"{self.folder.scratch}/{name}",
            log.surveyed().order,
            self.folder.claim(made),
            name + suffix,
            single_file,
        )
        return made

    def _report(self, model: Model, manifest: dict[str, Any]) -> list[str]:
        from ctr_features.report.page import render

        figures = Figures(model, {name: written.sample for name, written in self.written.items()})
        self.storage.write(self.folder.claim("report.html"), render(figures, manifest))
        return figures.warnings
