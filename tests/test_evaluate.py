"""`evaluate` ranks planted features above noise, in any format."""

import json
import math
import random
import re

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from ctr_features import cli
from ctr_features.evaluation import scoring
from tests.helpers import manifest, write, write_csv

RECIPE = """
columns = { strong = "text", weak = "number", tags = "list", "<noise>" = "text", jitter = "number" }
split.valid_fraction = 0.3

[features]
kinds = { kind = "category", columns = ["strong", "<noise>"], group = "deep" }
bands = { kind = "buckets", columns = ["weak", "jitter"], quantiles = 4, group = "deep" }
tags = { kind = "bag", columns = ["tags"], group = "wide" }
"""


@pytest.fixture(scope="module")
def run_with(run_on, tmp_path_factory):
    folder, draw, rows = tmp_path_factory.mktemp("evaluate"), random.Random(0), []
    for _ in range(12_000):
        row = {
            "strong": draw.randrange(10),
            "weak": draw.random(),
            "<noise>": draw.randrange(50),
            "jitter": draw.random(),
        }
        tags = draw.sample("abcdef", draw.randrange(3))
        log_odds = -3.5 + row["strong"] / 3 + row["weak"] + 1.2 * ("a" in tags)
        rows.append(row | {"tags": "|".join(tags), "label": int(draw.random() < 1 / (1 + math.exp(-log_odds)))})
    command = "run", "--recipe", write(folder / "recipe.toml", RECIPE), "--train", write_csv(folder / "log.csv", rows)
    return lambda *options, **more: run_on("local", *command, *options, **more)


def evaluated(*folders):
    assert cli.main(["evaluate", *map(str, folders)]) == 0
    return json.loads((folders[0] / "evaluation.json").read_text())


def test_planted_features_rank_above_noise(run_with, capsys):
    found = evaluated(output := run_with("--format=libsvm", "--single-file"))
    verdicts = {each["feature"]: each["is_significant"] for each in found["features"]}
    assert list(verdicts.values()) == [True, True, True, False, False] and list(verdicts)[0] == "strong"
    assert not verdicts["<noise>"] and not verdicts["jitter"] and "not significant" in capsys.readouterr().out
    train, labels, valid, clicks = load_svmlight_files([output / "train.svm", output / "valid.svm"], zero_based=False)
    predicted = LogisticRegression(C=found["C"], tol=1e-8, max_iter=999).fit(train, labels).predict_proba(valid)[:, 1]
    expected = log_loss(clicks, predicted), roc_auc_score(clicks, predicted), predicted.mean() / clicks.mean()
    assert [found["model"][key] for key in ("log_loss", "auc", "calibration")] == pytest.approx(expected, abs=1e-4)
    assert found["base_rate"]["log_loss"] == pytest.approx(log_loss(clicks, np.full(len(clicks), labels.mean())))


def test_every_format_gives_the_same_figures_on_a_bounded_sample(run_with, monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_ROWS", 3000)
    options = [
        ["--format=libffm", "--set=output.compression=gzip"],
        *([f"--format={n}"] for n in ("libsvm", "paddle", "parquet", "indices")),
    ]
    first, *others = (evaluated(run_with(*each, split_bytes=40_000 * k)) for k, each in enumerate(options, 1))
    assert max(first["rows"].values()) <= 3000
    for other in others:
        rises = [{each["feature"]: each["rise"] for each in found["features"]} for found in (first, other)]
        assert other["rows"] == first["rows"] and rises[1] == pytest.approx(rises[0], abs=1e-5)


def test_downsampling_is_corrected(run_with):
    found = evaluated(run_with("--set=split.negative_rate=0.2"))
    assert found["model"]["calibration"] == pytest.approx(1, abs=0.1) == found["base_rate"]["calibration"]


def test_two_runs_are_compared_row_by_row(run_with, capsys):
    whole = run_with()
    assert evaluated(whole, run_with("--set=features.tags.field=false"))["comparison"]["differs"]
    assert f"{whole} has a lower log loss" in capsys.readouterr().out
    assert not evaluated(whole, run_with("--set=features.bands.columns=['weak']"))["comparison"]["differs"]
    assert cli.main(["evaluate", str(whole), str(run_with("--set=seed=1"))]) == 2
    assert "different valid rows" in capsys.readouterr().err
    report = (whole / "report.html").read_text()
    assert report.count("<h2>Evaluation</h2>") == 1 and "<noise>" not in report and "&lt;noise&gt; (" in report
    bars = re.findall(r'<rect[^>]* width="([0-9.]+)"[^>]* fill="(#\w+)"', report.split("series bars")[-1])
    assert max(bars, key=lambda bar: float(bar[0]))[1] != bars[0][1] == "#a9b1b8"  # the longest is not grey
    assert manifest(whole)["files"]["report.html"] == len(report.encode())
    assert not (run_with("--overwrite", output=whole) / "evaluation.json").exists()


def test_what_cannot_be_evaluated(run_with, run_on, small, tmp_path, capsys):
    assert evaluated(run_with("--format=libsvm", "--set=output.indexing=hashed"))["features"] is None
    assert "--format libffm" in capsys.readouterr().out
    assert cli.main(["evaluate", str(tmp_path)]) == 3
    assert cli.main(["evaluate", str(run_on("local", "run", "--recipe", small.recipe, "--train", small.log))]) == 2
    assert "needs a train and a valid set" in capsys.readouterr().err
