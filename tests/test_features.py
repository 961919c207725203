"""What each kind of feature means, on a log small enough to work out in one's head."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from chispa import assert_column_equality, assert_df_equality
from pyspark.sql import functions as F

import ctr_features
from ctr_features.ml import FeatureEstimator
from tests.helpers import indices, lines, write, write_csv, xxh64_index

NAN = math.nan
LOG = {
    "label int": [1, 0, 0, 1, 0, 0, 0, 1],
    "word string": ["b", "b", "b", "a", "a", "c", "c", None],
    "device string": ["?", "?", "x", "x", None, "ab", "a", "x"],
    "ip string": ["1", "2", "1", "2", "1", "c", "bc", "3"],
    "big string": [str(2**64 + 5), "7", "10", None, "0", "1", "2", "3"],
    "price double": [0.0, 1.0, 2.0, 3.5, NAN, math.inf, 9.0, -0.5],
    "same double": [4.2] * 8,
    "at string": ["2024-01-01T23:30:00-01:00", "2024-01-07", None, *["2024-01-03 05:00"] * 5],
    "tags array<string>": [["x", "y", "x"], ["y"], [], None, ["z"], ["y"], ["y"], ["x"]],
}
RECIPE = """
[columns]
word = "text"
device = "text"
ip = "text"
big = "big_integer"
price = "number"
same = "number"
at = "time"
tags = "list"

[features]
word = { kind = "category", columns = ["word"], min_frequency = 2 }
top = { kind = "category", columns = ["word"], max_categories = 1 }
folded = { kind = "category", columns = ["word"], min_frequency = 3, fold_from = 1, missing = "value" }
big = { kind = "modulo", columns = ["big"], size = 10 }
ip = { kind = "hashed", columns = ["ip"], size = 1000 }
pair = { kind = "cross", columns = ["device", "ip"], size = 1000 }
user = { kind = "fallback", columns = ["device", "ip"], placeholders = ["?"], field = false }
users = { kind = "category", columns = ["user"] }
fixed = { kind = "buckets", columns = ["price"], edges = [1, 3.5] }
halves = { kind = "buckets", columns = ["price"], quantiles = 2 }
by_price = { kind = "cross", columns = ["word", "halves"], size = 1000 }
squared = { kind = "log_squared", columns = ["price"] }
minmax = { kind = "number", columns = ["price", "same"], scale = "minmax" }
standard = { kind = "number", columns = ["price", "same"] }
logged = { kind = "number", columns = ["price"], scale = "log" }
hour = { kind = "hour", columns = ["at"] }
clock = { kind = "hour", columns = ["at"], numeric = true }
weekday = { kind = "weekday", columns = ["at"] }
tags = { kind = "bag", columns = ["tags"], min_frequency = 2 }
"""
PRICES = [0.0, 1.0, 2.0, 3.5, None, None, 9.0, -0.5]
DEVIATION = math.sqrt(sum((price - 2.5) ** 2 for price in PRICES if price is not None) / 6)
HALVES = [0, 0, 1, 1, 2, 2, 1, 0]


def scaled(function):
    return [0.0 if price is None else round(function(price), 6) for price in PRICES]


EXPECTED = {
    "word_index": [2, 2, 2, 3, 3, 4, 4, 1],  # 0 rare, 1 missing, then by falling count, and ties by value
    "top_index": [2, 2, 2, 0, 0, 0, 0, 1],
    "folded_index": [3, 3, 3, 2, 2, 2, 2, 1],  # seen once, seen twice, then the one frequent value
    "big_index": [1, 7, 0, 10, 0, 1, 2, 3],
    "ip_index": [xxh64_index(1000, ip) for ip in LOG["ip string"]],
    "pair_index": [
        xxh64_index(1000, device or "", ip) for device, ip in zip(LOG["device string"], LOG["ip string"], strict=True)
    ],
    "user_index": [3, 6, 2, 2, 3, 5, 4, 2],  # x, then no device at ip 1, then a, ab and no device at ip 2
    "price_index": [0, 1, 1, 2, 3, 3, 2, 0],
    "halves_index": HALVES,
    "by_price_index": [
        xxh64_index(1000, word or "", str(half)) for word, half in zip(LOG["word string"], HALVES, strict=True)
    ],
    "squared_index": [5, 6, 7, 8, 0, 0, 11, 4],
    "minmax.price_value": scaled(lambda price: (price + 0.5) / 9.5),
    "same_value": [0.0] * 8,
    "standard.price_value": scaled(lambda price: (price - 2.5) / DEVIATION),
    "standard.same_value": [0.0] * 8,
    "logged_value": scaled(lambda price: math.copysign(math.log(1 + abs(price)), price)),
    "hour_index": [0, 0, 24, 5, 5, 5, 5, 5],
    "clock_value": [0.0, 0.0, 0.0, *[round(5 / 23, 6)] * 5],
    "weekday_index": [1, 6, 7, 2, 2, 2, 2, 2],
    "tags_index": [[1, 2], [1], [], [], [0], [1], [1], [2]],
    "tags_value": [[0.447214, 0.894427], [1.0], [], [], [1.0], [1.0], [1.0], [1.0]],
}


@pytest.fixture(scope="module")
def fitted(callers_spark):
    rows = list(zip(range(8), *LOG.values(), strict=True))
    data = callers_spark.createDataFrame(rows, ", ".join(["row int", *LOG])).repartition(3)
    model = FeatureEstimator(RECIPE, format="indices").fit(data)
    return model, data, model.transform(data).orderBy("row").collect()


@pytest.mark.parametrize("column", EXPECTED)
def test_meaning(fitted, column):
    assert [row[column] for row in fitted[2]] == EXPECTED[column]


def test_dense_fields_are_as_wide_as_their_vocabulary(fitted):
    sizes = {field.name: field.size for field in fitted[0].fitted.fields}
    assert [sizes[name] for name in ("word", "top", "price", "squared", "hour", "tags")] == [5, 3, 4, 12, 25, 3]


def test_unseen_values_share_the_rare_index(fitted):
    model, data, _ = fitted
    encoded = model.transform(data.withColumn("word", F.lit("new"))).withColumn("rare", F.lit(0))
    assert_column_equality(encoded, "word_index", "rare")


def test_the_callers_columns_come_through_unchanged(fitted):
    model, data, _ = fitted
    assert_df_equality(model.transform(data).select(data.columns), data, ignore_row_order=True, allow_nan_equality=True)


def test_hours_weekdays_and_periods_follow_the_time_zone(run, tmp_path):
    recipe = """
    input = { time = "at", time_zone = "America/St_Johns" }
    columns = { at = { type = "time", format = "epoch" }, key = "text" }
    features.hour = { kind = "hour", columns = ["at"] }
    features.day = { kind = "weekday", columns = ["at"] }
    features.seen = { kind = "count", columns = ["key"], min_frequency = 1 }
    cross_fitting.period = "day"
    """
    change = 1710048600  # the clocks go forward
    times = [change - 7201, change - 7200, change - 1, change, *range(change + 9999, change + 10**8, 987_654)]
    rows = [{"label": n % 2, "at": at, "key": "k"} for n, at in enumerate(times)]
    log, recipe = write_csv(tmp_path / "log.csv", rows), write(tmp_path / "r.toml", recipe)
    output = run("run", "--recipe", recipe, "--train", log)
    found = list(map(indices, lines(output / "train")))
    local = [datetime.fromtimestamp(at, ZoneInfo("America/St_Johns")) for at in times]
    assert [(hour, day - 24) for hour, day, _ in found] == [(time.hour, time.weekday()) for time in local]
    assert found[0][2] + 1 == found[1][2] == found[3][2]  # only the first row is of an earlier day
    assert ctr_features.load(output).lines(rows) == lines(output / "train")
