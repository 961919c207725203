"""A row sees the events before its cut-off and no others, through every interface."""

import gc
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from operator import itemgetter
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ctr_features
from ctr_features import FeatureError, limits
from ctr_features.draft.writing import draft
from ctr_features.local import timelines
from ctr_features.ml import FeatureEstimator, FeatureModel
from ctr_features.recipe import parse_recipe
from ctr_features.spark import blocks
from tests.helpers import lines, manifest, streamed, write, write_csv
from tests.history_oracle import RECIPE, START, check, codes, cut_off, events, timing, written

EVERY, DELAY = 60, 0
by_time = itemgetter("at")


def flags(changes):
    return [f"--set={change}" for change in changes]


def features(found):
    return [{name: value for name, value in row.items() if name not in ("id", "label")} for row in found]


@pytest.fixture(scope="module", autouse=True)
def several_buckets_and_blocks():
    with patch.object(timelines, "BUCKET_ROWS", 200), patch.object(blocks, "MOST_ROWS", 200):
        yield


@pytest.fixture(scope="module")
def fitted(run, tmp_path_factory):
    class Fitted:
        folder = tmp_path_factory.mktemp("history")
        train, valid = events(500, 0), events(300, 1, 9000, 14_000, unlabelled=0.2)
        recipe, log = write(folder / "recipe.toml", RECIPE), write_csv(folder / "train.csv", train)
        valid_log = write_csv(folder / "valid.csv", valid)
        logs = "--train", log, "--valid", valid_log
        output = run("run", "--recipe", recipe, *logs, *flags(timing(EVERY, DELAY)), split_bytes=4000)
        found = {"train": written(output / "train"), "valid": written(output / "valid")}
        code_of = codes(train, found["train"])

    return Fitted


@given(
    st.integers(0, 999),
    st.integers(8, 60),
    st.sampled_from([1, 45, 60, 3600]),
    st.sampled_from([0, 1, 60, 500]),
    st.integers(1, 9),
)
@settings(max_examples=40)
def test_the_encoder_agrees_with_a_loop_and_no_later_label_reaches_a_row(seed, size, every, delay, batch):
    train, live = events(size, seed, last=4000), events(size, seed + 1, 3000, 9000, unlabelled=0.3)
    row = train[0]
    flipped = [
        each | {"label": 1 - each["label"]} if each["at"] >= cut_off(row, every, delay) else each for each in train
    ]
    assume(all(len({each["label"] for each in log}) == 2 for log in (train, flipped)))
    encoder, other = (
        ctr_features.fit(RECIPE, pa.Table.from_pylist(log), timing(every, delay, "2h")) for log in (train, flipped)
    )
    found = encoder.transform(train).to_pylist()
    check(found, train, train, every, delay, code_of := codes(train, found))
    assert other.embedding_inputs(row) == encoder.embedding_inputs(row) == found[0]
    for start in range(0, size, batch):  # they come late, and in no order
        encoder.observe(rows := live[start : start + batch])
        found = encoder.transform(rows).to_pylist()
        check(found, rows, train + live[: start + batch], every, delay, code_of)
        assert list(map(encoder.embedding_inputs, rows)) == found


def test_a_run_agrees_with_a_loop_and_keeps_the_inputs_order(fitted):
    for name, rows in ("train", fitted.train), ("valid", fitted.valid):
        check(fitted.found[name], rows, fitted.train + fitted.valid, EVERY, DELAY, fitted.code_of)
        assert [row["id"] for row in fitted.found[name]] == [row["id"] for row in rows]
    assert len(list((fitted.output / "train").iterdir())) > 2
    assert manifest(fitted.output)["warnings"] == []


def test_a_delay_a_split_downsampling_and_trees_thin_nothing(run, fitted, tmp_path):
    """Its ticks are shorter than `every`, and one history is keyed by another."""
    rows = fitted.train + [row for row in fitted.valid if row["label"] is not None]
    recipe = (
        RECIPE
        + """
    busy = { kind = "history", columns = ["ad"], figures = ["views"], base = 4, field = false }
    alike = { kind = "history", columns = ["busy"], figures = ["clicks"], output = "number" }
    [trees]
    count = 2
    max_rows = 200
    [split]
    valid_from = "2023-11-15T02:30Z"
    negative_rate = 0.5
    """
    )
    log, recipe = write_csv(tmp_path / "log.csv", rows), write(tmp_path / "r.toml", recipe)
    output = run("run", "--recipe", recipe, "--train", log, *flags(timing(300, 45)), split_bytes=6000)
    found, by_id = written(output / "train") + written(output / "valid"), {row["id"]: row for row in rows}
    kept = [by_id[row["id"]] for row in found]
    assert 450 < len(kept) < len(rows) - 100
    check(found, kept, rows, 300, 45, codes(kept, found))
    encoder, valid = ctr_features.load(output), [row for row in rows if row["at"] >= START + 9000]
    encoder.observe(valid)
    assert encoder.transform(valid).to_pylist() == features(written(output / "valid"))


def test_replaying_a_log_gives_the_runs_bytes(fitted, tmp_path):
    encoder, expected = ctr_features.load(fitted.output), features(fitted.found["valid"])
    for count, (row, columns) in enumerate(
        sorted(zip(fitted.valid, expected, strict=True), key=lambda pair: pair[0]["at"])
    ):
        assert encoder.embedding_inputs(row) == columns
        encoder.observe(row)
        if count == 100:
            encoder = pickle.loads(pickle.dumps(encoder))
        if count == 200:
            encoder.save(tmp_path / "saved")
            encoder = ctr_features.load(tmp_path / "saved")


def test_the_rows_of_a_frame_see_each_other_and_change_nothing(fitted):
    encoder = ctr_features.load(fitted.output)
    before = encoder.lines(fitted.valid)
    assert encoder.transform(fitted.valid).to_pylist() == features(fitted.found["valid"])
    assert encoder.lines(fitted.valid) == before


def test_a_saved_model_goes_on_from_its_events_in_any_order_of_rows(run, fitted, tmp_path):
    ordered = write_csv(tmp_path / "ordered.csv", rows := sorted(fitted.valid, key=by_time))
    output = run("transform", "--model", fitted.output, "--input", ordered, "--format=libsvm")
    encoder = ctr_features.load(fitted.output)
    encoder.observe(pa.Table.from_pylist(fitted.valid))
    assert encoder.transform(fitted.valid).to_pylist() == features(fitted.found["valid"])
    assert lines(output / "data") == encoder.lines(rows, "libsvm") == [encoder.line(row, "libsvm") for row in rows]
    assert streamed(fitted.output, ordered.read_text(), ["output.format=libsvm"]) == lines(output / "data")
    assert [line[len('{"id":"') : -2] for line in lines(output / "data.ids")] == [row["id"] for row in rows]


@pytest.mark.only_on("local")
def test_rows_that_the_model_holds_are_never_counted_twice(run, fitted, tmp_path):
    def transformed(rows, *options):
        return run("transform", "--model", fitted.output, "--input", write_csv(tmp_path / "log.csv", rows), *options)

    everything, expected = fitted.train + fitted.valid, fitted.found["train"] + fitted.found["valid"]
    assert written(transformed(everything) / "data") == expected
    recent = [
        number for number, row in enumerate(everything) if row["at"] >= START + 8500 and row["at"] != START + 9000
    ]
    output = transformed([everything[number] for number in recent if everything[number] in fitted.train])
    assert written(output / "data") == [expected[number] for number in recent if number < len(fitted.train)]
    assert "hold them already" in manifest(output)["notes"][0]
    late = events(50, 5, 8500, 9500)
    check(written(transformed(late, "--as-new-rows") / "data"), late, fitted.train + late, EVERY, DELAY, fitted.code_of)
    with pytest.raises(FeatureError, match=r"log.csv begins at 2023-11-15T.*whole log from .*history.keep"):
        transformed(fitted.train[:100])
    with pytest.raises(FeatureError, match="time is 2023-11-15T00:00:00Z.*history.keep"):
        ctr_features.load(fitted.output).encode(fitted.train[0] | {"at": START})


@pytest.mark.only_on("local")
def test_held_out_rows_among_the_training_rows_never_reach_them(run, fitted, tmp_path):
    mixed = events(200, 7)
    logs = "--train", fitted.log, "--valid", write_csv(tmp_path / "mixed.csv", mixed)
    output = run("run", "--recipe", fitted.recipe, *logs, *flags(timing(EVERY, DELAY)))
    assert written(output / "train") == fitted.found["train"]
    check(written(output / "valid"), mixed, fitted.train + mixed, EVERY, DELAY, fitted.code_of)
    assert "Split the logs by time" in manifest(output)["warnings"][0]


@pytest.mark.only_on("spark")
def test_the_estimator(callers_spark, fitted, tmp_path):
    def read(log):
        return callers_spark.read.csv(str(log), header=True)

    model = FeatureEstimator(RECIPE, timing(EVERY, DELAY), "indices").fit(read(fitted.log).repartition(3))
    model.save(str(tmp_path / "model"))
    found = FeatureModel.load(str(tmp_path / "model")).transform(read(fitted.log).union(read(fitted.valid_log)))
    rows = features(fitted.found["train"] + fitted.found["valid"])
    found = found.select([f"`{name}`" for name in rows[0]]).toDF(*(name.replace(".", " ") for name in rows[0]))
    assert_df_equality(found, callers_spark.createDataFrame([tuple(row.values()) for row in rows], found.schema))
    served = ctr_features.load(tmp_path / "model")
    served.observe(fitted.valid)
    assert served.transform(fitted.valid).to_pylist() == features(fitted.found["valid"])


@pytest.mark.only_on("local")
def test_by_default_a_day_is_served_without_any_observing(run, tmp_path):
    zone, change = ZoneInfo("Europe/Paris"), 1_698_541_200 - START  # the clocks go back
    rows = events(400, 3, change - 300_000, change + 70_000)
    day = {row["id"]: datetime.fromtimestamp(row["at"], zone).date() for row in rows}
    last_day = [row for row in rows if day[row["id"]] == max(day.values())]
    logs = [
        write_csv(tmp_path / f"{k}.csv", part)
        for k, part in enumerate([[r for r in rows if r not in last_day], last_day])
    ]
    output = run(
        "run",
        "--recipe",
        write(tmp_path / "r.toml", RECIPE),
        "--train",
        logs[0],
        "--valid",
        logs[1],
        "--set=input.time_zone=Europe/Paris",
    )
    assert ctr_features.load(output).transform(last_day).to_pylist() == features(found := written(output / "valid"))
    for row, columns in zip(last_day, found, strict=True):
        earlier = [each for each in rows if row["user"] and each["user"] == row["user"] and each not in last_day]
        assert columns["user.views_value"] == len(earlier)


def small_encoder():
    return ctr_features.fit(RECIPE, pa.Table.from_pylist(events(50, 0, last=600)), timing(60, 0))


def test_memory_and_the_saved_model_do_not_grow_with_the_events(tmp_path):
    encoder, sizes = small_encoder(), []
    tracemalloc.start()
    try:
        for stretch in range(3):
            for minute in range(stretch * 300 + 10, stretch * 300 + 310):
                encoder.observe([{"at": START + minute * 60, "user": user, "ad": 7, "label": 1} for user in "abc"])
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] < 1.2 * sizes[0]
    encoder.save(tmp_path / "model")
    assert pq.read_table(tmp_path / "model/totals").num_rows < 500  # of 2,700 events, each in a tick of its own


def test_threads_lose_no_event_and_see_whole_batches():
    encoder, is_done = small_encoder(), threading.Event()
    batch, probe = (
        [{"at": START + 700, "user": "new", "ad": 7, "label": 1}] * 5,
        {"at": START + 800, "user": "new", "ad": 7},
    )

    def read():
        seen = []
        while not is_done.is_set():
            seen.append(itemgetter("user.views_value", "pair.views_value")(encoder.embedding_inputs(probe)))
        return seen

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            reader = pool.submit(read)
            list(pool.map(encoder.observe, [batch] * 200))
            is_done.set()
    finally:
        sys.setswitchinterval(interval)
    assert all(views == same and views % 5 == 0 for views, same in reader.result())
    assert encoder.embedding_inputs(probe)["user.views_value"] == 1000


def test_a_bad_row_or_a_wrong_date_leaves_the_history_sound():
    encoder, row = small_encoder(), {"at": START + 700, "user": "new", "ad": 7}
    with pytest.raises(FeatureError, match="row 1: column 'ad'"):
        encoder.observe([row, row | {"ad": "seven"}])
    assert encoder.embedding_inputs(row | {"at": START + 800})["user.views_value"] == 0
    with pytest.raises(FeatureError, match="no column 'label', but has 'click'"):
        encoder.observe(row | {"click": 1})
    with patch("time.time", return_value=START + 700):
        encoder.observe(row | {"at": 2 * START})
        encoder.observe(row)
    assert encoder.embedding_inputs(row | {"at": START + 800})["user.views_value"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("split.valid_fraction=0.2", "random split.*split.valid_from"),
        ("history.every=0s", "history.every cannot be '0s'"),
        ("history.keep=week", "history.keep cannot be 'week'.*such as"),
        ("features.user.delay=1.5h", "features.user.delay cannot be '1.5h'"),
        ("features.user.windows=['99999d']", "36,500 days at most"),
        (f"features.user.windows={[f'{n}h' for n in range(1, 22)]}", "from 1 to 20"),
        ("features.user.figures=['view']", "figures cannot be"),
        ("features.clicked.length=251", "from 1 to 250"),
        ("features.more={kind='sequence', columns=['ad'], clicked_by=['user'], length=250}", "lengths add up to"),
        ("features.clicked.dictionary=pair.views", 'must name a feature of kind "category"'),
        ("features.clicked.clicked_by=[]", "must be lists or else"),
        ("features.again.columns=['ad', 'clicked']", "a list or a sequence, and then"),
        ("output.indexing=md5", "sequence 'clicked' needs"),
    ],
)
def test_mistakes_are_refused_before_any_work(change, message):
    with pytest.raises(FeatureError, match=message):
        parse_recipe(RECIPE, [change])


@pytest.mark.parametrize(("last", "every"), [(300_000, '"1d"'), (9000, '"1m"  # unsure')])
def test_init_drafts_the_history_of_a_user_and_an_item(tmp_path, last, every):
    rows = [
        {
            "ts": row["at"],
            "user_id": row["user"],
            "item_id": 1000 + number % 50,
            "site_id": number % 3,
            "label": row["label"],
        }
        for number, row in enumerate(events(900, 0, last=last))
    ]
    text = draft([str(write_csv(tmp_path / "log.csv", rows))])
    keys = {tuple(use.inputs) for use in parse_recipe(text).uses if use.feature.follows_time}
    assert keys == {("user_id",), ("item_id",), ("user_id", "item_id")}
    assert f"every = {every}" in text and "valid_fraction" not in text


def test_a_history_needs_a_time():
    with pytest.raises(FeatureError, match="features.user needs the rows' times.*input.time"):
        parse_recipe(RECIPE.replace('time = "at", ', ""))


WIDE = [f"c{number}" for number in range(100)]


@pytest.mark.parametrize(
    "feature",
    [
        f'kind = "click_rate", columns = {WIDE}',
        f'kind = "sequence", columns = ["c20"], clicked_by = ["c0"], length = {limits.SEQUENCE_PLACES}',
    ],
    ids=["many timelines", "the longest sequence"],
)
def test_spark_has_memory_and_stack_for(run_on, tmp_path, feature):
    rows = [
        {"click": int(row % 5 < 2), "at": START + 600 * row} | {name: row % (3 + k) for k, name in enumerate(WIDE)}
        for row in range(1000)
    ]
    columns = "\n".join(f'columns.{name} = "text"' for name in WIDE)
    recipe = f"""
    input = {{ label = "click", time = "at" }}
    columns.at = {{ type = "time", format = "epoch" }}
    {columns}
    cross_fitting.period = "day"
    features.wide = {{ {feature} }}
    output.format = "libsvm"
    """
    command = "run", "--recipe", write(tmp_path / "r.toml", recipe), "--train", write_csv(tmp_path / "log.csv", rows)
    on_spark, local = (run_on(engine, *command) for engine in ("spark", "local"))
    assert len(lines(on_spark / "train")) == len(rows)
    assert lines(on_spark / "train") == lines(local / "train")
    later = write_csv(tmp_path / "later.csv", [row | {"at": row["at"] + 600_000} for row in rows[:300]])
    on_spark, local = (
        run_on(engine, "transform", "--model", fit, "--input", later)
        for engine, fit in (("spark", on_spark), ("local", local))
    )
    assert len(lines(on_spark / "data")) == 300
    assert lines(on_spark / "data") == lines(local / "data")
