import json
import math

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import ctr_features
from ctr_features.features.trees import _exact_threshold, read_booster
from ctr_features.job.boosting import sample_share
from ctr_features.model.forest import Forest, Leaf
from ctr_features.model.schema import Column
from ctr_features.serving.factors import Factor
from ctr_features.serving.forests import BatchForest
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.steps import Values
from tests.helpers import lines, manifest, small_rows, write, write_csv


@given(st.floats(-(2.0**126), 2.0**126, width=32))
def test_a_threshold_is_the_least_double_that_goes_right(condition):
    bound = _exact_threshold(condition)
    assert np.float32(bound) >= np.float32(condition) > np.float32(math.nextafter(bound, -math.inf))


@pytest.mark.parametrize("missing", [None, -10.0])
def test_awkward_values_reach_xgboosts_leaves(spark, missing):
    draw = np.random.default_rng(0)
    whole = [None, -11, -10, -9, 0, 1, *range(20180127, 20180137), 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
    real = [None, 0.1, 0.10000000149011612, 0.1000000001, 0.3, -0.0, 1e-46, 1e30, -1e30]
    rows = [(number, fraction) for number in whole for fraction in real]
    matrix = np.array([[missing if value is None else float(value) for value in row] for row in rows], float)
    data = xgboost.DMatrix(matrix, draw.integers(0, 2, len(rows)))
    settings = {"objective": "binary:logistic", "min_child_weight": 0, "max_depth": 7}
    booster = xgboost.train(settings, data, 8)
    booster = xgboost.train(settings | {"gamma": 1e9}, data, 1, xgb_model=booster)
    expected = booster.predict(data, pred_leaf=True).astype(int).tolist()
    assert {row[-1] for row in expected} == {0}  # a tree of one leaf

    forest = Forest("forest", ["a", "b"], *read_booster(json.loads(booster.save_raw("json")), missing, 2))
    leaves = [Leaf(f"leaf{k}", ["forest"], k, tree.leaves) for k, tree in enumerate(forest.trees)]

    def nodes(codes):
        return [[leaf.nodes[code] for leaf, code in zip(leaves, row, strict=True)] for row in codes]

    a, b = fresh_name(), fresh_name()
    frame = Frame(spark.createDataFrame(rows, f"{a} bigint, {b} double"))
    values = Values(
        Rows(frame, {"a": a, "b": b}, "0", [], []),
        [Column("a", "integer"), Column("b", "number")],
        [forest, *leaves],
        {},
    )
    assert nodes(frame.select({leaf.name: values[leaf.name] for leaf in leaves}).collect()) == expected
    assert nodes(forest.function()(*row) for row in rows) == expected
    assert nodes(BatchForest(forest)([Factor.of_rows(column) for column in zip(*rows, strict=True)]).T) == expected


PLANTED = """
[columns]
a = "number"
b = "number"
c = "text"
[features.numbers]
kind = "buckets"
columns = ["a", "b"]
quantiles = 10
[features.kinds]
kind = "category"
columns = ["c"]
[trees]
[output]
format = "libsvm"
"""


@pytest.mark.parametrize(("rows", "click_rate"), [(6_000, 0.25), (300_000, 0.001)])
@pytest.mark.only_on("local")
def test_leaves_help_a_linear_model_with_interactions(run, tmp_path, rows, click_rate):
    draw = np.random.default_rng(1)
    log = pd.DataFrame({"a": draw.normal(size=rows), "b": draw.normal(size=rows), "c": draw.choice(["x", "y"], rows)})
    is_hot = ((log.a > 0.3) & (log.b > 0.3)) | ((log.a < -0.3) & (log.b < -0.3) & (log.c == "x"))
    odds = np.where(is_hot, 15, 1)
    log["label"] = (draw.random(rows) < odds / odds.mean() * click_rate).astype(int)
    log.to_parquet(tmp_path / "log.parquet")
    recipe = write(tmp_path / "recipe.toml", PLANTED + "[split]\nvalid_fraction = 0.3")
    output = run("run", "--recipe", recipe, "--train", tmp_path / "log.parquet", "--single-file")
    width = manifest(output)["widths"]["features"]
    train, valid = (
        load_svmlight_file(output / f"{name}.svm", n_features=width, zero_based=False) for name in ("train", "valid")
    )

    def loss(columns):
        learner = LogisticRegression(C=0.05, max_iter=200).fit(train[0][:, :columns], train[1])
        return log_loss(valid[1], learner.predict_proba(valid[0][:, :columns]))

    without_leaves = 11 + 11 + 4
    assert loss(width) < 0.97 * loss(without_leaves)


def test_the_sample_and_the_trees_do_not_depend_on_partitioning(run, engine, small, tmp_path):
    rows = small_rows(3000)
    write_csv(tmp_path / "one.csv", rows)
    for number, (start, end) in enumerate([(0, 100), (100, 2500), (2500, 3000)]):
        write_csv(tmp_path / f"many/{number}.csv", rows[start:end])
    settings = ["count=3", "max_rows=1500", "workers=2", "xgboost.eta=0.5", 'flags.site=["news", "unseen"]']
    options = ["run", "--recipe", small.recipe, *(f"--set=trees.{setting}" for setting in settings)]
    first = run(*options, "--train", tmp_path / "one.csv")
    second = run(*options, "--train", tmp_path / "many", split_bytes=8_000)
    assert lines(first / "train") == lines(second / "train")
    assert (first / "model/xgboost.json").read_bytes() == (second / "model/xgboost.json").read_bytes()

    used = manifest(first)["settings"]["trees"]
    assert (used["workers"], used["learning_rate"]) == (2 if engine == "spark" else 1, 0.5)
    booster = xgboost.Booster(model_file=first / "model/xgboost.json")
    assert booster.num_features() == 3  # views, and the two flags
    rate = sum(row["click"] for row in rows) / len(rows)
    assert 1200 < booster.trees_to_dataframe().Cover[0] / (rate * (1 - rate)) <= 1500


@pytest.mark.only_on("spark")
def test_too_many_workers_are_cut_to_what_can_run(run, small):
    output = run("fit", "--recipe", small.recipe, "--train", small.log, "--set=trees.count=1", "--set=trees.workers=64")
    assert manifest(output)["settings"]["trees"]["workers"] == 2
    assert "not 64" in manifest(output)["notes"][0]
    assert not (output / "train").exists()


def test_the_sample_is_bounded_unless_all_rows_are_asked_for():
    assert 1_990_000 < sample_share(2_000_000, 45_000_000) * 45_000_000 < 2_000_000
    assert sample_share(None, 45_000_000) == sample_share(2_000_000, 2_000_000) == 1


@pytest.mark.parametrize("setting", ["max_categories=2", "min_frequency=450", "missing=value"])
def test_flags_do_not_depend_on_a_dictionarys_settings(run, tmp_path, setting):
    sites = ["", *"aaaabbbcde"] * 180 + [f"rare{n}" for n in range(20)]
    log = write_csv(tmp_path / "log.csv", [{"label": n % 2, "site": site} for n, site in enumerate(sites)])
    recipe = 'columns.site = "text"\nfeatures.sites = { kind = "category", columns = ["site"] }\ntrees.count = 1'
    output = run(
        "fit", "--recipe", write(tmp_path / "r.toml", recipe), "--train", log, f"--set=features.sites.{setting}"
    )
    model = ctr_features.load(output).model
    assert [model.step_named[name].value for name in model.forest.inputs] == ["a", "b", "", "c", "d", "e"]


@pytest.mark.parametrize("workers", [[], ["workers=2"]])
def test_the_settings_that_are_let_through_give_xgboosts_leaves(run, small, workers):
    changes = ["tree_method=approx", "grow_policy=lossguide", "max_leaves=5", "max_bin=8", "subsample=0.8", "eta=0.5"]
    changes += ["monotone_constraints=(1)", 'interaction_constraints="[[0, 1]]"', "base_score=0.3", "eval_metric=auc"]
    settings = ["count=3", 'flags.site=["news"]', *workers, *(f"xgboost.{change}" for change in changes)]
    output = run("fit", "--recipe", small.recipe, "--train", small.log, *(f"--set=trees.{each}" for each in settings))
    forest, booster = ctr_features.load(output).model.forest, xgboost.Booster(model_file=output / "model/xgboost.json")
    rows = [(row["views"], row["site"] == "news") for row in small.rows]
    expected = booster.predict(xgboost.DMatrix(np.array(rows, float), feature_names=["x0", "x1"]), pred_leaf=True)
    leaves = [
        [tree.leaves[code] for tree, code in zip(forest.trees, forest.function()(*row), strict=True)] for row in rows
    ]
    assert leaves == expected.tolist() and len(set(map(tuple, leaves))) > 1
