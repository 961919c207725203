import json
import random
import re
from datetime import datetime, timedelta

import pandas as pd
import pytest

from ctr_features import FeatureError
from ctr_features.cli import main
from ctr_features.draft.writing import draft
from ctr_features.recipe import parse_recipe
from tests.helpers import lines, manifest, write, write_csv


@pytest.fixture(scope="module")
def rows():
    draw = random.Random(0)
    return [
        {
            "Impression ID": f"i{number}",
            "Was Clicked": draw.choice(["true", "false"]),
            "is_mobile": draw.randint(0, 1),
            "shown.at": f"2024-05-{draw.randint(1, 28):02d}T10:00:00+02:00",
            "event_ts": 1714557600000 + draw.randrange(10**9),
            'price "net"': draw.choice(["\\N", f"{draw.uniform(1, 99):.2f}"]),
            "views": draw.randrange(500),
            "zip": f"{draw.randrange(100):05d}",
            "city": draw.choice(["Paris, France", "Lyon, France"]),
            "tags": "|".join(draw.sample("abcdefgh", draw.randint(0, 3))),
            "nothing": "",
        }
        for number in range(300)
    ]


def test_the_draft_types_each_column_and_runs_as_it_is(run, rows, tmp_path):
    log, recipe = write_csv(tmp_path / "log.csv", rows), tmp_path / "recipe.toml"
    assert main(["init", str(log), "--output", str(recipe)]) == 0
    drafted = parse_recipe(recipe.read_text())
    assert (drafted.input.label, drafted.input.ids, drafted.input.null_values) == (
        "Was Clicked",
        ["Impression ID"],
        ["\\N"],
    )
    types = ["text", "integer", "time", "time", "number", "integer", "text", "text", "list"]
    assert [column.type for column in drafted.columns] == types
    output = run("run", "--recipe", recipe, "--train", log)
    assert manifest(output)["sets"]["train"]["written"] == len(lines(output / "train.ids")) == 300
    assert main(["init", str(log), "--output", str(recipe)]) == 5


def test_other_forms_draft_alike(rows, tmp_path):
    expected = parse_recipe(draft([str(write_csv(tmp_path / "log.csv", rows))])).columns
    pd.DataFrame(rows).to_parquet(tmp_path / "log.parquet")
    write(tmp_path / "log.json", "\n".join(map(json.dumps, rows)))
    write(tmp_path / "log.txt", "Export\n\n" + write_csv(tmp_path / "log.txt", rows, delimiter=";").read_text())
    for name in "log.parquet", "log.json", "log.txt":
        assert parse_recipe(draft([str(tmp_path / name)])).columns == expected


def test_na_is_missing_only_among_numbers(tmp_path):
    for price, nulls in ("2.5", []), ("NA", ["NA"]):
        log = write(tmp_path / "log.csv", f"click,region,price\n0,NA,1.5\n1,EU,{price}\n")
        assert parse_recipe(draft([str(log)])).input.null_values == nulls


def test_a_log_with_no_header(small, tmp_path):
    drafted = parse_recipe(draft([str(write_csv(tmp_path / "log.csv", small.rows, header=False))]))
    assert (drafted.input.label, drafted.input.names) == ("column1", ["column1", "column2", "column3", "column4"])


def test_an_unclear_label_is_asked_for(tmp_path):
    log = str(write(tmp_path / "log.csv", "a,b,c\n0,1,x\n1,0,y\n"))
    with pytest.raises(FeatureError, match="Several columns could be: a, b.*--label"):
        draft([log])
    assert parse_recipe(draft([log], "B")).input.label == "b"


def drafted(tmp_path, **columns):
    """The kinds of feature that each column gets, the recipe, and its text."""
    rows = [
        {"click": n % 3 == 0, **dict(zip(columns, row, strict=True))}
        for n, row in enumerate(zip(*columns.values(), strict=True))
    ]
    recipe = parse_recipe(text := draft([str(write_csv(tmp_path / "log.csv", rows))]))
    kinds = {name: [type(use.feature).__name__ for use in recipe.uses if name in use.inputs] for name in columns}
    return kinds, recipe, text


def test_integers_are_codes_or_amounts_by_their_names_and_values(tmp_path):
    draw = random.Random(1)
    codes = draw.choices(draw.sample(range(100, 30_000), 80), k=1000)
    counts = [int(draw.expovariate(0.05)) for _ in range(1000)]
    kinds, recipe, text = drafted(
        tmp_path,
        ip=counts,
        C14=codes,
        item_id=[f"{code}.0" for code in codes],
        views=counts,
        x=codes,
        z=counts,
        request_id=[n // 4 for n in range(1000)],
    )
    assert kinds == dict.fromkeys(["ip", "C14", "item_id", "x"], ["Category"]) | {
        "views": ["LogSquared"],
        "z": ["LogSquared"],
        "request_id": [],
    }
    assert recipe.input.ids == ["request_id"] and {c.type for c in recipe.columns[:-1]} == {"integer"}
    assert re.findall(r'"(\w+)" = .*# unsure', text) == ["x", "z"]


@pytest.mark.parametrize(
    ("spelling", "settings"),
    [
        (lambda n: "n/a" if n == 7 else f"{n * 17.31:.2f}", {"null_values": ["n/a"]}),
        (lambda n: "on request" if n == 7 else f"{n * 17.31:.2f}", {"null_values": ["on request"]}),
        (lambda n: f"{n * 17.31:.2f}".replace(".", ","), {"decimal": ","}),
        (lambda n: f"{n * 17.31:,.2f}", {"thousands": ",", "decimal": "."}),
    ],
)
def test_a_price_is_a_number_however_it_is_written(tmp_path, spelling, settings):
    kinds, recipe, _ = drafted(tmp_path, price=list(map(spelling, range(100))))
    assert kinds == {"price": ["Buckets"]} and vars(recipe.input).items() >= settings.items()


@pytest.mark.parametrize(
    "pattern", ["%d/%m/%y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y", "%d/%b/%Y:%H:%M:%S +0100", "%Y%m%d", "%Y%m%d%H"]
)
def test_times_are_found_and_a_date_has_no_hour(tmp_path, pattern):
    times = [datetime(2024, 3, 1) + timedelta(hours=7 * n) for n in range(100)]
    kinds, recipe, text = drafted(tmp_path, dt=[time.strftime(pattern) for time in times])
    assert (recipe.input.time, recipe.columns[0].format) == ("dt", pattern.replace("+0100", "%z"))
    assert kinds["dt"] == (["Hour", "Weekday"] if re.search("%[HI]", pattern) else ["Weekday"])
    assert "# unsure" not in text


def test_a_date_that_reads_both_ways_is_marked(tmp_path):
    _, recipe, text = drafted(tmp_path, day=[f"{day:02d}/03/2024" for day in range(1, 10)])
    assert recipe.columns[0].format == "%d/%m/%Y" and re.search("# unsure.*%m/%d/%Y", text)


def test_lists_and_leaks(tmp_path):
    draw = random.Random(2)
    lists = [[f"N{n}" for n in draw.sample(range(30), draw.randint(1, 4))] for _ in range(300)]
    kinds, recipe, text = drafted(
        tmp_path,
        seen=list(map("^".join, lists)),
        read=list(map(" ".join, lists)),
        job=draw.choices(["Not in work", "Private", "Self employed"], k=300),
        landed_at=["2024-01-01 10:00" if n % 3 == 0 else "" for n in range(300)],
    )
    assert kinds == {"seen": ["Bag"], "read": ["Bag"], "job": ["Category"], "landed_at": []}
    assert [column.separator for column in recipe.columns[:2]] == ["^", " "] and "only in clicked rows" in text


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("click,101,121\n0,5,7\n1,6,7\n", [], 2),
        ("user_id:token\trating:float\n1\t5\n2\t3\n1\t4\n", [], 3),
        ("2::10::0\n3::11::1\n", [], 2),
        ("click~~site\n0~~a\n1~~b\n", ["--separator", "~~"], 2),
        ("0,1,2\n0,a,b\n1,c,d\n", [], 2),
        ('Report,,\n,,\nclick,weekday,"when\nshown"\n0,a,2024-01-01\n1,b,2024-01-02\n', [], 2),
        ('{"click": 1, "a": {"b": 1}, "c": 1}\n{"click": 0, "a": "none", "c": {}}\n', [], 2),
        ("click,a,A,x1..x3,b\n0,1,2,3,4\n1,1,2,3,5\n", [], 2),
    ],
)
@pytest.mark.only_on("local")
def test_a_draft_runs(run, tmp_path, text, options, rows):
    log, recipe = write(tmp_path / "log.txt", text), tmp_path / "recipe.toml"
    assert main(["init", str(log), *options, "--output", str(recipe)]) == 0
    written = manifest(run("run", "--recipe", recipe, "--train", log))["sets"]["train"]
    assert written["written"] == rows and 0 < written["clicks"] < rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("click,a\n0,x\n1,y,z\n1,y\n", "line 3: the row has 3 cells.*--bad-rows skip"),
        ("click,a\n0,x\n0,y\n", "one class only"),
        ("click,a\n0,x\n1,y\n,z\n", "a row has no 'click'"),
    ],
)
def test_a_log_that_a_run_would_refuse_gets_no_draft(tmp_path, text, message):
    with pytest.raises(FeatureError, match=message):
        draft([str(write(tmp_path / "log.csv", text))])


def test_the_sample_spans_the_files_and_each_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr("ctr_features.draft.sampling._BYTES", 8_000)
    for day in 1, 2:
        rows = [{"click": n % 2, "price": "-" if day == 2 and n > 4000 else n + 0.5} for n in range(5000)]
        write_csv(tmp_path / f"dt=2024-01-0{day}/part.csv", rows)
    recipe = parse_recipe(draft([str(tmp_path)]))
    assert (recipe.input.null_values, recipe.input.time) == (["-"], "dt")


def test_one_odd_cell_does_not_change_a_columns_kind(tmp_path):
    kinds, _, _ = drafted(
        tmp_path,
        at=["0000-00-00 00:00:00", *(f"2024-01-01 10:{n:02d}:00" for n in range(59))],
        timestamp=[0, *range(1714557600, 1714557659)],
        amt=[1e300, *(n + 0.5 for n in range(59))],
    )
    assert kinds == {"at": ["Hour", "Weekday"], "timestamp": ["Hour", "Weekday"], "amt": ["Buckets"]}
