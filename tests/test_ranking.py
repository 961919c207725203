"""A context with its candidates encodes as the merged rows do."""

import csv
import io
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctr_features
from ctr_features import FeatureError
from ctr_features.job import demo
from ctr_features.model.schema import Column, Input
from ctr_features.recipe import load_recipe
from ctr_features.serving.cells import ColumnReader, read_each
from ctr_features.serving.factors import Factor
from tests.helpers import ROOT, write_csv

EXTRA = """
[features.past]
kind = "history"
columns = ["site", "ad_id"]
windows = ["1d", "all"]
[features.recent]
kind = "sequence"
columns = ["ad_id"]
clicked_by = ["cookie"]
length = 4
[features.again]
kind = "contains"
columns = ["recent", "ad_id"]
[features.brands]
kind = "category"
columns = ["brand"]
"""


@pytest.fixture(scope="module", params=["criteo_ffm", "criteo_ffm_plus", "avazu_wide_deep_plus", "every kind"])
def served(request, tmp_path_factory):
    source, changes = request.param, []
    if source == "every kind":
        ads = write_csv(tmp_path_factory.mktemp("ads") / "ads.csv", [{"ad_id": n, "brand": n % 5} for n in range(20)])
        source = tmp_path_factory.mktemp("recipe") / "recipe.toml"
        source.write_text((ROOT / "conf/example.toml").read_text().replace("valid_fraction = 0.2", "") + EXTRA)
        changes = [f'tables.ads={{ path = "{ads}", key = "ad_id", columns.brand = "text" }}']
    recipe = load_recipe(str(source), changes)
    rows = list(
        csv.DictReader(io.StringIO(demo.logs(recipe.input, recipe.columns, False, 2000)["train"]), delimiter="\t")
    )
    return ctr_features.fit(source, pa.Table.from_pylist(rows), changes), rows[-300:]


def same(one, other):
    return all(np.array_equal(a, b) and a.dtype == b.dtype for a, b in zip(one, other, strict=True))


def test_any_division_of_the_columns(served):
    (encoder, rows), draw = served, random.Random(0)
    for count in 0, 1, 2, 2, 3, 3, 5, len(encoder.columns):
        own, context = draw.sample(encoder.columns, count), draw.choice(rows)
        candidates = [{name: row[name] for name in own} for row in draw.sample(rows, draw.randint(1, 40))]
        merged = [context | each for each in candidates]
        assert same(encoder.encode_candidates(context, candidates), encoder.encode_batch(merged))
        arrays = encoder.candidate_inputs(context, candidates)
        for number, row in enumerate(map(encoder.embedding_inputs, merged)):
            assert list(row) == list(arrays)
            for name, value in row.items():
                padding = [0] * (arrays[name].shape[1] - len(value)) if isinstance(value, list) else None
                assert arrays[name][number].tolist() == (value if padding is None else value + padding)


CELLS = [None, "", "a", " a", "a b", "é", "\ud83d", "-1", "7", 7, -1, 0, 2**63, -(2**63), 7.0, True, np.str_("b")]


@given(
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=4),
    st.sampled_from(["text", "integer"]),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=400)
def test_a_list_of_cells_is_read_as_each_alone(cells, kind, is_required, has_marker):
    reader = ColumnReader(Column("c", kind, is_required), Input(null_values=["-1"] * has_marker))
    found, expected = reader(Factor.of_rows(cells)), read_each(Factor.of_rows(cells), reader.read_cell)
    assert repr((found.values.distinct, found.problems)) == repr((expected.values.distinct, expected.problems))


def test_forms_of_candidates_and_mistakes(served):
    encoder, (context, *rows) = served
    first, second = encoder.columns[-2:]
    columns = {first.upper(): [row[first] for row in rows[:9]], second: [row[second] for row in rows[:9]]}
    context = {name: value for name, value in context.items() if name not in (first, second)}
    expected = encoder.encode_batch([context | {first: row[first], second: row[second]} for row in rows[:9]])
    for form in dict, pd.DataFrame, pl.DataFrame, pa.table, lambda each: pa.table(each).to_pylist():
        assert same(encoder.encode_candidates(context, form(columns)), expected)
    assert encoder.encode_candidates(context, []).offsets.tolist() == [0]
    assert {len(array) for array in encoder.candidate_inputs(context, []).values()} == {0}
    with pytest.raises(FeatureError, match=f"row 1: column '{second}' is not there"):
        encoder.encode_candidates(context, [rows[0], {name: rows[1][name] for name in rows[1] if name != second}])
    with pytest.raises(FeatureError, match=f"column '{second}' is not there"):
        encoder.encode_candidates(context, [{first: rows[0][first]}])
    with pytest.raises(FeatureError, match="a list for each column"):
        encoder.encode_candidates(context, {first: "one"})
