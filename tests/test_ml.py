import pytest
from chispa import assert_df_equality
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import SparseVector

import ctr_features
from ctr_features import FeatureError
from ctr_features.ml import FeatureEstimator, FeatureModel
from tests.helpers import SMALL_RECIPE, lines


@pytest.fixture(scope="module")
def data(callers_spark, small):
    rows = [(number, *row.values()) for number, row in enumerate(small.rows)]
    return callers_spark.createDataFrame(
        rows, "`row.no` int, Click int, views int, site string, user string"
    ).repartition(3)


def text_lines(model, data):
    return [row.line for row in model.transform(data).orderBy("`row.no`").collect()]


def test_it_gives_the_command_lines_bytes_and_leaves_the_session_alone(callers_spark, small, data, tmp_path):
    before = callers_spark.sql("SET").collect()
    FeatureEstimator(str(small.recipe), ["trees.count=1"]).fit(data)
    model = FeatureEstimator(str(small.recipe), format="libffm").fit(data)
    assert text_lines(model, data) == lines(small.output / "train")
    assert callers_spark.sql("SET").collect() == before

    model.save(str(tmp_path / "model"))
    loaded = FeatureModel.load(str(tmp_path / "model"))
    loaded.write().overwrite().save(str(tmp_path / "model"))
    assert ctr_features.load(tmp_path / "model").lines(small.rows) == lines(small.output / "train")
    assert text_lines(FeatureModel.load(str(small.output / "model")).setFormat("libffm"), data) == lines(
        small.output / "train"
    )


def test_in_a_pipeline_with_save_and_load(data, tmp_path):
    estimator = FeatureEstimator(SMALL_RECIPE, ["output.indexing=dense", "trees.count=2"])
    Pipeline(stages=[estimator, LogisticRegression(labelCol="Click", maxIter=5)]).save(str(tmp_path / "unfitted"))
    fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(data)
    fitted.save(str(tmp_path / "fitted"))
    scored = [model.transform(data.drop("Click")) for model in (fitted, PipelineModel.load(str(tmp_path / "fitted")))]
    assert_df_equality(*(each.select("`row.no`", "features", "probability").orderBy("`row.no`") for each in scored))
    vector = scored[0].first().features
    assert isinstance(vector, SparseVector) and len(vector.indices) == 5


def test_mistakes_are_clear(data):
    estimator = FeatureEstimator(SMALL_RECIPE)
    with pytest.raises(FeatureError, match="no column 'views'. Did you mean 'view'"):
        estimator.fit(data.withColumnRenamed("views", "view"))
    with pytest.raises(FeatureError, match="bad row: column 'views': 'u.*' is not a 64-bit integer"):
        estimator.fit(data.withColumn("views", data.user))
    with pytest.raises(FeatureError, match="already has a column 'features'"):
        estimator.fit(data).transform(data.withColumn("features", data.site))


def test_the_recipes_format_comes_beside_the_vectors_unless_one_is_chosen(small, data, tmp_path):
    model = FeatureEstimator(SMALL_RECIPE, ["output.format=libsvm"]).fit(data)
    assert model.transform(data).columns == [*data.columns, "features", "line"]
    model.save(str(tmp_path / "model"))
    loaded, encoder = FeatureModel.load(str(tmp_path / "model")), ctr_features.load(tmp_path / "model")
    assert text_lines(loaded, data) == encoder.lines(small.rows) == encoder.lines(small.rows, "libsvm")
    assert loaded.setFormat("parquet").transform(data).columns == [*data.columns, "features"]


def test_rows_that_the_caller_joins_away_are_not_checked(callers_spark, small, data):
    junk = data.limit(1).selectExpr("-1 AS `row.no`", "Click", "'many' AS views", "site", "user")
    wanted = callers_spark.range(len(small.rows)).toDF("row.no")
    joined = data.withColumn("views", data.views.cast("string")).union(junk).localCheckpoint().join(wanted, "row.no")
    model = FeatureEstimator(SMALL_RECIPE, ['input.ids=["user"]'], "libffm").fit(joined)
    assert text_lines(model, joined) == lines(small.output / "train")
