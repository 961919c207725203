import re
import subprocess
import sys

import pytest

from ctr_features import FeatureError
from ctr_features.cli import main
from ctr_features.recipe import built_in_names, load_recipe, parse_recipe, with_settings
from ctr_features.serving.tables import read_model
from tests.helpers import ROOT, SMALL_RECIPE


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "features.categories.min_frequncy=2",
            "features.categories.min_frequncy is not a setting. Did you mean 'min_frequency'?",
        ),
        ("feature.x=1", "feature is not a setting. Did you mean 'features'?"),
        ("features.categories.kind=categry", "kind cannot be 'categry'. Did you mean 'category'?"),
        (
            'features.categories.columns=["sight"]',
            "'sight' is neither in [columns] nor an earlier feature. Did you mean 'site'?",
        ),
        ('features.categories.columns=["Click"]', "is the label, which no feature may see"),
        ("features.categories.min_frequency=0", "min_frequency cannot be 0. It must be at least 1."),
        ("features.categories.min_frequency=true", "It must be a whole number."),
        ("features.categories.fold_from=5", "fold_from must be below min_frequency"),
        ('features.numbers.columns=["site"]', "'site' is of type text, but this kind takes integer or number"),
        ("features.x.kind=cross", "features.x.columns is missing"),
        ('features.x={kind="buckets", columns=["views"], edges=[2, 1]}', "edges must rise"),
        ("columns.views=intger", "columns.views.type cannot be 'intger'. Did you mean 'integer'?"),
        ("columns.user.id=text", 'quote it: "user.id"'),
        ("columns.SITE=text", "declared twice"),
        ('columns.at={type="time", format="%H"}', "a pattern needs a year"),
        ('columns."C1..C9999"=text', "2,000 names at most"),
        ("output.format=libfm", "Did you mean 'libffm'?"),
        ("split.valid_from=2024-01-01", "split.valid_from needs the rows' times"),
        ("trees.count=5000", "It must be from 0 to 1,000."),
        ("trees.xgboost.learning_rat=1", "Did you mean 'learning_rate'?"),
        ("trees.xgboost.subsample=7", "trees.xgboost.subsample cannot be 7"),
        ("trees.xgboost.max_depth=3", "is set by trees.depth"),
        ("trees.xgboost.feature_types=c", "feature_types is not a setting that can be changed"),
        ("trees.xgboost.tree_method=exact", "tree_method cannot be 'exact'. Choose from: hist, approx"),
        ("trees.xgboost.base_score=0", "base_score cannot be 0. It must be from"),
        ("trees.xgboost.monotone_constraints=(1,1)", "among the trees' 1 numeric inputs"),
        ('cross_fitting.ids=["Click"]', "'Click' is the label"),
        ("trees", "must look like trees.count=10"),
    ],
)
def test_a_mistake_names_its_key_and_the_remedy(setting, message):
    with pytest.raises(FeatureError, match=re.escape(message)):
        parse_recipe(SMALL_RECIPE, [setting])


def test_a_format_that_cannot_hold_the_recipe():
    with pytest.raises(FeatureError, match="deep part has no values.*'views'"):
        parse_recipe(SMALL_RECIPE, ["features.numbers.kind=number", "output.format=paddle"])


def test_broken_toml_and_unknown_recipes():
    with pytest.raises(FeatureError, match="not valid TOML.*line 2"):
        parse_recipe("\n[input\n")
    with pytest.raises(FeatureError, match="Did you mean 'criteo_ffm'"):
        load_recipe("criteo-ffm")


@pytest.mark.parametrize("name", [*built_in_names(), str(ROOT / "conf/example.toml")])
def test_shipped_recipes_load(name):
    assert load_recipe(name).uses


def test_a_saved_model_keeps_its_features(small):
    with pytest.raises(FeatureError, match="has fixed its output settings"):
        with_settings(read_model(small.output)[0], ["output.bins=5"])


def test_a_mistake_is_refused_before_spark_starts(tmp_path):
    command = [sys.executable, "-m", "ctr_features", "run", "--recipe=criteo_ffm", "--demo", "--set=trees.cont=1"]
    done = subprocess.run(
        [*command, "--output", tmp_path], env={"SPARK_HOME": "/none"}, cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        2,
        "error: Recipe criteo_ffm: trees.cont is not a setting. Did you mean 'count'?\n",
    )


def test_a_recipe_beside_a_model_is_refused_but_a_jobs_own_gives_way(spark, small, tmp_path, capsys):
    command = ["run", "--model", str(small.output), "--test", str(small.log), "--output", str(tmp_path / "out")]
    with pytest.raises(SystemExit):
        main([*command, "--recipe=criteo_ffm"])
    assert "a saved model has its own recipe" in capsys.readouterr().err
    assert main(command, job_recipe="criteo_ffm") == 0
