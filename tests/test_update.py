"""An update moves no index, counts as one long fit would, and leaves its parent alone."""

import json
import random
import shutil
from collections import Counter
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctr_features
from ctr_features import limits
from ctr_features.errors import BadInput, FeatureError, RepeatedInput, WrongCommand
from ctr_features.job.sets import Sets
from ctr_features.serving.explain import explain
from ctr_features.serving.tables import read_model
from tests.helpers import lines, manifest, tree, write, write_csv
from tests.history_oracle import written

START, DAY = 1_740_787_200, 86400
RECIPE = """
updatable = true
input = { time = "at" }
columns = { at = { type = "time", format = "epoch" }, user = "text", ad = "text", tags = "list", price = "number" }

[features]
users = { kind = "category", columns = ["user"], min_frequency = 3, fold_from = 2, group = "deep" }
ads = { kind = "category", columns = ["ad"], min_frequency = 2, max_categories = 16, missing = "value", group = "wide" }
band = { kind = "buckets", columns = ["price"], quantiles = 3, group = "deep" }
tags = { kind = "bag", columns = ["tags"], min_frequency = 2, group = "wide" }
rate = { kind = "click_rate", columns = ["user"], output = "rate", min_frequency = 3, group = "wide" }
"""
HISTORY = """
past = { kind = "history", columns = ["user"], windows = ["2d"], output = "number", group = "wide" }
clicked = { kind = "sequence", columns = ["ad"], clicked_by = ["user"], length = 3, dictionary = "ads", group = "wide" }
"""
TEXT_FORMATS = "libffm", "libsvm", "paddle"


def day(number):
    draw = random.Random(number)
    return [
        {
            "label": int(draw.random() < 0.3),
            "at": START + number * DAY + draw.randrange(DAY),
            "user": draw.choice(["", *[f"u{draw.randrange(30 + 8 * number)}"] * 9]),
            "ad": f"a{number + draw.randrange(5)}",
            "tags": "|".join(f"t{draw.randrange(5 + 3 * number)}" for _ in range(draw.randrange(3))),
            "price": round(draw.expovariate(0.1), 2),
        }
        for _ in range(80)
    ]


def days(first, end):
    return [row for number in range(first, end) for row in day(number)]


def table(output, name):
    return pq.read_table(output / "model" / name).to_pylist()


def counts(output):
    """By slot and value: the rows, the clicks, and whether it has an index."""
    rows = table(output, "values") + table(output, "rare_values")
    assert len({(row["slot"], row["value"]) for row in rows}) == len(rows)
    return {(row["slot"], row["value"]): (row["count"], row["clicks"], row["code"] is not None) for row in rows}


def in_order(rows):
    return sorted(rows, key=json.dumps)


@pytest.fixture(scope="module")
def week(run_on, tmp_path_factory):
    """A fit on days 0 to 6, seven updates, and one fit on all 14."""

    class Week:
        folder = tmp_path_factory.mktemp("week")

    Week.recipe = write(Week.folder / "recipe.toml", RECIPE + HISTORY)
    Week.logs = logs = [write_csv(Week.folder / f"{number:02d}.csv", day(number)) for number in range(14)]
    Week.outputs = [run_on("local", "run", "--recipe", Week.recipe, "--train", *logs[:7], "--format=indices")]
    Week.first_files = tree(Week.outputs[0])
    for log in logs[7:]:
        Week.outputs.append(run_on("local", "update", "--model", Week.outputs[-1], "--train", log, split_bytes=1500))
    Week.whole = run_on("local", "run", "--recipe", Week.recipe, "--train", *logs, "--format=indices")
    return Week


def test_updates_count_as_one_fit_does(week):
    last, whole = week.outputs[-1], week.whole
    found, expected = counts(last), counts(whole)
    users = Counter(row["user"] for row in days(0, 14))
    assert {value: rows for (slot, value), (rows, *_) in found.items() if slot == 0} == users
    assert {key: figures[:2] for key, figures in found.items()} == {
        key: figures[:2] for key, figures in expected.items()
    }
    assert all(found[key] == expected[key] for key in found if key[0] != 1)  # the ads are past max_categories
    assert sum(is_kept for (slot, _), (*_, is_kept) in found.items() if slot == 1) == 16
    for name in "tallies", "rare_tallies", "totals", "last_clicks":
        assert in_order(table(last, name)) == in_order(table(whole, name)) != []
    assert tree(week.outputs[0]) == week.first_files


def test_new_rows_get_the_history_and_the_click_rates_of_one_fit(week):
    found, expected = written(week.outputs[-1] / "train"), written(week.whole / "train")[-80:]
    for name in "past.views_2d_value", "past.since_click_value", "clicked_length", "rate_value":
        assert [row[name] for row in found] == [row[name] for row in expected]


def all_indices(model):
    """By field and code: in a line, and then in each group's vector."""
    starts = model.by_row.group_starts
    yield {(f.name, code): starts[f.group] + f.code_index(code) for f in model.by_row.fields for code in range(f.size)}
    for group in model.widths:
        fields = [field for field in model.by_group.fields if field.group == group]
        yield {(field.name, code): field.code_index(code) for field in fields for code in range(field.size)}


def test_no_index_moves_in_any_format(week):
    encoders = list(map(ctr_features.load, week.outputs))
    kept = [row["value"] for row in table(week.outputs[0], "values") if row["slot"] == 0 and row["count"] >= 3]
    tags = [row["value"] for row in table(week.outputs[0], "values") if row["slot"] == 2]
    rows = [{"at": START + 20 * DAY, "user": user, "ad": "a5", "tags": tags[:2], "price": 3} for user in kept]

    def indices(encoder, row):
        """Of the four fields whose values an update does not change."""
        columns, features = encoder.embedding_inputs(row), encoder.encode(row)
        in_row = [index for index, field in zip(features.indices, features.fields, strict=True) if field < 4]
        return (
            [columns[f"{name}_index"] for name in ("user", "ad", "price", "tags")],
            in_row,
            encoder.vectors(row)["deep"].indices,
        )

    for encoder in encoders[1:]:
        assert [indices(encoder, row) for row in rows] == [indices(encoders[0], row) for row in rows]
    # What is added comes after all that was there, and no two keys share an index.
    for before, after, output in zip(encoders, encoders[1:], week.outputs[1:], strict=False):
        for old, new in zip(all_indices(before.model), all_indices(after.model), strict=True):
            assert old.items() <= new.items()
            assert sorted(new[key] for key in new.keys() - old.keys()) == list(range(len(old), len(new)))
        sizes = {
            a.name: {"old": a.size, "new": b.size} for a, b in zip(before.model.fields, after.model.fields, strict=True)
        }
        assert manifest(output)["sizes"] == sizes
    assert manifest(week.outputs[1])["parent"]["path"] == str(week.outputs[0] / "model")


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_an_updated_models_lines(week, name):
    encoder, rows = ctr_features.load(week.outputs[-1]), day(13)
    found = encoder.lines(rows, name)
    assert found == [encoder.line(row, name) for row in rows]
    for line in found if name == "libsvm" else ():
        indices = [int(token.split(":")[0]) for token in line.split()[1:]]
        assert indices == sorted(set(indices))
    newest = max((row for row in table(week.outputs[-1], "values") if row["slot"] == 0), key=lambda row: row["code"])
    line = encoder.line(rows[0] | {"user": newest["value"]}, name)
    assert f"user = {newest['value']!r}" in explain(*read_model(week.outputs[-1]), line, name)


def test_spark_updates_as_the_local_engine_does(run_on, week):
    output = run_on(
        "spark", "update", "--model", week.outputs[2], "--train", week.logs[9], "--format=libsvm", split_bytes=1500
    )
    expected = week.outputs[3]
    for name in "values", "rare_values", "tallies", "rare_tallies", "totals", "last_clicks":
        assert in_order(table(output, name)) == in_order(table(expected, name))
    models = [read_model(each)[0] for each in (output, expected)]
    assert (models[0].steps, models[0].fields, models[0].training["marks"]) == (
        models[1].steps,
        models[1].fields,
        models[1].training["marks"],
    )
    assert [figures["coded_before"] for figures in models[0].training["slots"].values()] == [
        models[1].training["slots"][slot]["coded_before"] for slot in models[0].training["slots"]
    ]
    local = run_on("local", "update", "--model", week.outputs[2], "--train", week.logs[9], "--format=libsvm")
    assert lines(output / "train") == lines(local / "train")


def test_hashed_indices_and_a_log_with_no_time(run, tmp_path):
    recipe = write(tmp_path / "recipe.toml", RECIPE.replace('input = { time = "at" }', 'output.indexing = "md5"'))
    logs = [write_csv(tmp_path / f"{number}.csv", day(number)) for number in range(3)]
    parent = run("fit", "--recipe", recipe, "--train", *logs[:2])
    output = run("update", "--model", parent, "--train", logs[2])
    whole = ctr_features.fit(recipe, pa.Table.from_pylist(days(0, 3)))

    def without_bands(text_lines):
        return [[token for token in line.split() if not token.startswith("2:")] for line in text_lines]

    assert without_bands(lines(output / "train")) == without_bands(whole.lines(day(2)))
    with pytest.raises(RepeatedInput, match="already counted one of these files"):
        run("update", "--model", output, "--train", logs[0], write_csv(tmp_path / "3.csv", day(3)))


@pytest.mark.only_on("local")
def test_a_day_given_twice_is_refused_however_it_is_saved(run, week, tmp_path):
    relabelled = [row | {"label": 1 - row["label"]} for row in reversed(day(6))]
    again = write_csv(tmp_path / "again.tsv", relabelled, delimiter="\t")
    for model, logs in (0, [again]), (1, week.logs[7:8]), (1, week.logs[7:9]), (7, week.logs[2:3]):
        with pytest.raises(RepeatedInput, match="already counted the rows of the hour from 2025-03-0"):
            run("update", "--model", week.outputs[model], "--train", *logs)
    exported_anew = write_csv(tmp_path / "anew.csv", [row | {"user": "other"} for row in day(6)[5:]])
    with pytest.raises(RepeatedInput, match="hours that hold most of these rows, from 2025-03-07.*--as-new-rows"):
        run("update", "--model", week.outputs[0], "--train", exported_anew)
    assert (
        manifest(run("update", "--model", week.outputs[0], "--train", exported_anew, "--as-new-rows"))["updates"] == 1
    )
    late = write_csv(tmp_path / "late.csv", [day(6)[0] | {"user": "late"}, *day(7)])
    assert manifest(run("update", "--model", week.outputs[0], "--train", late))["sets"]["train"]["written"] == 81
    with pytest.raises(BadInput, match="old.csv begins at 2025-03-01"):
        run(
            "update",
            "--model",
            week.outputs[0],
            "--train",
            write_csv(tmp_path / "old.csv", [day(0)[0] | {"user": "old"}, *day(7)]),
        )


@pytest.mark.only_on("local")
def test_only_an_updatable_model_is_updated_and_serving_needs_no_rare_values(run, week, tmp_path):
    plain = run("fit", "--recipe", week.recipe, "--train", *week.logs[:2], "--set=updatable=false")
    assert not (plain / "model/rare_values").exists()
    with pytest.raises(WrongCommand, match="Set updatable = true"):
        run("update", "--model", plain, "--train", week.logs[2])
    served = shutil.copytree(week.outputs[1] / "model", tmp_path / "served", ignore=shutil.ignore_patterns("rare_*"))
    ctr_features.load(served).save(tmp_path / "saved")
    with pytest.raises(WrongCommand, match="saved by an encoder"):
        run("update", "--model", tmp_path / "saved", "--train", week.logs[8])
    with pytest.raises(FeatureError, match="damaged: rare_"):
        run("update", "--model", served, "--train", week.logs[8])
    with patch.object(limits, "VOCABULARY", 100), pytest.raises(FeatureError, match="would keep over 100 values"):
        run("update", "--model", week.outputs[1], "--train", week.logs[8])


@pytest.mark.only_on("local")
def test_counts_keep_their_bins_apart_as_they_grow(run, week, tmp_path):
    recipe = write(tmp_path / "r.toml", RECIPE + 'seen = { kind = "count", columns = ["band"] }')
    output = run("fit", "--recipe", recipe, "--train", week.logs[0])
    row = day(0)[0]
    before = ctr_features.load(output).embedding_inputs(row)["seen_index"]
    output = run("update", "--model", output, "--train", *week.logs[1:])
    assert ctr_features.load(output).embedding_inputs(row)["seen_index"] > before + 15


@pytest.mark.only_on("local")
def test_a_killed_update_goes_on(run, week, tmp_path):
    command = "update", "--model", week.outputs[0], "--train", week.logs[7]
    with patch.object(Sets, "write", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run(*command, output=tmp_path / "out")
    output = run(*command, output=tmp_path / "out")
    assert manifest(output)["resumed"] and written(output / "train") == written(week.outputs[1] / "train")
    assert counts(output) == counts(week.outputs[1])


@pytest.mark.only_on("local")
def test_a_table_is_replaced_and_held_out_rows_follow(run, week, tmp_path):
    def topics(name, count):
        return write_csv(tmp_path / name, [{"ad": f"a{n}", "topic": f"t{n // 3}"} for n in range(count)])

    joined = f"""
    topics = {{ kind = "category", columns = ["topic"] }}
    [tables]
    ads = {{ path = "{topics("old.csv", 6)}", key = "ad", columns.topic = "text" }}
    """
    parent = run("fit", "--recipe", write(tmp_path / "r.toml", RECIPE + HISTORY + joined), "--train", *week.logs[:2])
    (tmp_path / "old.csv").unlink()
    command = "update", "--model", parent, "--train", week.logs[2], "--valid", week.logs[3]
    assert (
        manifest(run(*command))["sets"]["train"]["absent_from"]["ads"] == sum(row["ad"] == "a6" for row in day(2)) > 0
    )
    output = run(*command, f"--table=ads={topics('new.csv', 9)}")
    assert manifest(output)["sizes"]["topic"] == {"old": 4, "new": 5}
    assert ctr_features.load(output).lines(day(3)) == lines(output / "valid")
    with pytest.raises(WrongCommand, match="joins no table 'ad'. Did you mean 'ads'"):
        run(*command, "--table=ad=new.csv")
