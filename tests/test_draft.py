import json
import random

import pandas as pd
import pytest

from ctr_features import FeatureError
from ctr_features.cli import main
from ctr_features.recipe import parse_recipe
from ctr_features.recipe.draft import draft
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
    types = ["text", "text", "time", "time", "number", "integer", "text", "text", "list"]
    assert [column.type for column in drafted.columns] == types
    output = run("run", "--recipe", recipe, "--train", log)
    assert manifest(output)["sets"]["train"]["written"] == len(lines(output / "train.ids")) == 300
    assert main(["init", str(log), "--output", str(recipe)]) == 1


def test_other_forms_draft_alike(rows, tmp_path):
    expected = parse_recipe(draft(str(write_csv(tmp_path / "log.csv", rows)))).columns
    pd.DataFrame(rows).to_parquet(tmp_path / "log.parquet")
    write(tmp_path / "log.json", "\n".join(map(json.dumps, rows)))
    write(tmp_path / "log.txt", "Export\n\n" + write_csv(tmp_path / "log.txt", rows, delimiter=";").read_text())
    for name in "log.parquet", "log.json", "log.txt":
        assert parse_recipe(draft(str(tmp_path / name))).columns == expected


def test_na_is_missing_only_among_numbers(tmp_path):
    for price, nulls in ("2.5", []), ("NA", ["NA"]):
        log = write(tmp_path / "log.csv", f"click,region,price\n0,NA,1.5\n1,EU,{price}\n")
        assert parse_recipe(draft(str(log))).input.null_values == nulls


def test_a_log_with_no_header(small, tmp_path):
    drafted = parse_recipe(draft(str(write_csv(tmp_path / "log.csv", small.rows, header=False))))
    assert (drafted.input.label, drafted.input.names) == ("column1", ["column1", "column2", "column3", "column4"])


def test_an_unclear_label_is_asked_for(tmp_path):
    log = str(write(tmp_path / "log.csv", "a,b,c\n0,1,x\n1,0,y\n"))
    with pytest.raises(FeatureError, match="Several columns could be: a, b.*--label"):
        draft(log)
    assert parse_recipe(draft(log, "B")).input.label == "b"
