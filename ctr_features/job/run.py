"""A run: read, fit, save the model, encode, report, and last the manifest."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ctr_features import __version__
from ctr_features.errors import FeatureError
from ctr_features.formats import TEXT_FORMATS
from ctr_features.job import saving
from ctr_features.job.engine import Engine
from ctr_features.job.fitter import Fitter
from ctr_features.job.inputs import Inputs
from ctr_features.job.manifest import describe_model, describe_rows
from ctr_features.job.options import Options
from ctr_features.job.output import OutputFolder
from ctr_features.job.progress import Progress
from ctr_features.job.sets import Sets
from ctr_features.job.storage import shown
from ctr_features.model.model import MODEL_FILE, Model, unsafe_click_rates
from ctr_features.recipe import Recipe, load_recipe, with_settings
from ctr_features.report.figures import Figures


def checked_recipe(options: Options, read_uri: Callable[[str], bytes] | None = None) -> Recipe:
    recipe = load_recipe(options.recipe or "", options.overrides, read_uri)
    _check_single_file(options, recipe.output.format)
    for module, is_needed in ("xgboost", recipe.trees), ("xxhash", recipe.output.indexing == "hashed"):
        if is_needed and not find_spec(module):
            raise FeatureError(f"Fitting this recipe needs {module}. Install it; for a cluster, see docs/clusters.md.")
    return recipe


def _check_single_file(options: Options, format_name: str) -> None:
    if options.single_file and format_name not in TEXT_FORMATS:
        raise FeatureError("--single-file is for text formats. Parquet readers take the folder, so leave it out.")


class Job:
    """Fits `recipe` or, with none, encodes with `options.model`."""

    def __init__(self, engine: Engine, options: Options, recipe: Recipe | None, progress: Progress) -> None:
        self.engine, self.storage = engine, engine.storage
        self.options, self.recipe, self.progress = options, recipe, progress
        self.folder = OutputFolder(self.storage, options.output, options.overwrite, progress.note)
        self.started = time.monotonic() - progress.seconds.get("start", 0)

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        spec, model_folder = (self.recipe, "") if self.recipe else self._given_model()
        inputs = Inputs(self.engine, self.options, spec, self.progress)
        inputs.keep_apart_from(self.folder)
        if isinstance(spec, Model):
            inputs.watch.add(f"{model_folder}/{name}" for name in (MODEL_FILE, *spec.files))
        options = dataclasses.replace(self.options, output="", overwrite=False, verbose=False)
        source = spec.document if isinstance(spec, Recipe) else spec.to_json()
        fingerprint = _fingerprint(dataclasses.asdict(options), source, inputs.identity(inputs.logs))

        with self.folder.held():
            # A view may have changed unseen, so --overwrite always reads it again.
            is_current = inputs.are_repeatable(inputs.logs) or not self.options.overwrite
            if is_current and (finished := self.folder.interrupted_result(fingerprint)):
                self.progress.note("An interrupted run of the same command had made this result, which is now whole.")
                return finished
            self.folder.begin()
            try:
                with inputs.blaming_files():
                    manifest = self._make_result(spec, model_folder, inputs) | {"fingerprint": fingerprint}
            finally:
                inputs.release()
            inputs.watch.check()
            self.folder.commit(manifest)
        return manifest

    def _given_model(self) -> tuple[Model, str]:
        """The model of `--model`, and its folder."""
        model, folder = saving.load_model(self.storage, self.options.model or "")
        self.folder.protect([folder], "the model in use")
        if model.needs_new_rows and not self.options.as_new_rows:
            raise unsafe_click_rates("add --as-new-rows")
        model = with_settings(model, self.options.overrides)
        _check_single_file(self.options, model.output["format"])
        return model, folder

    def _make_result(self, spec: Recipe | Model, model_folder: str, inputs: Inputs) -> dict[str, Any]:
        spec = inputs.open(self.folder.scratch)
        resumed = None
        if isinstance(spec, Model):
            self.folder.discard_unfinished_model()
            model = spec
        else:
            facts = spec.document, self.options.skip_bad_rows, inputs.identity(["train"])
            fingerprint = _fingerprint(*facts) if inputs.are_repeatable(["train"]) else None
            resumed = self._resume(fingerprint)
            model, model_folder = resumed or self._fit(spec, inputs, fingerprint)
        sets = Sets(inputs, model, self.engine.writer(model, model_folder), self.folder)
        sets.write(is_fitted_now=isinstance(spec, Recipe))
        manifest = {
            "output": shown(self.folder.path),
            "resumed": bool(resumed),
            **describe_model(model, self.options, self.engine),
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
        passes = self.engine.passes(recipe, log)
        try:
            for table in recipe.tables:
                with self.progress.stage("read tables"):
                    passes.add_table(table, inputs.tables[table.name])
            model = (fitter := Fitter(recipe, passes, log.source, self.progress)).fit()
            with self.progress.stage("save model"):
                staging = f"{self.folder.scratch}/model"
                tables = passes.write_tables(model, staging)
                model, files = saving.stage_model(self.storage, model, tables, fitter.booster, staging)
                inputs.watch.check()
                self.folder.discard_unfinished_model()
                return model, self.folder.save_model(files, fingerprint)
        finally:
            passes.release()

    def _report(self, sets: Sets, manifest: dict[str, Any]) -> list[str]:
        from ctr_features.report.page import render

        figures = Figures(sets.model, {name: written.sample for name, written in sets.written.items()}, sets.warnings)
        self.folder.add_text("report.html", render(figures, manifest))
        return figures.warnings


def _fingerprint(*facts: Any) -> str:
    """A hash of all that a model or a result depends on, by which a later run knows that it would make the same."""
    return hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()
