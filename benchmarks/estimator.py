"""The Criteo job through the Estimator, on a session with Spark's defaults: `python -m benchmarks.estimator IN OUT`."""

import os
import sys

from pyspark.sql import SparkSession

from benchmarks.spark_ml_baseline import CATEGORIES, INTEGERS
from ctr_features.ml import FeatureEstimator

if __name__ == "__main__":
    os.environ["PYSPARK_PYTHON"] = sys.executable
    spark = SparkSession.builder.config("spark.driver.memory", "4g").config("spark.ui.enabled", "false").getOrCreate()
    schema = ", ".join(["Label int", *(f"{n} bigint" for n in INTEGERS), *(f"{n} string" for n in CATEGORIES)])
    log = spark.read.csv(sys.argv[1], schema, sep="\t")
    FeatureEstimator("criteo_ffm", format="libffm").fit(log).transform(log).select("line").write.text(sys.argv[2])
