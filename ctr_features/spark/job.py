"""A run: read, fit, save the model, encode, report, and last the manifest."""

import dataclasses
import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pyspark.sql import SparkSession

from ctr_features import __version__
from ctr_features.errors import FeatureError
from ctr_features.formats import TEXT_FORMATS
from ctr_features.model.model import MODEL_FILE, Model
from ctr_features.options import Options
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe, with_settings
from ctr_features.recipe.fitting import fit_recipe
from ctr_features.report.figures import Figures
from ctr_features.spark import saving, splitting
from ctr_features.spark.boosting import check_can_train
from ctr_features.spark.engine import SparkEngine
from ctr_features.spark.inputs import Inputs
from ctr_features.spark.manifest import describe_model, describe_rows
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.session import Cluster
from ctr_features.spark.sets import Sets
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
        self.folder = OutputFolder(self.storage, options.output, options.overwrite, progress.note)
        self.started = time.monotonic() - progress.seconds.get("start", 0)

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        if self.recipe:
            check_can_train(self.spark, self.recipe.trees and self.recipe.trees.max_rows)
        plan, model_folder = (self.recipe, "") if self.recipe else self._given_model()
        inputs = Inputs(self.cluster, self.options, plan, self.progress)
        inputs.keep_apart_from(self.folder)
        if isinstance(plan, Model):
            inputs.watch.add(f"{model_folder}/{name}" for name in (MODEL_FILE, *plan.files))
        options = dataclasses.replace(self.options, output="", overwrite=False, verbose=False)
        source = plan.document if isinstance(plan, Recipe) else plan.to_json()
        fingerprint = _fingerprint(dataclasses.asdict(options), source, list(map(inputs.identity, inputs.logs)))

        with self.folder.held():
            # A view may have changed unseen, so --overwrite always reads it again.
            is_current = inputs.are_repeatable or not self.options.overwrite
            if is_current and (finished := self.folder.interrupted_result(fingerprint)):
                self.progress.note("An interrupted run of the same command had made this result, which is now whole.")
                return finished
            self.folder.begin()
            with inputs.blaming_files():
                manifest = self._make_result(plan, model_folder, inputs) | {"fingerprint": fingerprint}
            inputs.watch.check()
            self.folder.commit(manifest)
        return manifest

    def _given_model(self) -> tuple[Model, str]:
        """The model of `--model`, and its folder."""
        model, folder = saving.load_model(self.storage, self.options.model or "")
        self.folder.protect([folder], "the model in use")
        if model.needs_new_rows and not self.options.as_new_rows:
            raise saving.unsafe_click_rates("add --as-new-rows")
        model = with_settings(model, self.options.overrides)
        check_single_file(self.options, model.output["format"])
        return model, folder

    def _make_result(self, plan: Recipe | Model, model_folder: str, inputs: Inputs) -> dict[str, Any]:
        plan = inputs.open(self.folder.scratch)
        resumed = None
        if isinstance(plan, Model):
            self.folder.discard_unfinished_model()
            model = plan
        else:
            facts = plan.document, self.options.skip_bad_rows, inputs.identity("train")
            fingerprint = _fingerprint(*facts) if inputs.logs["train"].is_repeatable else None
            resumed = self._resume(fingerprint)
            model, model_folder = resumed or self._fit(plan, inputs, fingerprint)
        sets = Sets(inputs, model, saving.open_tables(self.spark, model, model_folder), self.folder)
        self._write(sets)
        manifest = {
            "output": shown(self.folder.path),
            "resumed": bool(resumed),
            **describe_model(model, self.options, self.spark.version),
            **describe_rows(sets),
            "seconds": self.progress.seconds,
            "notes": self.progress.notes,
        }
        with self.progress.stage("report"):
            manifest["warnings"] = self._report(sets, manifest)
        return manifest | {"total_seconds": round(time.monotonic() - self.started, 2)}

    def _resume(self, fingerprint: str | None) -> tuple[Model, str] | None:
        if folder := self.folder.unfinished_model(fingerprint):
            with suppress(FeatureError):  # that run was killed while it saved the model
                found = saving.load_model(self.storage, folder)
                self.progress.note("Going on from the model that an unfinished run saved: the recipe and input match.")
                return found
        return None

    def _fit(self, recipe: Recipe, inputs: Inputs, fingerprint: str | None) -> tuple[Model, str]:
        log = inputs.logs["train"]
        # Counting can check the rows as it goes, unless it must first know which of them to leave out.
        rider = None if log.skips_bad_rows or recipe.split.holds_out else log.rider()
        if not rider:
            inputs.check(log)
        engine = SparkEngine(
            recipe, lambda: splitting.training_rows(log.rows(), recipe), log.source, self.progress, rider
        )
        try:
            model = fit_recipe(recipe, engine)
            with self.progress.stage("save model"):
                staging = f"{self.folder.scratch}/model"
                model, files = saving.stage_model(self.storage, model, engine.tables(model), engine.booster, staging)
                inputs.watch.check()
                self.folder.discard_unfinished_model()
                return model, self.folder.save_model(files, fingerprint)
        finally:
            engine.release()

    def _write(self, sets: Sets) -> None:
        with ThreadPoolExecutor(1) as pool:  # a small job, for the core that is idle while encoding is planned
            arguments = self.storage, sets.model, sets.tables, f"{self.folder.scratch}/counts"
            counts = self.recipe and pool.submit(saving.write_counts, *arguments)
            sets.write()
            if counts:
                self.folder.add("counts.csv", counts.result())

    def _report(self, sets: Sets, manifest: dict[str, Any]) -> list[str]:
        from ctr_features.report.page import render

        figures = Figures(sets.model, {name: written.sample for name, written in sets.written.items()})
        self.folder.add_text("report.html", render(figures, manifest))
        return figures.warnings


def _fingerprint(*facts: Any) -> str:
    """A hash of all that a model or a result depends on, by which a later run knows that it would make the same."""
    return hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()
