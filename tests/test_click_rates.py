"""No training row's own label reaches its click rate, through any interface."""

import random
from collections import defaultdict

import pytest
from pyspark.ml import Pipeline, PipelineModel
from sklearn.metrics import roc_auc_score

import ctr_features
from ctr_features import FeatureError
from ctr_features.ml import FeatureEstimator, FeatureModel
from ctr_features.spark import writing
from tests.helpers import lines, manifest, write, write_csv

RECIPE = """
[columns]
user = "text"
at = "time"
views = "integer"
[features.rate]
kind = "click_rate"
columns = ["user"]
output = "rate"
smoothing = 1
min_frequency = 1
[features.views]
kind = "log_squared"
columns = ["views"]
"""


def noise(count, seed):
    """Random labels, and some three rows a user."""
    draw = random.Random(seed)
    return [
        {"id": n, "label": draw.randint(0, 1), "user": f"u{draw.randrange(7000)}", "views": draw.randrange(999)}
        | {"at": f"2024-01-{1 + n * 5 // count:02d}T{draw.randrange(24):02d}:{draw.randrange(60):02d}"}
        for n in range(count)
    ]


def rates(text_lines):
    return [float(line.split()[1].split(":")[2]) for line in text_lines]


def auc(text_lines):
    return roc_auc_score([int(line[0]) for line in text_lines], rates(text_lines))


def is_honest(text_lines):
    return 0.48 <= auc(text_lines) <= 0.52


def smoothed(rows):
    """The documented rate of any user, given the rows that may be seen."""
    prior = (sum(row["label"] for row in rows) + 0.5) / (len(rows) + 1)
    labels = defaultdict(list)
    for row in rows:
        labels[row["user"]].append(row["label"])
    return lambda user: (sum(labels[user]) + 1) / (len(labels[user]) + 1 / prior)


@pytest.fixture(scope="module")
def fitted(run, tmp_path_factory):
    class Fitted:
        folder = tmp_path_factory.mktemp("rates")
        rows, new_rows = noise(20_000, 0), noise(500, 1)
        log, recipe = write_csv(folder / "log.csv", rows), write(folder / "recipe.toml", RECIPE)
        output = run("run", "--recipe", recipe, "--train", log, "--valid", write_csv(folder / "new.csv", new_rows))
        train = lines(output / "train")

    return Fitted


def test_a_run_does_not_leak(fitted):
    assert is_honest(fitted.train)
    assert len(set(rates(fitted.train))) > 50


def test_the_leak_test_fails_without_cross_fitting(run, fitted):
    assert auc(lines(run("run", "--model", fitted.output, "--train", fitted.log, "--as-new-rows") / "train")) > 0.7


def test_new_rows_use_the_whole_table(fitted):
    rate = smoothed(fitted.rows)
    assert rates(lines(fitted.output / "valid")) == pytest.approx(
        [rate(row["user"]) for row in fitted.new_rows], abs=1e-6
    )
    assert ctr_features.load(fitted.output).lines(fitted.new_rows) == lines(fitted.output / "valid")


def test_a_rows_features_ignore_its_own_label(run, fitted, tmp_path):
    flipped = [fitted.rows[0] | {"label": 1 - fitted.rows[0]["label"]}, *fitted.rows[1:]]
    again = lines(
        run("run", "--recipe", fitted.recipe, "--train", write_csv(tmp_path / "log.csv", flipped), split_bytes=150_000)
        / "train"
    )
    assert again[0][1:] == fitted.train[0][1:]
    assert again[1:] != fitted.train[1:]


def test_a_saved_model_recognises_its_training_log_under_any_name(run, fitted, tmp_path):
    copy = write_csv(tmp_path / "renamed.tsv", fitted.rows, delimiter="\t")
    assert lines(run("run", "--model", fitted.output, "--train", copy) / "train") == fitted.train
    assert (
        lines(run("transform", "--model", fitted.output, "--input", copy, split_bytes=150_000) / "data") == fitted.train
    )


def test_a_saved_model_refuses_rows_that_it_cannot_cross_fit(run, fitted, tmp_path):
    for rows in fitted.rows[::-1], fitted.rows[:1000], fitted.rows + noise(40_000, 2):
        with pytest.raises(FeatureError, match="own labels.*--as-new-rows"):
            run("transform", "--model", fitted.output, "--input", write_csv(tmp_path / "log.csv", rows))
    with pytest.raises(FeatureError, match="not the log.*fitted on"):
        run("run", "--model", fitted.output, "--train", fitted.folder / "new.csv")


def test_a_resumed_run_does_not_leak(run, fitted, tmp_path, monkeypatch):
    command = "run", "--recipe", fitted.recipe, "--train", fitted.log
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(writing, "write_rows", None)
        run(*command, output=tmp_path / "out")
    output = run(*command, output=tmp_path / "out")
    assert manifest(output)["resumed"]
    assert lines(output / "train") == fitted.train


def test_rates_by_period_see_earlier_periods_only(run, fitted):
    output = run(
        "run", "--recipe", fitted.recipe, "--train", fitted.log, "--set=input.time=at", "--set=cross_fitting.period=day"
    )
    by_day = {
        day: smoothed([row for row in fitted.rows if row["at"][:10] < day])
        for day in {row["at"][:10] for row in fitted.rows}
    }
    assert rates(lines(output / "train")) == pytest.approx(
        [by_day[row["at"][:10]](row["user"]) for row in fitted.rows], abs=1e-6
    )


@pytest.mark.parametrize("identity", ['input.ids=["id"]', "input.time=at"])
def test_a_pipeline_does_not_leak(callers_spark, fitted, tmp_path, identity):
    data, new = (callers_spark.read.csv(str(path), header=True) for path in (fitted.log, fitted.folder / "new.csv"))
    Pipeline(stages=[FeatureEstimator(RECIPE, [identity], "libffm")]).fit(data).save(str(tmp_path / "pipeline"))
    pipeline = PipelineModel.load(str(tmp_path / "pipeline"))
    assert is_honest([row.line for row in pipeline.transform(data.repartition(3)).collect()])
    # These reuse the training rows' ids, and are new all the same.
    assert sorted(row.line for row in pipeline.transform(new).collect()) == sorted(lines(fitted.output / "valid"))


def test_a_data_frame_must_say_which_rows_are_which(callers_spark, fitted):
    data = callers_spark.read.csv(str(fitted.log), header=True)
    with pytest.raises(FeatureError, match="need input.ids or input.time"):
        FeatureEstimator(RECIPE).fit(data)
    with pytest.raises(FeatureError, match="setAsNewRows"):
        FeatureModel.load(str(fitted.output)).transform(data)
