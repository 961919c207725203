"""No row's count or click rate includes the row itself, through any interface."""

import io
import random
import struct
from collections import defaultdict
from functools import partial

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

import ctr_features
from ctr_features import FeatureError
from ctr_features.ml import FeatureEstimator, FeatureModel
from ctr_features.model.cross_fitting import Tally
from ctr_features.serving.stream import encode_stream
from tests.helpers import lines, write, write_csv

RECIPE = """
[columns]
user = "text"
at = "time"
views = "integer"
[features.rate]
kind = "click_rate"
columns = ["user"]
output = "rate"
smoothing = 1
min_frequency = 1
[features.seen]
kind = "count"
columns = ["user"]
min_frequency = 1
[features.views]
kind = "log_squared"
columns = ["views"]
"""
BY_DAY = "--set=input.time=at", "--set=cross_fitting.period=day"


def noise(count, seed, users=7000, click_rate=0.5):
    """Random labels over five days."""
    draw = random.Random(seed)
    return [
        {"id": n, "label": int(draw.random() < click_rate), "user": f"u{draw.randrange(users)}"}
        | {"views": draw.randrange(999)}
        | {"at": f"2024-01-{11 + n * 5 // count}T{draw.randrange(24):02d}:{draw.randrange(60):02d}"}
        for n in range(count)
    ]


def rates(text_lines):
    return [float(line.split()[1].split(":")[2]) for line in text_lines]


def count_bins(text_lines):
    """Up to 2, a count's bin is the count."""
    return [min(int(line.split()[2].split(":")[1]) - 6, 3) for line in text_lines]


def is_honest(text_lines):
    return 0.48 <= roc_auc_score([int(line[0]) for line in text_lines], rates(text_lines)) <= 0.52


def documented(visible):
    """Any user's rate and count, given the rows that may be seen."""
    prior = (sum(row["label"] for row in visible) + 0.5) / (len(visible) + 1)
    labels = defaultdict(list)
    for row in visible:
        labels[row["user"]].append(row["label"])
    return lambda user: ((sum(labels[user]) + 1) / (len(labels[user]) + 1 / prior) if visible else 0, len(labels[user]))


def check_figures(text_lines, rows, part_of, visible_from):
    by_part = {part: documented(visible_from(part)) for part in set(map(part_of, rows))}
    expected = [by_part[part_of(row)](row["user"]) for row in rows]
    assert rates(text_lines) == pytest.approx([rate for rate, _ in expected], abs=1e-6)
    assert count_bins(text_lines) == [min(count, 3) for _, count in expected]


def fold_by_content(row):
    digest = 42
    for piece in struct.pack("<q", 0), row["user"].encode(), struct.pack("<q", row["views"]):
        digest = xxhash.xxh64_intdigest(piece, digest)
    return int.from_bytes(digest.to_bytes(8), signed=True) % 10


@pytest.fixture(scope="module")
def fitted(run, tmp_path_factory):
    class Fitted:
        folder = tmp_path_factory.mktemp("rates")
        rows, new_rows = noise(20_000, 0), noise(500, 1)
        log, recipe = write_csv(folder / "log.csv", rows), write(folder / "recipe.toml", RECIPE)
        output = run("run", "--recipe", recipe, "--train", log, "--valid", write_csv(folder / "new.csv", new_rows))
        train, valid = lines(output / "train"), lines(output / "valid")

    return Fitted


def test_every_row_old_or_new_sees_the_other_folds(fitted):
    def other_folds(fold):
        return [row for row in fitted.rows if fold_by_content(row) != fold]

    check_figures(fitted.train + fitted.valid, fitted.rows + fitted.new_rows, fold_by_content, other_folds)
    assert is_honest(fitted.train)


def test_the_measure_of_a_leak_can_fail(fitted):
    whole_log = documented(fitted.rows)
    assert not is_honest([f"{row['label']} 0:0:{whole_log(row['user'])[0]}" for row in fitted.rows])


def test_any_mix_of_rows_encodes_as_in_the_fit_through_every_interface(run, callers_spark, fitted, tmp_path):
    known = list(zip(fitted.rows + fitted.new_rows, fitted.train + fitted.valid, strict=True))
    rows, expected = map(list, zip(*random.Random(0).choices(known[-3000:], k=2000), strict=True))
    log = write_csv(tmp_path / "mix.tsv", rows, delimiter="\t")
    assert lines(run("transform", "--model", fitted.output, "--input", log, split_bytes=30_000) / "data") == expected
    assert lines(run("run", "--model", fitted.output, "--train", log, "--as-new-rows") / "train") == expected

    encoder, streamed = ctr_features.load(fitted.output), io.BytesIO()
    with log.open("rb") as source:
        encode_stream(encoder, source, streamed)
    assert streamed.getvalue().decode().splitlines() == list(map(encoder.line, rows)) == expected

    data = callers_spark.read.csv(str(log), header=True, sep="\t")
    encoded = FeatureModel.load(str(fitted.output)).setFormat("libffm").transform(data)
    assert [row.line for row in encoded.collect()] == expected


def test_copies_of_a_row_do_not_see_each_other(run, fitted, tmp_path):
    twice = write_csv(tmp_path / "twice.csv", fitted.rows * 2)
    assert is_honest(lines(run("run", "--recipe", fitted.recipe, "--train", twice) / "train"))


def test_a_rows_features_ignore_its_own_label(run, fitted, tmp_path):
    flipped = write_csv(
        tmp_path / "log.csv", [fitted.rows[0] | {"label": 1 - fitted.rows[0]["label"]}, *fitted.rows[1:]]
    )
    again = lines(run("run", "--recipe", fitted.recipe, "--train", flipped, split_bytes=150_000) / "train")
    assert again[0][1:] == fitted.train[0][1:]
    assert again[1:] != fitted.train[1:]


@pytest.mark.parametrize("identity", [['input.ids=["id"]'], ["input.time=at", 'input.ids=["user"]']])
@pytest.mark.only_on("spark")
def test_a_time_or_ids_outlast_any_other_change(callers_spark, fitted, tmp_path, identity):
    data = callers_spark.read.csv(str(fitted.log), header=True)
    Pipeline(stages=[FeatureEstimator(RECIPE, identity, "libffm")]).fit(data).save(str(tmp_path / "pipeline"))
    [model] = PipelineModel.load(str(tmp_path / "pipeline")).stages
    changed = model.transform(data.repartition(3).withColumn("views", F.lit(7))).orderBy(F.col("id").cast("int"))
    changed = [row.line for row in changed.collect()]
    assert is_honest(changed) and len(set(rates(changed))) > 50

    [folder] = (tmp_path / "pipeline/stages").iterdir()
    served = ctr_features.load(folder).lines(fitted.rows)
    assert (rates(served), count_bins(served)) == (rates(changed), count_bins(changed))


def before_day(rows, day):
    return [row for row in rows if row["at"][:10] < day]


def test_periods_see_earlier_periods_only(run, fitted, tmp_path):
    rows = noise(6000, 2, users=2000, click_rate=0.07)
    # Before the fitted days, among them, and after them.
    new = [row | {"at": f"2024-01-{9 + n % 9:02d}"} for n, row in enumerate(noise(900, 3, users=2000))]
    logs = "--train", write_csv(tmp_path / "log.csv", rows), "--valid", write_csv(tmp_path / "new.csv", new)
    output = run("run", "--recipe", fitted.recipe, *logs, *BY_DAY, split_bytes=60_000)
    train, valid = lines(output / "train"), lines(output / "valid")
    encoder = ctr_features.load(output)
    assert encoder.lines(rows) == list(map(encoder.line, rows)) == train
    assert (
        lines(
            run("transform", "--model", output, "--input", write_csv(tmp_path / "some.csv", rows[3000:3100])) / "data"
        )
        == train[3000:3100]
    )
    encoder.observe(new)
    assert encoder.lines(new) == valid
    for written, own, seen in (train, rows, rows), (valid, new, rows + new):
        check_figures(written, own, lambda row: row["at"][:10], partial(before_day, seen))


def test_ids_divide_the_rows_that_their_time_cannot(run, fitted, tmp_path):
    log = write_csv(tmp_path / "log.csv", [row | {"at": "2024-01-11"} for row in fitted.rows])
    settings = "--set=input.time=at", '--set=cross_fitting.ids=["id"]'
    train = lines(run("run", "--recipe", fitted.recipe, "--train", log, *settings) / "train")
    assert is_honest(train) and len(set(rates(train))) > 50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (['--set=input.ids=["user"]'], "features.rate.user: .* the same 'user'.*cross_fitting.ids.*input.time"),
        (["--set=features.views.columns=['seen']", "--set=features.views.kind=category"], "the same cells in all"),
        (BY_DAY, "all lie in one day.*cross_fitting.period"),
    ],
)
def test_a_feature_that_could_see_nothing_is_refused(run, fitted, tmp_path, settings, message):
    log = write_csv(tmp_path / "log.csv", fitted.rows[:3000])
    with pytest.raises(FeatureError, match=message):
        run("fit", "--recipe", fitted.recipe, "--train", log, *settings)


@pytest.mark.only_on("spark")
def test_the_estimator_keeps_each_row_once(callers_spark, fitted):
    data = callers_spark.createDataFrame([row | {"at": row["at"][:10]} for row in noise(2000, 4, users=50)])
    model = FeatureEstimator(RECIPE, ["input.time=at", "features.views.field=false"], "libffm").fit(data)
    assert model.transform(data).count() == 2000


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1), st.integers(-4, 4))
def test_a_tally_agrees_with_a_loop_over_its_rows(rows, own):
    def totals(is_visible):
        return sum(is_visible(part) for part, _ in rows), sum(is_visible(part) and click for part, click in rows)

    parts = sorted({part for part, _ in rows})
    tally = Tally(parts, *zip(*(totals(last.__ge__) for last in parts), strict=True))
    assert tally.seen_from(own) == totals(own.__ne__)
