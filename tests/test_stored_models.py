"""A model saved by any release opens, and encodes the same bytes."""

import io
import json
import random
import shutil

import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.ml import FeatureModel
from ctr_features.serving.stream import encode_stream
from tests.helpers import ROOT, lines

FORMAT_1 = ROOT / "tests/fixtures/format_1"
STORED = [
    *((1, name, "rows.tsv", f"{name}.ffm") for name in ("dense", "md5", "hashed")),
    (1, "avazu", "avazu.tsv", "avazu.txt"),
    (1, "spelled", "spelled.jsonl", "spelled.ffm"),
    *((2, name, "../format_1/rows.tsv", f"{name}.ffm") for name in ("folds", "periods")),
    (3, "updated", "rows.csv", "updated.ffm"),
]


def streamed(model, log):
    with log.open("rb") as source:
        encode_stream(ctr_features.load(model), source, target := io.BytesIO())
    return target.getvalue().decode().splitlines()


@pytest.mark.parametrize(("version", "model", "log", "expected"), STORED)
def test_a_stored_model_keeps_its_bytes(run, version, model, log, expected):
    model, log, expected = (ROOT / f"tests/fixtures/format_{version}" / name for name in (model, log, expected))
    assert json.loads((model / "model.json").read_text())["format_version"] == version
    assert streamed(model, log) == lines(expected)
    flags = ["--as-new-rows"] if (model / "rates").exists() else []
    assert lines(run("transform", "--model", model, "--input", log, *flags, split_bytes=2000) / "data") == lines(
        expected
    )


def test_a_stored_model_can_still_be_updated(run_on):
    folder = ROOT / "tests/fixtures/format_3"
    output = run_on("local", "update", "--model", folder / "updated", "--train", folder / "rows.csv")
    assert lines(output / "train") == lines(folder / "updated_again.ffm")


def test_periods_of_format_2_survive_being_saved_again(tmp_path):
    folder = ROOT / "tests/fixtures/format_2"
    ctr_features.load(folder / "periods").save(tmp_path / "model")
    assert streamed(tmp_path / "model", FORMAT_1 / "rows.tsv") == lines(folder / "periods.ffm")


def test_click_rates_of_format_1_are_only_for_new_rows(run, callers_spark, tmp_path):
    log, expected = FORMAT_1 / "rows.tsv", lines(FORMAT_1 / "md5.ffm")
    data = callers_spark.read.csv(str(log), header=True, sep="\t")
    FeatureModel.load(str(FORMAT_1 / "md5")).save(str(tmp_path / "saved again"))
    for folder in FORMAT_1 / "md5", tmp_path / "saved again":
        with pytest.raises(FeatureError, match="own label.*--as-new-rows"):
            run("transform", "--model", folder, "--input", log)
        with pytest.raises(FeatureError, match="own label.*setAsNewRows"):
            FeatureModel.load(str(folder)).transform(data)
    model = FeatureModel.load(str(tmp_path / "saved again")).setAsNewRows(True)
    assert [row.line for row in model.transform(data).collect()] == streamed(tmp_path / "saved again", log) == expected


def test_one_flipped_bit_anywhere_in_a_table_is_found(small, tmp_path):
    model, draw = shutil.copytree(small.output / "model", tmp_path / "model"), random.Random(0)
    for table in model.glob("*/*.parquet"):
        content = table.read_bytes()
        for place in draw.sample(range(len(content)), 100):
            table.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
            with pytest.raises(FeatureError, match=f"damaged: values/{table.name} has changed"):
                ctr_features.load(model)
        table.write_bytes(content)
    assert ctr_features.load(model).lines(small.rows) == lines(small.output / "train")
