"""Both jobs in stock Spark ML: `python -m benchmarks.spark_ml_baseline {criteo,avazu} IN OUT`.

It writes Parquet vectors, its natural output. StringIndexer has no least frequency, so rare values keep their index.
"""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.feature import FeatureHasher, OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

INTEGERS = [f"I{j}" for j in range(1, 14)]
CATEGORIES = [f"C{j}" for j in range(1, 27)]


def indexer(names: list[str]) -> StringIndexer:
    return StringIndexer(inputCols=names, outputCols=[f"{name}_rank" for name in names], handleInvalid="keep")


def criteo(spark: SparkSession, source: str) -> DataFrame:
    schema = ", ".join(["label int", *(f"{n} bigint" for n in INTEGERS), *(f"{n} string" for n in CATEGORIES)])
    log = spark.read.csv(source, schema, sep="\t").fillna("").fillna(-10)
    ranked = indexer(CATEGORIES).fit(log).transform(log)
    flagged = ranked.withColumns({f"{name}_top": F.col(f"{name}_rank") == 0 for name in CATEGORIES})
    inputs = VectorAssembler(inputCols=INTEGERS + [f"{name}_top" for name in CATEGORIES], outputCol="inputs")
    data = inputs.transform(flagged)
    trees = GBTClassifier(featuresCol="inputs", maxIter=30, maxDepth=7, leafCol="leaves", seed=0).fit(data)
    keys = {f"leaf{k}": vector_to_array("leaves")[k] for k in range(30)}
    keys |= {name: F.expr(f"IF({name} > 2, floor(pow(ln({name}), 2)) + 2, {name})") for name in INTEGERS}
    names = [*keys, *(f"{name}_rank" for name in CATEGORIES)]
    hasher = FeatureHasher(inputCols=names, categoricalCols=names, numFeatures=1_000_000, outputCol="features")
    return hasher.transform(trees.transform(data).withColumns(keys)).select("label", "features")


def avazu(spark: SparkSession, source: str) -> DataFrame:
    log = spark.read.csv(source, header=True)
    log = log.withColumns({"hour": F.substring("hour", 7, 2), "pair": F.concat_ws("|", "device_id", "site_id")})
    small = ["app_category", "site_category", "device_conn_type", "hour", "banner_pos"]
    stages = [
        indexer(small),
        OneHotEncoder(inputCols=[f"{name}_rank" for name in small], outputCols=[f"{name}_hot" for name in small]),
        VectorAssembler(inputCols=[f"{name}_hot" for name in small], outputCol="deep"),
        FeatureHasher(
            inputCols=["id", "site_id", "app_id", "device_id", "pair"], numFeatures=1_040_000, outputCol="wide"
        ),
    ]
    return Pipeline(stages=stages).fit(log).transform(log).select("click", "deep", "wide")


if __name__ == "__main__":
    job, source, target = sys.argv[1:]
    session = SparkSession.builder.config("spark.driver.memory", "8g").config("spark.ui.enabled", "false").getOrCreate()
    {"criteo": criteo, "avazu": avazu}[job](session, source).write.parquet(target)
