"""Trains the trees."""

import json
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.features.base import Boost
from ctr_features.features.trees import LARGEST_INPUT
from ctr_features.launch.local import is_local
from ctr_features.spark.failures import is_from_spark, java_trace
from ctr_features.spark.steps import Values

_FEWEST_ROWS_TO_DISTRIBUTE = 50_000  # these train in a fraction of the time that a worker takes to start
_ROWS_PER_WORKER = 100_000  # with fewer, another worker costs more to start than it saves
_FEWEST_ROWS_PER_WORKER = 200  # so that none is ever left empty, which crashes XGBoost
_ATTEMPTS = 3


def sample_share(max_rows: int | None, rows: int) -> float:
    """Five standard deviations under the limit, so that the sample does not pass it."""
    return 1.0 if max_rows is None or rows <= max_rows else (max_rows - 5 * math.sqrt(max_rows)) / rows


def default_settings(rows: float, click_rate: float) -> dict[str, Any]:
    # min_child_weight is a sum of p(1 - p). Small leaves overfit, so it is a share of the whole, which
    # shrinks slowly as the whole grows: 4% up to some 150,000 rows at a rate of 25%, and 1% at two million.
    weight = rows * click_rate * (1 - click_rate)
    return {
        "min_child_weight": round(min(0.04 * weight, 7 * math.sqrt(weight)), 3),
        "max_delta_step": 2,  # at a low click rate the first steps would overshoot
        "base_score": click_rate,
        "tree_method": "hist",
        "verbosity": 0,
    }


def allocates_dynamically(spark: SparkSession) -> bool:
    context = spark.sparkContext
    return (
        not is_local(context.master)
        and context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true"
    )


def check_can_train(spark: SparkSession, max_rows: object) -> None:
    if max_rows == "all" and allocates_dynamically(spark):
        raise FeatureError(
            'trees.max_rows = "all" needs distributed XGBoost, which Spark refuses under dynamic allocation. '
            "Use submit.sh, or add --conf spark.dynamicAllocation.enabled=false --num-executors N."
        )


def train(
    values: Values, request: Boost, rows: float, click_rate: float, seed: int, note: Callable[[str], None]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """XGBoost's model, and the settings that made it. `rows` is how many `values` is expected to hold."""
    if not request.inputs:
        raise FeatureError("The trees have nothing to see: no number, and no common value. Set trees.count = 0.")
    names = [f"x{position}" for position in range(len(request.inputs))]
    inputs = [_as_input(values, name, request.missing) for name in request.inputs]
    data = values.rows.frame.select([values.rows.identity, values.rows.label, *inputs]).toDF("row", "label", *names)
    settings = (
        default_settings(rows, click_rate) | {"random_state": seed, "n_estimators": request.count} | request.settings
    )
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
    return json.loads(booster.save_raw("json")), settings | {"workers": workers}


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
    import pyarrow as pa
    from xgboost import XGBRegressor

    # `toPandas` would need a setting changed in what may be the caller's session, and `toArrow` needs Spark 4.
    sample = pa.Table.from_batches(data._collect_as_arrow()).sort_by("row").to_pandas()  # type: ignore[operator]
    return XGBRegressor(objective="binary:logistic", **settings).fit(sample[names], sample["label"]).get_booster()
