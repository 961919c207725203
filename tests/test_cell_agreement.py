"""Spark and serving take the same cells and refuse the same cells, in every input form and for every column type.

Each file tries one column with seeded random cells of one type. The other columns are missing.
"""

import io
import json
import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.serving.stream import encode_stream
from tests.helpers import lines, write, write_csv

RECIPE = """
input = { null_values = ["-9.99", "-1", "NA", "false", "0.50"], max_bad_share = 1 }
[columns]
text = "text"
integer = "integer"
big = "big_integer"
number = "number"
iso = "time"
epoch = { type = "time", format = "epoch" }
list = "list"
"outer.inner" = "text"
[features]
keys = { kind = "hashed", columns = ["text", "integer", "big", "outer.inner"], size = 1_000_000 }
value = { kind = "number", columns = ["number"], scale = "none" }
bins = { kind = "log_squared", columns = ["number"] }
hours = { kind = "hour", columns = ["iso", "epoch"] }
days = { kind = "weekday", columns = ["iso", "epoch"] }
items = { kind = "bag", columns = ["list"], size = 1_000_000 }
seen = { kind = "count", columns = ["text"], min_frequency = 1 }  # its fold is a hash of every column
"""
COLUMNS = ["label", "text", "integer", "big", "number", "iso", "epoch", "list", "outer.inner"]
TEXTS = [
    *(
        "",
        " ",
        " a ",
        "é😀",
        'say "hi" ',
        "it's",
        "a\\",
        "a,\\",
        "a|b| |NA",
        "NA",
        "true",
        "false",
        "nan",
        "-inf",
        "\t",
        "{}",
    ),
    *("1", "007", "7.0", "-1", "-1.0", "-9.990", "0.5", "1e3", "1.5", "+5", "9" * 20, "1e999", "0x1F", "1_0"),
    *("2024-02-29T12:00:00Z", "2023-02-29", "[]", "[1.0, 2.0]", '["1.0", 1.50, 1e3, -9.99, NaN]', "[true, null, -1]"),
    *("['a', \"it's\", 'x\"y']", '["a\\u0022 b"]', '["\\ud83d"]', "[1],[2]", "[[1]]", '[{"a": 1}]', "[a]", "[0.1e-9]"),
]


def doubles(draw):
    fixed = [0.0, -0.0, 1.0, -1.0, -9.99, 0.5, 1e-4, 1e-7, 1e7, 12345678.5, 2.0**53, 2.0**53 + 2, 1e30, 0.1 + 0.2]
    drawn = [round(draw.uniform(-1, 1) * 10 ** draw.randint(-6, 15), draw.randint(0, 12)) for _ in range(40)]
    return [*fixed, *drawn, math.nan, math.inf, -math.inf]


def typed_cells(draw):
    integers = [0, 1, -1, 2**53 + 1, -(2**63), 1709208000, *(draw.getrandbits(draw.randint(1, 63)) for _ in range(9))]
    times = [datetime.fromtimestamp(draw.uniform(0, 4e9), UTC) for _ in range(5)]
    return {
        pa.string(): TEXTS,
        pa.int64(): integers,
        pa.float64(): doubles(draw),
        pa.float32(): doubles(draw),
        pa.bool_(): [True, False],
        pa.decimal128(12, 2): [Decimal(text) for text in ("1.00", "-1.00", "-9.99", "0.50", "4.25")],
        pa.date32(): [date(2024, 2, 29), date(1969, 12, 31)],
        pa.timestamp("us", "UTC"): times,
    }


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    rows = [dict.fromkeys(COLUMNS) | {"label": n % 2, "integer": n} for n in range(30)]
    return run("fit", "--recipe", write(folder / "r.toml", RECIPE), "--train", write_csv(folder / "log.csv", rows))


def or_refused(encode, row):
    try:
        return encode(row)
    except FeatureError:
        return None


def in_spark(run, model, log, total, first_line=1):
    """A line for each row, or None for one that is refused."""
    output = run("transform", "--model", model, "--input", log, "--bad-rows=skip", split_bytes=20_000)
    refused = {json.loads(line)["line"] - first_line for line in lines(output / "rejected/data.jsonl")}
    written = iter(lines(output / "data"))
    assert len(refused) + len(lines(output / "data")) == total
    return [None if row in refused else next(written) for row in range(total)]


def streamed(model, head, text_lines):
    encoder = ctr_features.load(model)

    def encode(line):
        encode_stream(encoder, io.BufferedReader(io.BytesIO(f"{head}\n{line}\n".encode())), target := io.BytesIO())
        return target.getvalue().decode().splitlines()[-1]

    return [or_refused(encode, line) for line in text_lines]


def assert_agreement(rows, *answers):
    assert [(row, set(found)) for row, *found in zip(rows, *answers, strict=True) if len(set(found)) > 1] == []


def one_column_at_a_time(cells, columns=COLUMNS):
    others = dict.fromkeys(COLUMNS) | {"label": 1}
    return [others | {name: cell} for name in columns for cell in cells if may_try(name, cell)]


def may_try(column, cell):
    """A log may not have the labels 0 and -1 both, and a line with no filled cell is no row."""
    return column != "label" or str(cell).strip('" \t') not in ("-1.0", "")


def test_delimited_text(run, model, tmp_path):
    rows = one_column_at_a_time([*TEXTS, *map(repr, doubles(random.Random(1)))])
    log, encoder = write_csv(tmp_path / "log.csv", rows), ctr_features.load(model)
    header, *text_lines = lines(log)
    served = [or_refused(encoder.line, row) for row in rows]
    assert_agreement(rows, served, in_spark(run, model, log, len(rows), 2), streamed(model, header, text_lines))


def test_json_lines(run, model, tmp_path):
    draw = random.Random(2)
    values = [*TEXTS, *doubles(draw), 0, -1, 10**30, True, False, None, "\ud83d", "a\nb", {"a": 1}]
    values += [
        [],
        [1.0, 2.0],
        ["1.0", None, "NA", " it's "],
        [True, -9.99, math.nan],
        [[1]],
        [{}],
        [0.1 + 0.2],
        ["\udc00"],
    ]
    spelled = [*map(json.dumps, values), "1.50", "1E3", "-0", "-9.990", "1.7E9", "007", "'a'", '"\\u0022 a"', "1e999"]
    text_lines = []
    for name in COLUMNS:
        key = json.dumps(draw.choice([name, name.upper()]))
        text_lines += [f"{{{key}: {value}}}" for value in spelled if may_try(name, value)]
    text_lines += [f'{{"Outer": {{"inner": {value}}}, "text": 1, "text": 2}}' for value in spelled]
    head = [json.dumps(dict.fromkeys(COLUMNS))] * 60
    log, encoder = write(tmp_path / "log.jsonl", "\n".join([*head, *text_lines])), ctr_features.load(model)

    def serve(line):
        try:
            row = {key.lower(): value for key, value in json.loads(line).items()}
        except ValueError:
            return None
        return or_refused(encoder.line, dict.fromkeys(COLUMNS[: -1 if "outer" in row else None]) | row)

    written = in_spark(run, model, log, len(head) + len(text_lines))[len(head) :]
    assert_agreement(text_lines, list(map(serve, text_lines)), written, streamed(model, head[0], text_lines))


@pytest.mark.parametrize("kind", list(typed_cells(random.Random(0))), ids=str)
def test_typed_files(run, model, tmp_path, kind):
    """ORC and Parquet take turns, and so do plain cells and arrays of them in the list column."""
    cells = [*typed_cells(random.Random(3))[kind], None]
    rows = one_column_at_a_time(cells, COLUMNS[1:])
    schema = pa.schema([("label", pa.int8()), *((name, kind) for name in COLUMNS[1:])])
    plain = pa.Table.from_pylist(rows, schema)
    arrays = pa.Table.from_pylist(
        one_column_at_a_time([[], None, *([cell, cell] for cell in cells)], ["list"]),
        schema.set(COLUMNS.index("list"), pa.field("list", pa.list_(kind))),
    )
    draw = random.Random(str(kind))
    writers = draw.sample([pq.write_table, pyarrow.orc.write_table], 2)
    for number, (table, write_table) in enumerate(zip([plain, arrays], writers, strict=True)):
        write_table(table, tmp_path / str(number))

    output, encoder = (
        run("transform", "--model", model, "--input", tmp_path, "--bad-rows=skip"),
        ctr_features.load(model),
    )
    rejected = lines(output / "rejected/data.jsonl") if (output / "rejected").exists() else []
    refused = {row["line"] - 1 + len(plain) * row["file"].endswith("1") for row in map(json.loads, rejected)}
    singles = [table.slice(row, 1) for table in (plain, arrays) for row in range(len(table))]
    written = iter(lines(output / "data"))
    assert_agreement(
        [single.to_pylist() for single in singles],
        [None if row in refused else next(written) for row in range(len(singles))],
        [or_refused(lambda single: encoder.line(*single.to_pylist()), single) for single in singles],
        [or_refused(lambda single: encoder.lines(single)[0], single) for single in singles],
    )
