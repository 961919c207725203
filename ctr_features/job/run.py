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
from ctr_features.errors import FeatureError, WrongCommand, failing_as
from ctr_features.formats import TEXT_FORMATS
from ctr_features.job import saving
from ctr_features.job.engine import Engine
from ctr_features.job.fitter import Fitter
from ctr_features.job.inputs import Inputs
from ctr_features.job.manifest import describe_model, describe_rows, describe_update
from ctr_features.job.options import Options
from ctr_features.job.output import OutputFolder
from ctr_features.job.progress import Progress
from ctr_features.job.repeats import file_marks
from ctr_features.job.reporting import with_training_figures, write_report
from ctr_features.job.saving import Saved
from ctr_features.job.sets import Sets
from ctr_features.job.storage import shown
from ctr_features.job.updater import check_is_updatable, updated
from ctr_features.model.model import MODEL_FILE, Model, unsafe_click_rates
from ctr_features.model.schema import Split
from ctr_features.recipe import Recipe, load_recipe, with_settings


def checked_recipe(options: Options, read_uri: Callable[[str], bytes] | None = None) -> Recipe:
    recipe = load_recipe(options.recipe or "", options.overrides, read_uri)
    _check_single_file(options, recipe.output.format)
    for module, is_needed in ("xgboost", recipe.trees), ("xxhash", recipe.output.indexing == "hashed"):
        if is_needed and not find_spec(module):
            raise FeatureError(f"Fitting this recipe needs {module}. Install it; for a cluster, see docs/clusters.md.")
    return recipe


def _check_single_file(options: Options, format_name: str) -> None:
    if options.single_file and format_name not in TEXT_FORMATS:
        raise WrongCommand("--single-file is for text formats. Parquet readers take the folder, so leave it out.")


class Job:
    """Fits `recipe` or, with none, updates `options.model` or encodes with it."""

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
        options = dataclasses.replace(self.options, output="", overwrite=False, verbose=False, fails_on_warning=False)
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

    def _given_model(self) -> Saved:
        model, folder = saving.load_model(self.storage, self.options.model or "", is_whole=self.options.is_update)
        self.folder.protect([folder], "the model in use")
        if self.options.is_update:
            check_is_updatable(model, shown(folder))
            model = dataclasses.replace(model, split=Split(negative_rate=model.split.negative_rate))  # none is held out
        if model.needs_new_rows and not self.options.as_new_rows:
            raise unsafe_click_rates("add --as-new-rows")
        model = with_settings(model, self.options.overrides)
        _check_single_file(self.options, model.output["format"])
        return Saved(model, folder)

    def _make_result(self, spec: Recipe | Model, model_folder: str, inputs: Inputs) -> dict[str, Any]:
        spec = inputs.open(self.folder.scratch)
        given = Saved(spec, model_folder) if isinstance(spec, Model) else None
        parent, resumed = given if self.options.is_update else None, None
        if given and not parent:
            self.folder.discard_unfinished_model()
            saved = given
        else:
            source = spec.to_json() if isinstance(spec, Model) else spec.document
            facts = source, self.options.skip_bad_rows, inputs.identity(["train"])
            fingerprint = _fingerprint(*facts) if inputs.are_repeatable(["train"]) else None
            resumed = self._resume(fingerprint)
            saved = resumed or self._fit(spec, parent, inputs, fingerprint)
        sets = Sets(inputs, saved.model, self.engine.writer(saved, parent), self.folder)
        sets.write(is_fitted_now=saved is not given, parent=parent.model if parent else None)
        manifest = {
            "output": shown(self.folder.path),
            "resumed": bool(resumed),
            **describe_model(saved.model, self.options, self.engine),
            **(describe_update(parent.model, saved.model) if parent else {}),
            **describe_rows(sets),
            "seconds": self.progress.seconds,
            "notes": self.progress.notes,
        }
        with self.progress.stage("report"):
            model = saved.model
            if saved is not given:
                model = with_training_figures(sets, parent.model if parent else None)
                self.folder.add_text(f"model/{MODEL_FILE}", model.to_json())
            manifest |= write_report(sets, model, given.model if given else None, manifest)
        return manifest | {"total_seconds": round(time.monotonic() - self.started, 2)}

    def _resume(self, fingerprint: str | None) -> Saved | None:
        if folder := self.folder.unfinished_model(fingerprint):
            with suppress(FeatureError):  # that run was killed while it saved the model
                found = saving.load_model(self.storage, folder)
                self.progress.note("Going on from the model that an unfinished run saved: the recipe and input match.")
                return found
        return None

    def _fit(self, spec: Recipe | Model, parent: Saved | None, inputs: Inputs, fingerprint: str | None) -> Saved:
        log = inputs.logs["train"]
        passes = self.engine.passes(spec, log, parent)
        try:
            for table in inputs.joined:
                with self.progress.stage("read tables"):
                    passes.add_table(table, inputs.tables[table.name])
            fitter = Fitter(spec, passes, log.source, self.progress, file_marks(spec, log) if spec.updatable else [])
            with failing_as(WrongCommand):  # the recipe does not suit the log
                model = (
                    updated(parent.model, fitter, self._origin(parent), self.options.as_new_rows)
                    if parent
                    else fitter.fit()
                )
            booster = saving.load_booster(self.storage, parent) if parent else fitter.booster
            with self.progress.stage("save model"):
                staging = f"{self.folder.scratch}/model"
                tables = passes.write_tables(model, staging)
                model, files = saving.stage_model(self.storage, model, tables, booster, staging)
                inputs.watch.check()
                self.folder.discard_unfinished_model()
                return Saved(model, self.folder.save_model(files, fingerprint))
        finally:
            passes.release()

    def _origin(self, parent: Saved) -> dict[str, str]:
        return {"path": shown(parent.folder), "sha256": self.storage.sha256(f"{parent.folder}/{MODEL_FILE}")}


def _fingerprint(*facts: Any) -> str:
    """A hash of all that a model or a result depends on, by which a later run knows that it would make the same."""
    return hashlib.sha256(json.dumps([__version__, *facts]).encode()).hexdigest()
