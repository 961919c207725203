"""Starts Spark and runs a job on it."""

import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pyspark.sql import SparkSession

from ctr_features.errors import FeatureError
from ctr_features.options import Options
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe, is_uri, load_recipe
from ctr_features.spark.failures import plain_errors
from ctr_features.spark.job import Job, check_single_file
from ctr_features.spark.session import start_session
from ctr_features.spark.storage import Storage


def run(options: Options) -> dict[str, Any]:
    """Returns the manifest."""
    source, recipe = options.recipe, None
    if source and not is_uri(source):  # its mistakes are refused before Spark starts
        recipe = _checked(load_recipe(source, options.overrides), options)
    # Python would only wait while the JVM starts.
    modules = ["ctr_features.report.page", *(["xgboost.spark"] if recipe and recipe.trees else [])]
    imports = threading.Thread(target=_import_ahead, args=(modules,))
    imports.start()

    progress = Progress()
    with plain_errors():
        with progress.stage("start"):
            spark = start_session(options)
        imports.join()
        progress.tasks = partial(_running_tasks, spark)
        if source and not recipe:
            recipe = _checked(load_recipe(source, options.overrides, Storage(spark).read), options)
        return Job(spark, options, recipe, progress).run()


def _checked(recipe: Recipe, options: Options) -> Recipe:
    check_single_file(options, recipe.output.format)
    for module, is_needed in ("xgboost", recipe.trees), ("xxhash", recipe.output.indexing == "hashed"):
        if is_needed and not find_spec(module):
            raise FeatureError(f"Fitting this recipe needs {module}, which the zip cannot carry. See docs/clusters.md.")
    return recipe


def _import_ahead(modules: list[str]) -> None:
    for module in modules:
        with suppress(ImportError):  # it is reported where the module is used
            import_module(module)


def _running_tasks(spark: SparkSession) -> tuple[int, int]:
    tracker = spark.sparkContext.statusTracker()
    stages = [stage for number in tracker.getActiveStageIds() if (stage := tracker.getStageInfo(number))]
    return sum(stage.numCompletedTasks for stage in stages), max(1, sum(stage.numTasks for stage in stages))
