"""A run: read, fit, save the model, encode, report, and last the manifest."""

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
from ctr_features.model.model import Model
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
        self.folder = OutputFolder(self.storage, options.output, options.overwrite)

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        started = time.monotonic()
        plan, model_folder = self._plan()
        inputs = Inputs(self.cluster, self.options, plan, self.progress)
        inputs.keep_apart_from(self.folder)
        resumes = self.folder.begin(self._fingerprint(inputs))
        try:
            with inputs.naming_damaged_files():
                inputs.open(self.folder.scratch)
                if isinstance(plan, Model):
                    model = plan
                else:
                    model = self._resume(model_folder) if resumes else self._fit(plan, inputs)
                tables = saving.open_tables(self.spark, model, model_folder)
                sets = Sets(inputs, model, tables, self.folder)
                self._write(sets)
            manifest = {
                "output": shown(self.folder.path),
                "resumed": resumes,
                **describe_model(model, self.options, self.spark.version),
                **describe_rows(sets),
                "seconds": self.progress.seconds,
                "notes": self.progress.notes,
            }
            with self.progress.stage("report"):
                manifest["warnings"] = self._report(sets, manifest)
            manifest["total_seconds"] = round(time.monotonic() - started + self.progress.seconds.get("start", 0), 2)
            self.folder.commit(manifest)
        except BaseException:
            with suppress(Exception):  # Spark may be gone; then the next run clears up
                self.folder.abandon()
            raise
        return manifest

    def _plan(self) -> tuple[Recipe | Model, str]:
        """With the folder that holds, or will hold, the model."""
        if self.recipe:
            check_can_train(self.spark, self.recipe.trees and self.recipe.trees.max_rows)
            return self.recipe, f"{self.folder.target}/model"
        model, folder = saving.load_model(self.storage, self.options.model or "")
        self.folder.protect([folder], "the model in use")
        if model.needs_new_rows and not self.options.as_new_rows:
            raise saving.unsafe_click_rates("add --as-new-rows")
        model = with_settings(model, self.options.overrides)
        check_single_file(self.options, model.output["format"])
        return model, folder

    def _fingerprint(self, inputs: Inputs) -> str | None:
        """Of all that the fit depends on."""
        if not (self.recipe and inputs.training_identity):
            return None
        facts = [__version__, self.recipe.document, self.options.skip_bad_rows, inputs.training_identity]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def _fit(self, recipe: Recipe, inputs: Inputs) -> Model:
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
                staged = f"{self.folder.scratch}/model"
                model = saving.save_model(self.storage, model, engine.tables(model), engine.booster, staged)
                self.storage.move(staged, self.folder.claim("model"))
        finally:
            engine.release()
        return model

    def _resume(self, folder: str) -> Model:
        self.progress.note("Going on from the model that an unfinished run saved: the recipe and the input match.")
        return saving.load_model(self.storage, folder)[0]

    def _write(self, sets: Sets) -> None:
        with ThreadPoolExecutor(1) as pool:  # a small job, for the core that is idle while encoding is planned
            arguments = self.storage, sets.model, sets.tables, f"{self.folder.scratch}/counts"
            counts = self.recipe and pool.submit(saving.write_counts, *arguments, self.folder.claim("counts.csv"))
            sets.write()
            if counts:
                counts.result()

    def _report(self, sets: Sets, manifest: dict[str, Any]) -> list[str]:
        from ctr_features.report.page import render

        figures = Figures(sets.model, {name: written.sample for name, written in sets.written.items()})
        self.storage.write(self.folder.claim("report.html"), render(figures, manifest))
        return figures.warnings
