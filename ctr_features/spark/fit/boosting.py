"""Trains the trees."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from ctr_features.errors import FeatureError
from ctr_features.features.base import Boost
from ctr_features.features.trees import LARGEST_INPUT, Trees
from ctr_features.features.xgboost_settings import input_names, train_here
from ctr_features.job.options import is_local
from ctr_features.spark import sql
from ctr_features.spark.failures import is_from_spark, java_trace
from ctr_features.spark.sql.steps import Values

_FEWEST_ROWS_TO_DISTRIBUTE = 50_000  # these train in a fraction of the time that a worker takes to start
_ROWS_PER_WORKER = 100_000  # with fewer, another worker costs more to start than it saves
_FEWEST_ROWS_PER_WORKER = 200  # so that none is ever left empty, which crashes XGBoost
_ATTEMPTS = 3


def allocates_dynamically(spark: SparkSession) -> bool:
    context = spark.sparkContext
    return (
        not is_local(context.master)
        and context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true"
    )


def check_can_train(spark: SparkSession, trees: Trees | None) -> None:
    if not trees:
        return
    import xgboost

    version = tuple(map(int, re.findall("[0-9]+", xgboost.__version__)[:2]))
    if version < (3, 0) or (version >= (3, 3) and spark.version.startswith("3.")):
        raise FeatureError(
            f"XGBoost {xgboost.__version__} cannot train these trees on Spark {spark.version}. Install "
            "'xgboost-cpu>=3,<3.3' on the driver and the executors, as docs/clusters.md describes."
        )
    if trees.max_rows == "all" and allocates_dynamically(spark):
        raise FeatureError(
            'trees.max_rows = "all" needs distributed XGBoost, which Spark refuses under dynamic allocation. '
            "Use submit.sh, or add --conf spark.dynamicAllocation.enabled=false --num-executors N."
        )


def train(values: Values, request: Boost, rows: float, note: Callable[[str], None]) -> tuple[Any, int]:
    """The booster, and how many workers trained it. `rows` is how many `values` is expected to hold."""
    names, settings = input_names(len(request.inputs)), request.settings
    inputs = {name: _as_input(values, each, request.missing) for name, each in zip(names, request.inputs, strict=True)}
    data = values.rows.frame.select({"row": values.rows.identity, "label": values.rows.label} | inputs)
    spark = data.sparkSession
    if allocates_dynamically(spark):
        note(
            "Dynamic allocation rules out distributed XGBoost, so the trees are trained in one process, on the driver."
        )
    if allocates_dynamically(spark) or (rows < _FEWEST_ROWS_TO_DISTRIBUTE and not request.workers):
        booster, workers = _train_on_driver(data, names, settings), 1
    else:
        for attempt in range(1, _ATTEMPTS + 1):
            workers = _workers(spark, request.workers, rows)
            if request.workers and workers < request.workers:
                note(f"Training on {workers} workers, not {request.workers}: there are too few task slots or rows.")
            try:
                booster = _train_on_workers(data, names, settings, workers)
                break
            except Exception as error:
                # Spark does not retry a barrier stage that gives a result, so a lost executor ends the job.
                if attempt == _ATTEMPTS or not (is_from_spark(error) and "barrier" in java_trace(error).lower()):
                    raise
                note("Training the trees failed, as when an executor is lost. Trying again.")
    return booster, workers


def _as_input(values: Values, name: str, missing: float | None) -> str:
    number = values[name]
    if values.kind(name) == "int":  # a flag or a code: never missing, and smaller to shuffle as it is
        return number
    if values.kind(name) == "double":
        number = (
            f"IF(abs({number}) > {sql.double(LARGEST_INPUT)}, signum({number}) * {sql.double(LARGEST_INPUT)}, {number})"
        )
    fill = "CAST('NaN' AS DOUBLE)" if missing is None else sql.double(missing)
    return f"CAST(coalesce(CAST({number} AS DOUBLE), {fill}) AS FLOAT)"


def _workers(spark: SparkSession, asked: int | None, rows: float) -> int:
    context = spark.sparkContext._jsc.sc()
    profile = context.resourceProfileManager().resourceProfileFromId(0)
    deadline = time.monotonic() + 60
    while not (slots := context.maxNumConcurrentTasks(profile)) and time.monotonic() < deadline:
        time.sleep(1)  # a lost executor is being replaced
    wanted = min(asked, rows // _FEWEST_ROWS_PER_WORKER) if asked else rows // _ROWS_PER_WORKER
    return max(1, min(int(wanted), slots))


def _train_on_workers(data: DataFrame, names: list[str], settings: dict[str, Any], workers: int) -> Any:
    from xgboost.spark import SparkXGBRegressor

    logging.getLogger("XGBoost-PySpark").setLevel(logging.ERROR)
    # Each worker gets the same rows in the same order, however the input was partitioned.
    data = data.repartition(workers, "row").sortWithinPartitions("row")
    # The regressor, as the classifier would read every row once more to count the classes.
    estimator = SparkXGBRegressor(
        features_col=names,
        label_col="label",
        num_workers=workers,
        objective="binary:logistic",
        launch_tracker_on_driver=False,  # so that each attempt has its own
        disable_default_eval_metric=True,
        verbose=False,
        **settings,
    )
    return estimator.fit(data).get_booster()


def _train_on_driver(data: DataFrame, names: list[str], settings: dict[str, Any]) -> Any:
    import numpy as np
    import pyarrow as pa

    # `toPandas` would need a setting changed in what may be the caller's session, and `toArrow` needs Spark 4.
    sample = pa.Table.from_batches(data._collect_as_arrow()).sort_by("row")  # type: ignore[operator]
    inputs = np.column_stack([sample[name].to_numpy().astype(np.float32) for name in names])
    return train_here(inputs, sample["label"].to_numpy(), settings)
