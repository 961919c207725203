"""Every line is a row, or is counted as something else, or stops the run. Spark and `encode` agree on which."""

import json
import os
import shutil

import pandas as pd
import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.job import sets
from ctr_features.spark.read import catalog
from tests.helpers import lines, manifest, streamed, write, write_csv

RECIPE = """
input = { label = "click", names = ["click", "a", "b", "c"] }
columns = { a = "text", b = "text", c = "text" }
features.all = { kind = "category", columns = ["a", "b", "c"] }
"""


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lost rows")
    log = write(folder / "log.csv", 'click,a,b,c\n1,x,y,z\n0,a,b,c\n0,1,2,3\n1,"""open",news,\n')
    return run("fit", "--recipe", write(folder / "r.toml", RECIPE), "--train", log)


def transformed(run, model, log, settings=(), *flags):
    return run("transform", "--model", model, "--input", log, *(f"--set={each}" for each in settings), *flags)


@pytest.mark.parametrize(
    ("text", "settings", "rows", "dropped"),
    [
        ("false,x,,\ntrue,x,y,z\nfalse,x,,\n", [], ["0,x,,", "1,x,y,z", "0,x,,"], 0),
        ("news,,\nx,y,z\nnews,,\n", [], [",news,,", ",x,y,z", ",news,,"], 0),
        ("1,a,b,z\n1,a,b,z\n", [], ["1,a,b,z"] * 2, 0),
        ("My export,,,\n\nclick,a,b,c\n1,x,y,z\n" * 2, [], ["1,x,y,z"] * 2, 4),
        ("My export,,\na,b,c\nx,y,z\n", [], [",x,y,z"], 2),
        ("Click log\n1,x,y,z\n0,x,y,z\n", [], ["1,x,y,z", "0,x,y,z"], 1),
        ("0,1,2,3\n0,1,2,3\n", ["input.header=none"], ["0,1,2,3"] * 2, 0),
        ("0,1,2,3\n1,x,y,z\n", ["input.header=ignore"], ["1,x,y,z"], 1),
        ("a,b,c\nx,y,z\n,,\n\n", ["input.empty_rows=keep"], [",x,y,z", ",,,"], 1),
        ("a,b,c\nx,y,z\n,,\n\n", ["input.empty_rows=skip"], [",x,y,z"], 1),
        ('1,"open,news,\n', ["input.quotes=false"], ['1,"open,news,'], 0),
    ],
)
def test_titles_and_headers_are_counted_and_rows_are_kept(run, model, tmp_path, text, settings, rows, dropped):
    expected = ctr_features.load(model).lines([dict(zip(["click", *"abc"], r.split(","), strict=True)) for r in rows])
    output = transformed(run, model, write(tmp_path / "log.csv", text), settings)
    assert lines(output / "data") == streamed(model, text, settings) == expected
    accounts = manifest(output)["inputs"]["data"]
    assert (accounts["read"], accounts["titles_and_headers"]) == (len(rows), dropped)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("true,x,y,z\nclick,a,b,c\n0,x,y,z\n", "line 1 could be a row, but the header is below it, on line 2"),
        ("0,1,2,3\n1,x,y,z\n", "line 1 could be a row, or a header that numbers.*header=none"),
        ("My export,,\nx,y,z\n", "line 1 could be a row, or a title.*header=ignore"),
        ("a,b,c\nx,y,z\na,b,c\n", "line 3: the line repeats the file's header or title, but could be a row"),
        ("a,b,c\nx,y,z\n,,\n", "line 3: the line has only separators.*empty_rows=keep"),
        ('click,a,b,c\n1,x,y,"never\n0,x,y,closed\n', "line 2: the line opens a quote"),
        ('click,a,b,c\n1,x,y,"a\n0,x,y,z\n0,x,y,5"\n', "line 2: .*could each be a row.*quotes=false"),
        ('click,a,b,c\n1,"x,y,"z"\n', "line 2: the line opens a quote"),
        ('{"a": 1, "b": 1, "c": 1}\n{"a": 2}{"a": 3}\n', "line 2: the line is not a JSON object"),
        ('{"a": 1, "b": 1, "c": 1}\n{"a": 2}, {"a": 3}\n', "line 2: the line is not a JSON object"),
    ],
)
def test_a_line_in_doubt_stops_the_run(run, model, tmp_path, text, message):
    with pytest.raises(FeatureError, match=message):
        transformed(run, model, write(tmp_path / "log.csv", text))
    with pytest.raises(FeatureError, match=message):
        streamed(model, text)


def test_an_open_quote_cannot_be_skipped(run, model, tmp_path):
    log = write(tmp_path / "log.csv", 'click,a,b,c\n2,x,y,z\n1,x,y,"two\n0,x,y,lines\n1,x,y,z\n')
    with pytest.raises(FeatureError, match="line 3: the line opens a quote"):
        transformed(run, model, log, ["input.max_bad_share=1"], "--bad-rows=skip")


def test_files_joined_end_to_end_fit_as_the_clean_log_does(run, small, tmp_path):
    texts = [write_csv(tmp_path / "part.csv", small.rows[n : n + 100]).read_text() for n in range(0, 400, 100)]
    log = write(tmp_path / "log.csv", "".join(texts))
    output = run("run", "--recipe", small.recipe, "--train", log, split_bytes=2000)
    assert lines(output / "train") == lines(small.output / "train")
    assert lines(output / "counts.csv") == lines(small.output / "counts.csv")
    assert manifest(output)["inputs"]["train"]["titles_and_headers"] == 4


def test_the_header_that_pandas_gives_unnamed_columns(run, small, tmp_path):
    frame = pd.DataFrame([[*row.values(), *"abcdef"] for row in small.rows])
    frame.to_csv(tmp_path / "with index.csv")
    frame.to_csv(tmp_path / "without.csv", index=False)
    output = transformed(run, small.output, tmp_path, ['input.names=["click", "views", "site", "user", "x1..x6"]'])
    assert lines(output / "data") == lines(small.output / "train") * 2


def test_a_json_key_may_be_spelled_anew_on_any_line(run, model, tmp_path):
    rows = [{"click": 1, "b": "y", "c": "z"}] * 70 + [{"Click": 0, "A": "x", " b": "b", "C": "c"}]
    log = write(tmp_path / "log.jsonl", "\n".join(map(json.dumps, rows)))
    expected = ctr_features.load(model).line({"click": 0, "a": "x", "b": "b", "c": "c"})
    assert lines(transformed(run, model, log) / "data")[-1] == streamed(model, log.read_text())[-1] == expected


@pytest.mark.parametrize(
    ("marker", "given", "message"),
    [
        ("_delta_log/0.json", "", "is a Delta table.*table:delta"),
        ("_delta_log/0.json", "dt=1/*.csv", "is a Delta table.*table:delta"),
        (".hoodie/hoodie.properties", "dt=1", "is a Hudi table.*table:database.name"),
        ("metadata/v1.metadata.json", "", "is an Iceberg table.*table:database.name"),
    ],
)
def test_a_folder_with_a_log_of_its_own_is_refused(run, small, tmp_path, marker, given, message):
    write_csv(tmp_path / "table/dt=1/part.csv", small.rows)
    write_csv(tmp_path / "table" / marker, small.rows)
    with pytest.raises(FeatureError, match=f"/table {message}"):
        transformed(run, small.output, tmp_path / "table" / given)


@pytest.mark.only_on("spark")
def test_a_streaming_sink_is_read_through_its_log(run, spark, small, tmp_path):
    source, sink = write_csv(tmp_path / "source/log.csv", small.rows).parent, tmp_path / "sink"
    stream = spark.readStream.csv(str(source), "click int, views int, site string, user string", header=True)
    writer = stream.writeStream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.start(str(sink), "parquet").awaitTermination()
    shutil.copy(next(sink.glob("part-*")), sink / "part-never-committed.parquet")
    with pytest.raises(FeatureError, match="is a streaming sink") as refusal:
        transformed(run, small.output, sink)
    [way_in] = [text for text in str(refusal.value).split("'") if text.startswith("table:")]
    assert sorted(lines(transformed(run, small.output, way_in) / "data")) == sorted(lines(small.output / "train"))


@pytest.mark.parametrize("keeps_time", [False, True])
def test_an_input_replaced_between_passes_is_noticed(run, small, tmp_path, monkeypatch, keeps_time):
    log, write_sets = write_csv(tmp_path / "log.csv", small.rows), sets.Sets.write
    command = "run", "--recipe", small.recipe, "--train", log

    def replace_and_write(self, **options):
        before = log.stat()
        write_csv(log, [row | {"click": 1 - row["click"]} for row in small.rows])
        if keeps_time:
            os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
        write_sets(self, **options)

    with monkeypatch.context() as patch, pytest.raises(FeatureError, match="log.csv changed during the run"):
        patch.setattr(sets.Sets, "write", replace_and_write)
        run(*command, output=tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()
    assert not manifest(run(*command, output=tmp_path / "out"))["resumed"]


@pytest.mark.parametrize(
    ("query", "is_copied"),
    [
        ("SELECT * FROM log WHERE views IS NOT NULL", False),
        ("SELECT * FROM log WHERE rand() < 0.5", True),
        ("SELECT * FROM log WHERE views < unix_micros(now())", True),
        ("SELECT * FROM log ORDER BY views DESC", True),
    ],
)
@pytest.mark.only_on("spark")
def test_a_view_is_evaluated_once_unless_it_only_picks_from_files(run, spark, small, tmp_path, query, is_copied):
    rows = [row | {"id": str(n), "views": n} for n, row in enumerate(small.rows)]
    pd.DataFrame(rows).to_parquet(tmp_path / "log.parquet")
    spark.read.parquet(str(tmp_path / "log.parquet")).createOrReplaceTempView("log")
    spark.sql(f"CREATE OR REPLACE TEMP VIEW picked AS {query}")
    assert (catalog.repeatable_definition(spark, "picked") is None) == is_copied
    output = run("run", "--recipe", small.recipe, "--train", "table:picked", '--set=input.ids=["id"]')
    ids = [int(json.loads(line)["id"]) for line in lines(output / "train.ids")]
    assert lines(output / "train") == ctr_features.load(output).lines([rows[n] for n in ids])
    assert "ORDER BY" not in query or ids == sorted(range(400), reverse=True)
