"""`ctr_features.fit`, and what a notebook does with its result."""

import pickle
import re
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_svmlight_file

import ctr_features
from ctr_features import FeatureError
from tests.helpers import ROOT, SMALL_RECIPE, lines, write


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_frame_fits_as_its_file_does_and_transforms_to_its_own_kind(small, frame_of):
    frame = frame_of(small.rows)
    encoder = ctr_features.fit(small.recipe, frame)
    assert encoder.lines(frame) == lines(small.output / "train")
    columns = encoder.transform(frame)
    assert type(columns) is type(frame)
    assert pa.table(columns).to_pylist() == list(map(encoder.embedding_inputs, small.rows))


def test_a_pandas_frame_keeps_its_index(small):
    frame = pd.DataFrame(small.rows).iloc[::-7]
    assert ctr_features.fit(SMALL_RECIPE, frame).transform(frame).index.equals(frame.index)


def test_the_sparse_matrix_is_what_scikit_learn_reads_from_libsvm(tmp_path):
    frame = pd.read_csv(ROOT / "tests/fixtures/format_1/rows.tsv", sep="\t", dtype=str)
    encoder = ctr_features.fit(
        re.sub(r"\[split\][^[]*", "", (ROOT / "conf/example.toml").read_text()),
        frame,
        ["output.indexing=md5", "output.bins=50"],
    )
    matrix = encoder.to_sparse(frame)
    text = write(tmp_path / "rows.svm", "\n".join(encoder.line(row, "libsvm") for row in frame.to_dict("records")))
    expected, _ = load_svmlight_file(text, n_features=matrix.shape[1], zero_based=False)
    assert abs(matrix - expected).max() < 1e-9


def test_it_saves_as_an_ordinary_model_and_pickles(run, small, tmp_path):
    encoder = ctr_features.fit(SMALL_RECIPE, pd.DataFrame(small.rows), ["trees.count=2"])
    expected = encoder.lines(small.rows)
    encoder.save(tmp_path / "model")
    assert lines(run("transform", "--model", tmp_path / "model", "--input", small.log) / "data") == expected
    for each in encoder, ctr_features.load(tmp_path / "model"):
        assert pickle.loads(pickle.dumps(each)).lines(small.rows) == expected
    with pytest.raises(FeatureError, match="already exists"):
        encoder.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda frame: frame.assign(views=[1, "many"] * 200), [], "The frame, row 1: column 'views': 'many'"),
        (lambda frame: frame.drop(columns="click"), [], "'click' is not there"),
        (lambda frame: pd.concat([frame, frame.site], axis=1), [], "2 columns named 'site'"),
        (lambda frame: frame.head(0), [], "no rows to train on"),
        (lambda frame: frame, ["split.valid_fraction=0.2"], "split the frame yourself"),
    ],
)
def test_mistakes_are_clear(small, change, settings, message):
    with pytest.raises(FeatureError, match=message):
        ctr_features.fit(SMALL_RECIPE, change(pd.DataFrame(small.rows)), settings)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("text", [Decimal("1.5"), Decimal("2.25")]),
        ("text", [2.5, True]),
        ("time", [date(2024, 1, 1), datetime(2024, 1, 1, 7)]),
    ],
)
def test_a_cell_of_an_object_column_is_read_apart_from_its_neighbours(kind, cells):
    feature = "hour" if kind == "time" else "hashed"
    recipe = f'columns.c = "{kind}"\nfeatures.f = {{ kind = "{feature}", columns = ["c"] }}'
    rows = [{"label": label, "c": cell} for label, cell in enumerate(cells)]
    encoder = ctr_features.fit(recipe, pd.DataFrame(rows))
    in_polars = pl.DataFrame([pl.Series("label", [0, 1], pl.Int128), pl.Series("c", cells, pl.Object)])
    assert encoder.lines(pd.DataFrame(rows)) == encoder.lines(in_polars) == list(map(encoder.line, rows))


@pytest.mark.parametrize("rows", [3, 99])
def test_a_time_that_stands_for_infinity_is_refused(rows):
    times = pa.array([*range(rows - 1), 2**63 - 1], pa.timestamp("us"))
    table = pa.table({"label": [n % 2 for n in range(rows)], "at": times})
    with pytest.raises(FeatureError, match=f"row {rows - 1}: column 'at': a time outside the years 1 to 9999"):
        ctr_features.fit('columns.at = "time"\nfeatures.f = { kind = "hour", columns = ["at"] }', table)
