"""Quoted files, as the csv module, pandas and Spark write them."""

import csv
import io
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctr_features
from ctr_features import FeatureError
from ctr_features.logs.records import Dialect, Records
from ctr_features.spark.read import log as spark_log
from tests.helpers import lines, manifest, streamed, write, write_csv

RECIPE = """
columns = { a = "text", b = "text" }
features.both = { kind = "hashed", columns = ["a", "b"], size = 1_000_000 }
"""


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quoted")
    log = write(folder / "log.csv", "label,a,b\n1,x,y\n0,y,x\n")
    return run("fit", "--recipe", write(folder / "r.toml", RECIPE), "--train", log)


def random_rows(alphabet, seed, count=400):
    draw = random.Random(seed)
    cells = ("".join(draw.choices(alphabet, k=draw.randrange(6))).strip() for _ in range(2 * count))
    return [{"a": a, "label": 1, "b": b} for a, b in zip(cells, cells, strict=True)]


def assert_read_as(run, model, log, rows, settings=()):
    output = run("transform", "--model", model, "--input", log, *(f"--set={s}" for s in settings), split_bytes=3000)
    expected = ctr_features.load(model).lines(rows)
    assert streamed(model, log.read_bytes().decode(), settings) == expected
    assert lines(output / "data") == expected


@given(
    st.lists(st.lists(st.text('a,;"\\\n\r'), min_size=2, max_size=4), max_size=4),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_records_are_what_the_csv_module_wrote(rows, quoting):
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(rows)
    records = list(Records(io.StringIO(text.getvalue(), newline=""), Dialect(",")))
    assert [(record.cells, record.problem) for record in records] == [(row, None) for row in rows]


@pytest.mark.parametrize(
    ("alphabet", "settings", "is_converted"),
    [('ab ,"#é', [], False), ('a,"\\', ["input.quotes=doubled"], False), ('ab ,"\\\n\r', [], True)],
)
def test_rfc_4180(run, model, tmp_path, monkeypatch, alphabet, settings, is_converted):
    if not is_converted:
        monkeypatch.delattr(spark_log, "convert")
    rows = random_rows(alphabet, 1)
    assert_read_as(run, model, write_csv(tmp_path / "log.csv", rows, lineterminator="\r\n"), rows, settings)


@pytest.mark.parametrize(("alphabet", "settings"), [('aN,"\\\n', []), ('aN,"\\', ["input.quotes=backslash"])])
def test_csv_as_spark_writes_it(run, spark, model, tmp_path, alphabet, settings):
    rows = [{"a": "a,\\", "label": 1, "b": "\\N"}, *random_rows(alphabet, 2)]
    spark.createDataFrame(rows).coalesce(1).write.csv(str(tmp_path / "log"), header=True)
    assert_read_as(run, model, next(tmp_path.glob("log/part-*")), rows, settings)


@pytest.mark.parametrize(("separator", "alphabet"), [("::", 'a:" '), (" ", 'a" '), (" | ", 'a|" \n'), ("\\", 'a"')])
def test_any_separator(run, model, tmp_path, separator, alphabet):
    rows = random_rows(alphabet, 3, count=200)

    def spelled(cell):
        return cell if str(cell).isalnum() else '"{}"'.format(cell.replace('"', '""'))

    text = "".join(separator.join(map(spelled, map(str, row))) + "\n" for row in [rows[0], *map(dict.values, rows)])
    assert_read_as(run, model, write(tmp_path / "log.txt", text), rows, [f"input.separator={json.dumps(separator)}"])


def test_quotes_that_no_csv_writer_made_stay_in_their_cells(run, model, tmp_path):
    log = write(tmp_path / "log.tsv", 'a\tb\n"red" shoes\t5" disk\n "x\ty" \t{"k": "a\\"b"}\n')
    assert_read_as(run, model, log, [{"a": '"red" shoes', "b": '5" disk'}, {"a": "x\ty", "b": '{"k": "a\\"b"}'}])


def test_a_cell_of_nothing_but_quotes(run, model, tmp_path):
    rows = [{"a": '"' * 200_000, "b": "x"}]
    assert_read_as(run, model, write_csv(tmp_path / "log.csv", rows), rows)


def test_a_converted_file_keeps_its_line_numbers_and_bad_rows(run, model, tmp_path):
    log = write(tmp_path / "log.csv", 'label,a,b\n1,"two\nlines",x\n\n7,"y\nz",x\nlabel,a,b\n1,x\n0,x,y\n')
    with pytest.raises(FeatureError, match="log.csv, line 5: column 'label': '7'"):
        run("transform", "--model", model, "--input", log)
    output = run("transform", "--model", model, "--input", log, "--bad-rows=skip", "--set=input.max_bad_share=1")
    rejected = [json.loads(line) for line in lines(output / "rejected/data.jsonl")]
    assert [(row["line"], row["text"]) for row in rejected] == [(5, '7,"y\nz",x'), (8, "1,x")]
    accounts = manifest(output)["inputs"]["data"]
    assert (accounts["read"], accounts["written"], accounts["titles_and_headers"]) == (4, 2, 2)


def test_a_fit_counts_the_converted_rows(run, small, tmp_path):
    rows = [row | {"note": "a\nb" if number == 300 else ""} for number, row in enumerate(small.rows)]
    output = run("run", "--recipe", small.recipe, "--train", write_csv(tmp_path / "log.csv", rows), split_bytes=3000)
    assert [lines(output / name) for name in ("train", "counts.csv")] == [
        lines(small.output / name) for name in ("train", "counts.csv")
    ]


def test_a_stream_that_learns_of_backslashes_too_late_says_so():
    records = list(Records(['"a,\\\\"\n', '"say \\"hi\\""\n'], Dialect(",")))
    assert records[0].problem is None and "input.quotes=backslash" in records[1].problem
