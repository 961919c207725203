"""Starts Spark for a command-line run, or joins the one that spark-submit has started."""

import os
import sys
from tempfile import TemporaryFile
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from ctr_features.errors import FeatureError
from ctr_features.job.options import TABLE_PREFIX, Options, is_local
from ctr_features.launch.chatter import unusual_lines
from ctr_features.launch.class_sharing import note_class_path
from ctr_features.launch.local import local_settings
from ctr_features.spark.session import DEFAULT_SETTINGS


def start_session(run: Options) -> SparkSession:
    if SparkContext._gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ:  # not under spark-submit
        settings = {"spark.master": "local[*]", **local_settings(run, {})}  # they would not suit a cluster's default
        SparkContext._ensure_initialized(gateway=_start_jvm(SparkConf().setAll(list(settings.items())), run.verbose))
    SparkContext._ensure_initialized()
    conf = SparkConf()
    note_class_path(SparkContext._jvm.System.getProperty("java.class.path"))  # type: ignore[union-attr]
    if is_local(conf.get("spark.master")):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for key, value in {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}.items():
            conf.setIfMissing(key, value)
    if not run.verbose:
        jvm: Any = SparkContext._jvm
        # Under spark-submit, Spark sets its logging up anew on first use, which would undo the next step.
        getattr(getattr(jvm.org.apache.spark.util, "Utils$"), "MODULE$").initializeLogIfNecessary(False, True)
        log4j = jvm.org.apache.logging.log4j
        log4j.core.config.Configurator.setAllLevels("", log4j.Level.OFF)
        if is_local(conf.get("spark.master")):  # what XGBoost's workers print is copied there
            jvm.System.setErr(jvm.java.io.PrintStream(jvm.java.io.OutputStream.nullOutputStream()))
    for key, value in DEFAULT_SETTINGS.items():
        conf.setIfMissing(key, value)
    builder = (
        SparkSession.builder.config(conf=conf).config("spark.ui.showConsoleProgress", "false").appName("ctr-features")
    )
    needs_catalog = any(path.startswith(TABLE_PREFIX) for path in run.sources)
    return (builder.enableHiveSupport() if needs_catalog else builder).getOrCreate()


def _start_jvm(conf: SparkConf, is_verbose: bool) -> Any:
    with TemporaryFile() as held:
        try:
            return launch_gateway(conf, {"stderr": None if is_verbose else held})
        except PySparkRuntimeError as error:
            said = " ".join(unusual_lines(held)[:1]).rstrip(".") or "it gave no reason"
            raise FeatureError(
                f"Spark's JVM did not start: {said}. Check SPARK_DRIVER_MEMORY and JAVA_HOME."
            ) from error
