"""The Avazu recipe against an oracle, and real learners on its output."""

import subprocess
import sys
from collections import Counter

import pytest
from pyspark.ml.classification import LogisticRegression as SparkLogisticRegression
from pyspark.ml.feature import VectorAssembler
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import ctr_features
from tests.helpers import ROOT, lines, manifest, read_csv, write_csv, xxh64_index


def oracle(training, rows):
    """The lines, and the deep width."""
    sizes, dictionaries = {}, {}
    for name in "app_category", "site_category", "device_conn_type", "hour", "banner_pos":
        counts = Counter(row[name] for row in training)
        dictionaries[name] = {
            value: rank for rank, value in enumerate(sorted(counts, key=lambda v: (-counts[v], v)), 1)
        }
        sizes[name] = 24 if name == "hour" else len(counts) + 1
    expected = []
    for row in rows:
        deep, offset = [], 0
        for name, size in sizes.items():
            deep.append(offset + (int(row[name][-2:]) if name == "hour" else dictionaries[name].get(row[name], 0)))
            offset += size
        wide = [
            10_000 * k + xxh64_index(10_000, row[name])
            for k, name in enumerate(["id", "site_id", "app_id", "device_id"])
        ]
        wide.append(40_000 + xxh64_index(1_000_000, row["device_id"], row["site_id"]))
        parts = [" ".join(map(str, deep)), " ".join(f"{index}:1" for index in wide)]
        expected.append("\t".join(parts + [row["click"]] if "click" in row else parts))
    return expected, sum(sizes.values())


def test_the_oracles_hash_gives_the_check_values():
    assert xxh64_index(10_000, "a99f214a") == 131
    assert xxh64_index(1_000_000, "a99f214a", "1fbe01fe") == 238871
    assert xxh64_index(1_000_000, "", "é") == 514721


def test_real_rows(run, shared):
    train, test = shared / "data/avazu/train.csv", shared / "data/avazu/test_unlabelled.csv"
    output = run("run", "--recipe", "avazu_wide_deep", "--train", train, "--test", test, split_bytes=400_000)
    assert (output / "data.meta.txt").read_text() == "dnn_input_dim: 64\nlr_input_dim: 1040000"
    for name, rows in ("train", read_csv(train)), ("test", read_csv(test)):
        assert (lines(output / name), 64) == oracle(read_csv(train), rows)
        assert ctr_features.load(output).lines(rows) == lines(output / name)


def test_awkward_values_stay_text_and_unseen_ones_are_unknown(run, tmp_path):
    def row(number, site, device, category):
        ids = {"id": str(2**64 + number), "site_id": site, "app_id": "1234e567", "device_id": device}
        kinds = {
            "app_category": category,
            "site_category": "00123456",
            "device_conn_type": "10",
            "banner_pos": str(number),
        }
        return ids | kinds | {"click": str(number % 2), "hour": f"141021{number * 7:02d}"}

    training = [row(0, "c", "ab", "unk"), row(1, "bc", "a", "unk"), row(2, "é", "", ""), row(3, "00123456", "x", "b")]
    new = [row(1, "123456", "x", "never seen") | {"site_category": "123456"}]
    files = "--train", write_csv(tmp_path / "train.csv", training), "--valid", write_csv(tmp_path / "new.csv", new)
    output = run("run", "--recipe", "avazu_wide_deep", *files)
    assert lines(output / "train") == oracle(training, training)[0]
    assert lines(output / "valid") == oracle(training, new)[0]
    assert lines(output / "valid")[0].startswith("0 4 ")


@pytest.fixture(scope="module")
def held_out(run, shared):
    """The real rows, a fifth held out, in any format."""
    log = shared / "data/avazu/train.csv"
    # A narrower cross, as Spark ML takes a minute to learn a million weights.
    settings = "--set=split.valid_fraction=0.2", "--set=features.device_site.size=10_000"
    model = run("fit", "--recipe", "avazu_wide_deep", "--train", log, *settings)
    return lambda *options: run("run", "--model", model, "--train", log, *options)


def base_rate_loss(output):
    train, valid = (manifest(output)["sets"][name] for name in ("train", "valid"))
    labels = [1] * valid["clicks"] + [0] * (valid["written"] - valid["clicks"])
    return log_loss(labels, [train["clicks"] / train["written"]] * len(labels))


def test_spark_ml_learns_from_the_vectors(held_out, callers_spark):
    output = held_out("--format", "parquet")
    assembler = VectorAssembler(inputCols=["deep", "wide"], outputCol="features")
    train, valid = (assembler.transform(callers_spark.read.parquet(str(output / name))) for name in ("train", "valid"))
    learner = SparkLogisticRegression(regParam=0.005, standardization=False, maxIter=5).fit(train)
    scored = learner.transform(valid).select("label", "probability").collect()
    assert (
        log_loss([row.label for row in scored], [row.probability[1] for row in scored]) < base_rate_loss(output) - 0.005
    )


@pytest.mark.only_on("local")
def test_scikit_learn_learns_from_libsvm(held_out):
    output = held_out("--format", "libsvm", "--single-file")
    width = sum(manifest(output)["widths"].values())
    train, valid = (
        load_svmlight_file(output / f"{name}.svm", n_features=width, zero_based=False) for name in ("train", "valid")
    )
    learner = LogisticRegression(C=0.1, tol=0.001).fit(*train)
    assert log_loss(valid[1], learner.predict_proba(valid[0])) < base_rate_loss(output) - 0.005


@pytest.mark.only_on("local")
def test_the_pytorch_example_learns_from_indices(held_out):
    pytest.importorskip("torch", reason="the examples are an optional install")
    output = held_out("--format", "indices")
    printed = subprocess.check_output([sys.executable, ROOT / "examples/wide_and_deep.py", output], text=True)
    assert float(printed.split()[-1]) < base_rate_loss(output) - 0.005
