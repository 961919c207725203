"""Spark and Python read every cell alike, and rightly."""

import math
import random
import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctr_features import FeatureError
from ctr_features.model.schema import Column, Input
from ctr_features.model.steps import LogSquared, log_squared_edges
from ctr_features.model.times import parse_time
from ctr_features.model.values import label_reader, value_reader
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql import cells as sql_cells
from ctr_features.spark.sql.steps import _log_squared

BAD = "refused"
SETTINGS = Input(label="y", null_values=["\\N", "-999"])
NOON = 1709208000  # 2024-02-29 12:00 UTC
CASES = [
    (Column("c"), "string", {" a b ": "a b", "007": "007", "\\N": "", None: "", "1e5": "1e5", "😀": "😀"}),
    (Column("c"), "double", {3.0: "3", math.nan: "", 1.5: "1.5", 0.1 + 0.2: BAD, -999.0: "", None: ""}),
    (Column("c"), "boolean", {True: "true"}),
    (Column("c", required=True), "bigint", {-5: "-5", None: BAD}),
    (
        Column("c", "integer"),
        "string",
        {"260": 260, "260.0": 260, " +7 ": 7, "1e+05": 100000, "2.50e1": 25, "": None, "NaN": None, "-999": None}
        | {"1.5": BAD, "1.5.0": BAD, "12d": BAD, "1_0": BAD, "٣": BAD, "-": BAD, "1,000": BAD, "1e999": BAD}
        | {str(2**63 - 1): 2**63 - 1, f"{2**62 + 1}.0": 2**62 + 1, str(2**63): BAD},
    ),
    (Column("c", "integer"), "double", {260.0: 260, math.nan: None, math.inf: None, 0.5: BAD, 1e30: BAD}),
    (Column("c", "integer"), "decimal(10, 2)", {Decimal("4.00"): 4, Decimal("4.50"): BAD}),
    (Column("c", "big_integer"), "string", {str(2**64): str(2**64), "12ab": BAD, "": ""}),
    (
        Column("c", "number"),
        "string",
        {"1.25": 1.25, ".5": 0.5, "-3e-2": -0.03, "-Infinity": None, "nan": None, "1e999": None, "1,5": BAD, "2f": BAD},
    ),
    (Column("c", "number"), "float", {0.5: 0.5, -math.inf: None, math.nan: None}),
    (
        Column("c", "time"),
        "string",
        dict.fromkeys(
            ["2024-02-29T12:00:00Z", "2024-02-29 12:00", "2024/2/29 12:00:00.999", "2024-02-29 12:00:00 UTC"], NOON
        )
        | dict.fromkeys(["2024-02-29T17:45+05:45", "2024-02-29T08:30:00-0330", "2024-03-01T00:00+12"], NOON)
        | {"2024-02-29": NOON - 43200, "1969-12-31T23:59:59": -1, "": None}
        | dict.fromkeys(["2023-02-29", "01/02/2024", "2024-02-29T24:00", "0000-01-01", str(NOON)], BAD),
    ),
    (
        Column("c", "time", format="YYMMDDHH"),
        "string",
        {"24022912": NOON, "24022924": BAD, "24130100": BAD, "2402291": BAD},
    ),
    (Column("c", "time", format="YYMMDDHH"), "int", {24022912: NOON, 23022912: BAD}),
    (Column("c", "time", format="%d.%m.%y %H:%M"), "string", {"29.02.24 12:00": NOON, "29x02x24 12:00": BAD}),
    (Column("c", "time", format="epoch"), "string", {f"{NOON}.7": NOON, "-0.5": -1, f"{NOON}000": BAD}),
    (Column("c", "time", format="epoch_ms"), "bigint", {NOON * 1000 + 999: NOON}),
    (Column("c", "time", format="excel"), "string", {"45351.5": NOON, "45351.499999999": NOON}),
    (Column("c", "time"), "timestamp", {datetime(2024, 2, 29, 12, tzinfo=UTC): NOON}),
    (Column("c", "time", format="epoch"), "timestamp_ntz", {datetime(2024, 2, 29, 12): NOON}),
    (Column("c", "time"), "date", {date(2024, 2, 29): NOON - 43200}),
    (
        Column("c", "list"),
        "string",
        {"a| b||a|\\N": ("a", "b", "a"), '["x|y", 3, null]': ("x|y", "3"), "": (), "[oops]": BAD},
    ),
    (Column("c", "list", separator=".*"), "string", {"a.*b.c": ("a", "b.c")}),
    (Column("c", "list"), "array<bigint>", {(1, None, 2): ("1", "2"), None: ()}),
]


def or_bad(read, cell):
    try:
        return read(cell)
    except FeatureError:
        return BAD


def in_spark(spark, cells, kind, read):
    frame = Frame(spark.createDataFrame([(cell,) for cell in cells], f"{(name := fresh_name())} {kind}").coalesce(1))
    typed = read(frame, sql_cells.Cell(name, frame.data.dtypes[0][1]))
    rows = frame.select({"fails": sql_cells.any_fails(typed.checks), "value": typed.value}).collect()
    return [BAD if fails else tuple(value) if isinstance(value, list) else value for fails, value in rows]


@pytest.mark.parametrize(("column", "kind", "cases"), CASES, ids=[f"{c.type} from {kind}" for c, kind, _ in CASES])
def test_cells(callers_spark, column, kind, cases):
    assert_both_read(callers_spark, column, SETTINGS, cases, kind)


def assert_both_read(spark, column, settings, cases, kind="string"):
    assert {cell: or_bad(value_reader(column, settings), cell) for cell in cases} == cases
    found = in_spark(spark, cases, kind, lambda frame, cell: sql_cells.read_column(frame, cell, column, settings))
    assert dict(zip(cases, found, strict=True)) == cases


@pytest.mark.parametrize(
    ("threshold", "cases"),
    [
        (
            None,
            {"1": 1, "TRUE": 1, "1.0": 1, "0": 0, "False": 0, "-1": -1, "": None, "\\N": None, "2": BAD, "0.5": BAD},
        ),
        (3.5, {"5": 1, "3.5": 1, "3": 0, "-1": 0, "": None, "-999.0": None, "good": BAD}),
    ],
)
def test_labels(callers_spark, threshold, cases):
    settings = replace(SETTINGS, label_threshold=threshold)
    assert {cell: or_bad(label_reader(settings), cell) for cell in cases} == cases
    found = in_spark(
        callers_spark, cases, "string", lambda frame, cell: sql_cells.read_label(frame, cell, settings, False)
    )
    assert found == list(cases.values())


@pytest.mark.parametrize(
    ("decimal", "thousands", "cases"),
    [
        (",", None, {"1,5": 1.5, "-,25": -0.25, "7": 7, "1,5e3": 1500, "1.500": BAD, "n.a.": None, "-999,0": None}),
        (",", ".", {"1.234,5": 1234.5, "1.500": 1500, "1.5": BAD, "0.500": BAD, "12.34.567": BAD}),
        (".", ",", {"1,234.5": 1234.5, "-1,234,567": -1234567, "1234.5": 1234.5, "1,5": BAD}),
        (",", " ", {"1 234,5": 1234.5, "1\u00a0234": 1234, "1\u202f234": 1234, "1 2": BAD}),
    ],
)
def test_decimal_commas_and_thousands(callers_spark, decimal, thousands, cases):
    settings = Input(null_values=["n.a.", "-999"], decimal=decimal, thousands=thousands)
    assert_both_read(callers_spark, Column("c", "number"), settings, cases)
    assert_both_read(callers_spark, Column("c", "number"), settings, {Decimal("1.500"): 1.5}, "decimal(9, 3)")


@pytest.mark.parametrize(
    "pattern",
    [
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%b/%Y:%H:%M:%S %z",
        "%A, %B %d, %Y %I%p",
        "%Y-%m-%d %H:%M:%S.%f %Z",
        "%Y%m%d%H%M%S",
        "%Y-%j",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_patterns_read_as_strptime_does(callers_spark, pattern):
    draw, cases = random.Random(pattern), {}
    for _ in range(200):
        zone = timezone(timedelta(minutes=draw.randrange(-720, 720, 15))) if "%z" in pattern else UTC
        text = datetime.fromtimestamp(draw.uniform(0, 4e9), zone).strftime(pattern)
        if "/" in pattern:
            text = draw.choice([str.upper, str.lower, str])(re.sub(r"(^|/)0", r"\1", text))
        time = datetime.strptime(text, pattern)
        cases[text] = math.floor((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
    impossible = datetime(2024, 2, 29, tzinfo=UTC).strftime(pattern.replace("%j", "366")).replace("2024", "2023")
    assert_both_read(callers_spark, Column("c", "time", format=pattern), SETTINGS, cases | {impossible: BAD, "x": BAD})


@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), st.integers(-14 * 60, 14 * 60))
def test_iso_times_agree_with_the_standard_library(time, offset):
    text = f"{time.isoformat()}{'-' if offset < 0 else '+'}{abs(offset) // 60:02d}:{abs(offset) % 60:02d}"
    assert parse_time(text, "iso") == datetime.fromisoformat(text).replace(microsecond=0).timestamp()


def test_log_squared_agrees_at_every_edge(callers_spark):
    step = LogSquared("bins", ["x"], None)
    numbers = sorted({edge + shift for edge in log_squared_edges() for shift in (-1, 0)} | {2**63 - 1})
    codes = callers_spark.createDataFrame([(n,) for n in numbers], "x bigint").selectExpr(
        _log_squared(step, "x", "bigint")
    )
    assert [code for (code,) in codes.collect()] == list(map(step.function(), numbers))
    for number in (n for n in numbers if 2 < n < 10**12):
        assert step.key("I1", step.function()(number)) == f"I1-{int(math.log(number) ** 2)}"


def test_any_text_survives_as_a_literal(spark):
    texts = ["it's", '"', "\\", "${spark.master}", "`", "_v1", "\n\0", "é😀", "' OR 1=1 --", ""]
    assert list(spark.range(1).selectExpr(*map(sql.literal, texts)).first()) == texts
    texts += ["".join(map(chr, range(end))) for end in (60, 92, 124)]  # each takes another separator
    for listed in (texts[:-2], texts[:-1], texts):
        assert spark.range(1).selectExpr(sql.texts(listed)).first()[0] == listed
