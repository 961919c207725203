"""A joined table's columns are columns like any other, and sequences keep a list's order."""

import random
from unittest.mock import patch

import pandas as pd
import pyarrow.parquet as pq
import pytest
from chispa import assert_column_equality

import ctr_features
from ctr_features import FeatureError, limits
from ctr_features.ml import FeatureEstimator
from ctr_features.recipe import parse_recipe
from tests.helpers import lines, manifest, write, write_csv

FEATURES = """
[features]
kinds = { kind = "category", columns = ["ad", "topic", "advertiser"] }
prices = { kind = "buckets", columns = ["price"], quantiles = 4 }
tags = { kind = "bag", columns = ["labels"] }
fans = { kind = "history", columns = ["topic"], figures = ["clicks"], every = "1h" }
recent = { kind = "sequence", columns = ["seen"], length = 3, dictionary = "kinds.ad" }
oldest = { kind = "sequence", columns = ["seen"], length = 2, keep = "first" }
was_seen = { kind = "contains", columns = ["seen", "ad"] }
[trees]
count = 2
"""
LOG_COLUMNS = 'input.time = "at"\n[columns]\nat = "time"\nad = "integer"\nseen = "list"\n'
TABLES = """
[tables.ads]
path = "{folder}/ads.csv"
key = "id"
on = "ad"
columns = {{ topic = "text", labels = "list", campaign = "text" }}

[tables.campaigns]
path = "{folder}/campaigns.parquet"
key = "campaign"
valid_from = "since"
columns = {{ price = "number", advertiser = "text" }}
"""
BY_HAND = 'topic = "text"\nlabels = "list"\nprice = "number"\nadvertiser = "text"\n'


def hour(number):
    return f"2025-03-01T{number:02d}:00:00"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    class Shop:
        folder = tmp_path_factory.mktemp("joins")

    draw, folder = random.Random(0), Shop.folder
    Shop.ads = [
        {
            "ID": f"{n}.0",
            "topic": draw.choice(["a", "b", ""]),
            "labels": draw.choice(["x|y", "y", ""]),
            "campaign": f"c{n % 4}",
            "target": "?",
        }
        for n in range(16)
    ]
    write_csv(folder / "ads.csv", Shop.ads, delimiter=";")
    versions = [
        (f"c{n}", pd.Timestamp(hour(h)), draw.choice([None, n + h / 8]), f"v{h % 3}")
        for n in range(3)
        for h in (9, 2 + n, 15)
    ]
    campaigns = pd.DataFrame(versions, columns=["campaign", "since", "price", "advertiser"])
    campaigns.to_parquet(folder / "campaigns.parquet")
    Shop.rows = [
        {"label": int(draw.random() < 0.3), "at": hour(draw.randrange(20)), "ad": draw.choice([None, *range(20)])}
        | {"seen": "|".join(map(str, draw.choices(range(22), k=draw.randrange(6))))}
        for _ in range(400)
    ]
    Shop.log, Shop.text = (
        write_csv(folder / "log.csv", Shop.rows),
        LOG_COLUMNS + TABLES.format(folder=folder) + FEATURES,
    )
    Shop.recipe = write(folder / "recipe.toml", Shop.text)
    # pandas' own joins are the oracle.
    log = pd.read_csv(Shop.log, dtype={"seen": str}, parse_dates=["at"]).reset_index()
    joined = log.merge(pd.read_csv(folder / "ads.csv", sep=";"), "left", left_on="ad", right_on="ID").fillna(
        {"campaign": ""}
    )
    joined = pd.merge_asof(
        joined.sort_values("at"), campaigns.sort_values("since"), left_on="at", right_on="since", by="campaign"
    )
    Shop.joined = joined.sort_values("index").drop(columns="target")
    return Shop


@pytest.fixture(scope="module")
def output(run, shop):
    return run(
        "run", "--recipe", shop.recipe, "--train", shop.log, "--set=trees.xgboost.min_child_weight=1", split_bytes=5000
    )


def test_a_join_gives_what_joining_beforehand_does(shop, output):
    by_hand = ctr_features.fit(LOG_COLUMNS + BY_HAND + FEATURES, shop.joined, ["trees.xgboost.min_child_weight=1"])
    assert lines(output / "train") == by_hand.lines(shop.joined)


def test_absent_keys_are_counted(shop, output):
    absent = {"ads": shop.joined["ID"].isna().sum(), "campaigns": shop.joined["since"].isna().sum()}
    assert manifest(output)["sets"]["train"]["absent_from"] == absent
    assert f"{absent['ads']} ({absent['ads'] / 400:.1%})" in (output / "report.html").read_text()


def test_a_request_needs_only_the_key(shop, output):
    encoder = ctr_features.load(output)
    assert encoder.columns == ["at", "ad", "seen"]
    assert encoder.lines(shop.rows) == list(map(encoder.line, shop.rows)) == lines(output / "train")


def test_a_sequence_keeps_its_order_and_shares_its_dictionary(shop, output):
    found = ctr_features.load(output).transform(shop.rows).to_pylist()
    index_of = {str(row["ad"]): columns["ad_index"] for row, columns in zip(shop.rows, found, strict=True)}
    own_index = {}
    for row, columns in zip(shop.rows, found, strict=True):
        items = row["seen"].split("|") if row["seen"] else []
        assert columns["recent_index"] == ([index_of.get(item, 0) for item in items[-3:]] + [0] * 3)[:3]
        assert (columns["recent_length"], columns["oldest_length"]) == (min(len(items), 3), min(len(items), 2))
        assert all(own_index.setdefault(item, k) == k for item, k in zip(items, columns["oldest_index"], strict=False))
        assert columns["was_seen_index"] == (str(row["ad"]) in items)
    assert len(set(own_index.values())) == 22


@pytest.mark.only_on("spark")
def test_the_estimator_joins_files_and_views(callers_spark, shop, tmp_path):
    callers_spark.read.csv(str(shop.folder / "ads.csv"), header=True, sep=";").createOrReplaceTempView("ads")
    changes = ["trees.count=0", "features.fans.field=false"]
    data = callers_spark.read.csv(str(shop.log), header=True).repartition(3)
    before = callers_spark.conf.getAll
    model = FeatureEstimator(shop.text, [*changes, "tables.ads.path=table:ads"], "parquet").fit(data)
    assert callers_spark.conf.getAll == before
    local = ctr_features.fit(shop.text, pd.read_csv(shop.log, dtype=str), changes)
    found = model.transform(data).collect()
    pairs = [
        (
            list(zip(row.features.indices.tolist(), row.features.values.tolist(), strict=True)),
            list(zip(*local.vectors(row.asDict())["features"][1:], strict=True)),
        )
        for row in found
    ]
    assert_column_equality(callers_spark.createDataFrame(pairs, ["spark", "local"]), "spark", "local")
    assert len(found) == 400
    model.save(str(tmp_path / "model"))
    assert pq.read_table(tmp_path / "model/model/joined_0").num_rows == 16


def test_a_repeated_key_is_refused(run, shop, tmp_path):
    ads = write_csv(tmp_path / "ads.csv", [*shop.ads, shop.ads[7] | {"ID": "7"}])
    with pytest.raises(FeatureError, match=r"tables.ads: .*ads.csv has 2 rows for id = 7, .*valid_from"):
        run("fit", "--recipe", shop.recipe, "--train", shop.log, f"--set=tables.ads.path={ads}")


@pytest.mark.only_on("local")
def test_a_bad_table_is_refused(run, shop, tmp_path):
    def fit(*changes):
        run("fit", "--recipe", shop.recipe, "--train", shop.log, *(f"--set={change}" for change in changes))

    ads = write_csv(tmp_path / "ads.csv", [*shop.ads, shop.ads[7] | {"ID": ""}])
    with pytest.raises(
        FeatureError, match=r"ads.csv, line 18: column 'id': the value is missing.* is bad\. .*tables.ads.input"
    ):
        fit(f"tables.ads.path={ads}")
    with pytest.raises(FeatureError, match="nowhere.csv does not exist"):
        fit("tables.ads.path=nowhere.csv")
    with patch.object(limits, "VERSIONS", 2), pytest.raises(FeatureError, match="3 rows for campaign = 'c.', past"):
        fit()
    with patch.object(limits, "VOCABULARY", 15), pytest.raises(FeatureError, match="ads.csv has 16 rows, past"):
        fit()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tables.ads.on=add", "tables.ads.on: 'add' is neither.*Did you mean 'ad'"),
        ("tables.ads.on=seen", "joined on a column of type list"),
        ("tables.ads.key=['id', 'topic']", "tables.ads.on as many"),
        ("tables.ads.columns.label=text", "tables.ads.columns.label is the label"),
        ("tables.ads.file=x", "tables.ads.file is not a setting"),
        ("tables.campaigns.valid_from=price", "must be a time"),
    ],
)
def test_mistakes_are_refused_before_any_work(shop, change, message):
    with pytest.raises(FeatureError, match=message):
        parse_recipe(shop.text, [change])
