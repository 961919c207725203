"""The Criteo recipe against what the 3 Idiots' programs wrote, and against XGBoost."""

import json
from collections import Counter

import numpy as np
import pytest
import xgboost

import ctr_features
from ctr_features.cli.summary import summary
from ctr_features.job import demo
from ctr_features.recipe import load_recipe
from tests.helpers import indices, integer_key, lines, manifest, md5_index, read_csv, write, write_csv

NUMBERS = [f"I{j}" for j in range(1, 14)]
CATEGORIES = [f"C{j}" for j in range(1, 27)]
NAMES = ["Label", *NUMBERS, *CATEGORIES]


def read_log(path, names=NAMES):
    return read_csv(path, fieldnames=names, delimiter="\t")


def xgboost_leaves(model_folder, rows):
    steps = {step["name"]: step for step in json.loads((model_folder / "model.json").read_text())["steps"]}
    [inputs] = [step["inputs"] for step in steps.values() if step["kind"] == "Forest"]
    assert inputs[:13] == NUMBERS
    flags = [(steps[name]["inputs"][0], steps[name]["value"]) for name in inputs[13:]]
    matrix = [
        [int(row[name] or -10) for name in NUMBERS] + [row[name] == value for name, value in flags] for row in rows
    ]
    booster = xgboost.Booster(model_file=model_folder / "xgboost.json")
    data = xgboost.DMatrix(np.array(matrix, np.float32), feature_names=booster.feature_names)
    return [
        [md5_index(f"{k}:{int(leaf)}") for k, leaf in enumerate(row, 1)]
        for row in booster.predict(data, pred_leaf=True)
    ]


@pytest.fixture(scope="module")
def real(run, shared):
    logs = shared / "data/criteo"
    sets = "--train", logs / "train.tsv.gz", "--valid", logs / "valid.tsv.gz", "--test", logs / "test_unlabelled.tsv"
    return run("run", "--recipe", "criteo_ffm", *sets, "--single-file")


def test_fields_0_to_38_are_the_originals_bytes(real, shared):
    written = [" ".join(line.split(" ")[:40]) for line in lines(real / "valid.ffm")]
    assert written == lines(shared / "expected/criteo_valid_fields_0_38.ffm.gz")


def test_count_table_holds_the_originals_rows(real, shared):
    expected = [line.rstrip("\r") for line in lines(shared / "expected/criteo_counts.csv.gz")]
    written = lines(real / "counts.csv")
    assert sorted(written) == sorted(expected)
    totals = [int(line.split(",")[4]) for line in written[1:]]
    assert totals == sorted(totals)


def test_leaves_are_xgboosts_own(real, shared):
    rows = read_log(shared / "data/criteo/valid.tsv.gz")
    assert [indices(line)[39:] for line in lines(real / "valid.ffm")] == xgboost_leaves(real / "model", rows)


def test_serving_agrees_on_real_rows(real, shared):
    encoder = ctr_features.load(real / "model")
    rows = read_log(shared / "data/criteo/valid.tsv.gz")
    assert encoder.lines(rows) == lines(real / "valid.ffm")
    unlabelled = read_log(shared / "data/criteo/test_unlabelled.tsv", NAMES[1:])
    assert [encoder.line(row) for row in unlabelled] == lines(real / "test.ffm")


def test_integer_edges_and_terabyte_rows(real, run, shared, tmp_path):
    edges = read_csv(shared / "expected/criteo_integer_edges.csv")
    rows = read_log(shared / "data/criteo/terabyte_day_sample.tsv")
    rows = [rows[0] | {edge["column"]: edge["value"]} for edge in edges] + rows
    written = lines(run("transform", "--model", real, "--input", write_csv(tmp_path / "log.csv", rows)) / "data")
    assert [indices(line)[1] for line in written[: len(edges)]] == [int(edge["index"]) for edge in edges]
    assert [indices(line)[39:] for line in written] == xgboost_leaves(real / "model", rows)
    assert ctr_features.load(real).lines(rows) == written


def test_public_forms_encode_like_the_clean_file(real, run, shared):
    forms = shared / "data/forms"
    files = sorted([forms / "clean.tsv", *forms.glob("same_*"), *forms.glob("unlabelled_*")])
    clean = ctr_features.load(real).lines(read_log(forms / "clean.tsv"))
    expected = [line if "unlabelled" not in file.name else "0" + line[1:] for file in files for line in clean]
    assert lines(run("transform", "--model", real, "--input", *files) / "data") == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bad_empty.tsv", "is empty"),
        ("bad_label_2_line_17.tsv", "line 17: column 'Label': '2' is not a label"),
        ("bad_long_row_line_17.tsv", "line 17: the row has 41 cells, where 40"),
        ("bad_short_row_line_17.tsv", "line 17: the row has .. cells, where 40"),
        ("bad_word_in_I5_line_17.tsv", "line 17: column 'I5': '.*' is not a 64-bit integer"),
        ("bad_truncated.gz", "is truncated"),
    ],
)
def test_public_bad_forms_are_refused(run, shared, name, cause):
    with pytest.raises(ctr_features.FeatureError, match=f"{name}.* {cause}"):
        run("run", "--recipe", "criteo_ffm", "--train", shared / "data/forms" / name)


def test_2000_generated_rows_match_an_oracle(run, tmp_path):
    recipe = load_recipe("criteo_ffm")
    log = write(tmp_path / "log.tsv", demo.logs(recipe.input, recipe.columns, False, rows=2000)["train"])
    output = run("run", "--recipe", "criteo_ffm", "--train", log, split_bytes=200_000)
    rows = read_csv(log, delimiter="\t")
    counts = Counter((name, row[name]) for row in rows for name in CATEGORIES)
    expected = []
    for row, leaves in zip(rows, xgboost_leaves(output / "model", rows), strict=True):
        keys = [integer_key(name, row[name]) for name in NUMBERS]
        keys += [f"{name}-{row[name]}" if counts[name, row[name]] >= 10 else f"{name}less" for name in CATEGORIES]
        tokens = [f"{field}:{index}:1" for field, index in enumerate([*map(md5_index, keys), *leaves])]
        expected.append(" ".join([row["Label"], *tokens]))
    assert lines(output / "train") == expected
    assert len({tuple(indices(line)[39:]) for line in expected}) > 1000  # the defaults let trees grow on few rows

    facts = manifest(output)
    assert (facts["fields"], facts["widths"], facts["sets"]["train"]["written"]) == (69, {"features": 1_000_000}, 2000)
    assert {"count", "train trees", "encode train"} <= facts["seconds"].keys()
    assert "2.2 GB" in summary(facts)
    assert summary(facts).endswith("ffm-train -k 4 -l 0.00002 train.ffm ffm.model")
