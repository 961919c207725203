"""Chooses an engine, starts it, and runs a job on it."""

import errno
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ctr_features.errors import FeatureError, WrongCommand
from ctr_features.job.engine import Engine
from ctr_features.job.options import TABLE_PREFIX, Options
from ctr_features.job.progress import Progress
from ctr_features.job.run import Job, checked_recipe
from ctr_features.recipe import is_uri
from ctr_features.recipe.recipe import Recipe


def chosen_engine(options: Options) -> str:
    elsewhere = [p for p in options.paths if p.startswith(TABLE_PREFIX) or (is_uri(p) and not p.startswith("file:"))]
    if options.engine == "local" and elsewhere:
        raise WrongCommand(
            f"The local engine reads only this machine's files, and not {elsewhere[0]}. Use --engine spark."
        )
    return options.engine or ("spark" if elsewhere else "local")


def run(options: Options, before_local: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """Returns the manifest."""
    # Where it can be read now, a recipe's mistakes are refused before an engine starts.
    recipe = checked_recipe(options) if options.recipe and not is_uri(options.recipe) else None
    options = options.with_tables_of(recipe)
    if (engine := chosen_engine(options)) == "local":
        before_local()
    trainer = "xgboost.spark" if engine == "spark" else "xgboost"
    modules = ["ctr_features.report.page", *([trainer] if recipe and recipe.trees else [])]
    imports = threading.Thread(target=_import_ahead, args=(modules,))
    return {"local": _run_locally, "spark": _run_on_spark}[engine](options, recipe, imports)


def _run_locally(options: Options, recipe: Recipe | None, imports: threading.Thread) -> dict[str, Any]:

    if not (find_spec("jinja2") and find_spec("leather")):
        raise FeatureError("A serving install lacks what a run's report needs. Run: pip install jinja2 leather tqdm")
    from ctr_features.local.engine import LocalEngine

    imports.start()
    progress = Progress()
    try:
        return _run_job(LocalEngine(progress, is_default=not options.engine), options, recipe, progress)
    except MemoryError as error:
        raise FeatureError("The machine ran out of memory. Raise min_frequency, or lower trees.max_rows.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise FeatureError(
                f"The disk is full. Free some space for {options.output}, and run this again."
            ) from error
        raise


def _run_on_spark(options: Options, recipe: Recipe | None, imports: threading.Thread) -> dict[str, Any]:
    if not find_spec("pyspark"):
        raise FeatureError("This command needs pyspark, which a serving install leaves out. Run: pip install pyspark")
    from ctr_features.launch.session import start_session
    from ctr_features.spark.engine import SparkEngine
    from ctr_features.spark.failures import plain_errors

    imports.start()
    progress = Progress()
    with plain_errors():
        with progress.stage("start"):
            spark = start_session(options)
        imports.join()
        return _run_job(SparkEngine(spark, progress), options, recipe, progress)


def _run_job(engine: Engine, options: Options, recipe: Recipe | None, progress: Progress) -> dict[str, Any]:
    if options.recipe and not recipe:
        recipe = checked_recipe(options, engine.storage.read)
    return Job(engine, options, recipe, progress).run()


def _import_ahead(modules: list[str]) -> None:
    """While the JVM starts, or the log is read, Python has time to spare."""
    for module in modules:
        with suppress(ImportError):  # it is reported where the module is used
            import_module(module)
