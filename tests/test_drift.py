"""A later log is compared with the training rows, and a scheduler can tell how a run ended."""

import json
import random
from collections import Counter

import pytest

from ctr_features import cli
from tests.helpers import indices, lines, manifest, md5_index, write, write_csv

RECIPE = """
updatable = true
input.time = "at"
columns = { at = { type = "time", format = "epoch" }, user = "text", device = "text", os = "text", price = "number" }
split.negative_rate = 0.3

[features]
kinds = { kind = "category", columns = ["user", "device"] }
os = { kind = "hashed", columns = ["os"] }
band = { kind = "buckets", columns = ["price"], quantiles = 8 }
scaled = { kind = "number", columns = ["price"], scale = "log" }
day = { kind = "weekday", columns = ["at"] }
seen = { kind = "count", columns = ["user"] }
past = { kind = "history", columns = ["device"] }
"""


def day(number, price_factor=1, new_device=0.0):
    """Its users have a long tail, so that a third of any day's rows have one that is new."""
    draw, rows = random.Random(number), []
    for _ in range(1500):
        device, price = "tv" if draw.random() < new_device else draw.choice(["phone", "pc"]), draw.lognormvariate(3, 1)
        row = {
            "at": 1_740_787_200 + number * 86400 + draw.randrange(86400),
            "user": f"u{int(draw.paretovariate(0.15))}",
        }
        row |= {"device": device, "os": f"{device} os", "price": round(price * price_factor, 2)}
        rows.append(row | {"label": int(draw.random() < (0.7 if price > 40 else 0.02))})
    return rows


@pytest.fixture(scope="module")
def fitted(run_on, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    log = write_csv(folder / "train.csv", [row for number in range(4) for row in day(number)])
    return run_on("local", "run", "--recipe", write(folder / "recipe.toml", RECIPE), "--train", log)


def stats(output, name):
    return json.loads((output / "stats.json").read_text())["sets"][name]["fields"]


@pytest.mark.only_on("local")
def test_steady_days_raise_nothing(run, fitted, tmp_path):
    model = fitted
    for number in range(4, 10):
        log = write_csv(tmp_path / f"{number}.csv", day(number))
        output = run("transform", "--model", model, "--input", log)
        assert manifest(output)["warnings"] == [] and manifest(output)["largest_drift"]["psi"] < 0.05
        user = stats(output, "data")["user"]
        assert user["rare"] == pytest.approx(user["expected_rare"], abs=0.04) and user["rare"] > 0.2
        assert manifest(model := run("update", "--model", model, "--train", log))["warnings"] == []


def test_high_prices_and_a_new_device_are_found(run, fitted, tmp_path):
    rows = day(4, price_factor=100, new_device=0.4)
    output = run("transform", "--model", fitted, "--input", write_csv(tmp_path / "log.csv", rows))
    warnings = dict(warning.split(": ", 1) for warning in manifest(output)["warnings"])
    assert warnings.keys() == {"device", "os", "price", "scaled"}
    assert "higher" in warnings["price"] and "higher" in warnings["scaled"] and "other values" in warnings["os"]
    share = sum(row["device"] == "tv" for row in rows) / len(rows)
    assert f"rare or unseen in {share:.0%}" in warnings["device"] and stats(output, "data")["device"]["rare"] == share
    assert "Drift of data" in (output / "report.html").read_text()


@pytest.mark.only_on("local")
def test_an_update_finds_a_column_that_is_spelled_anew(run, fitted, tmp_path):
    log = write_csv(tmp_path / "log.csv", [row | {"user": row["user"].upper()} for row in day(4)])
    [warning] = manifest(run("update", "--model", fitted, "--train", log))["warnings"]
    assert warning.startswith("user: it is rare or unseen in 100% of the new rows")


@pytest.mark.only_on("local")
def test_the_psi_is_the_textbooks(run, tmp_path):
    def log(name, phones):
        return write_csv(
            tmp_path / name, [{"label": n % 2, "device": "phone" if n < phones else "pc"} for n in range(1000)]
        )

    recipe = write(
        tmp_path / "r.toml", 'columns.device = "text"\nfeatures.f = { kind = "category", columns = ["device"] }'
    )
    output = run("run", "--recipe", recipe, "--train", log("a.csv", 500), "--valid", log("b.csv", 800))
    assert stats(output, "valid")["device"]["psi"] == 0.4159  # 0.3 ln(0.8 / 0.5) - 0.3 ln(0.2 / 0.5)


def test_collisions_are_counted(run, tmp_path):
    rows = [{"label": n % 2, "word": f"w{n % 150}", "age": n % 3} for n in range(300)]
    recipe = """
    columns = { word = "text", age = "integer" }
    features.words = { kind = "category", columns = ["word"] }
    features.ages = { kind = "log_squared", columns = ["age"] }
    output = { indexing = "md5", bins = 200 }
    """
    output = run(
        "run", "--recipe", write(tmp_path / "r.toml", recipe), "--train", write_csv(tmp_path / "log.csv", rows)
    )
    found = list(map(indices, lines(output / "train")))
    keys = [
        *(word for word, _ in found[:150]),
        *(age for _, age in found[:3]),
        md5_index("wordless", 200),
        md5_index("word-", 200),
    ]
    shared = [load for load in Counter(keys).values() if load > 1]
    assert (
        f"<td>155</td><td>200</td>\n<td>{len(shared)}</td><td>{sum(shared) / 155:.1%}</td>"
        in (output / "report.html").read_text()
    )


def test_exit_codes(fitted, tmp_path, capsys):
    def code(command, log, *options, output="new"):
        flag = "--train" if command == "update" else "--input"
        return cli.main([command, "--model", str(fitted), flag, str(log), "--output", str(tmp_path / output), *options])

    steady, shifted = write_csv(tmp_path / "steady.csv", day(4)), write_csv(tmp_path / "shifted.csv", day(4, 100))
    assert code("transform", steady, "--fail-on-warning", output="steady") == 0
    assert code("transform", steady, "--set=seed=1") == code("update", steady, "--table=ads=x.csv") == 2
    assert cli.main(["run", "--recipe", "none.toml", "--demo", "--output", str(tmp_path / "new")]) == 2
    header_alone = write(tmp_path / "header.csv", steady.read_text().splitlines()[0])
    for log in tmp_path / "absent.csv", write(tmp_path / "empty.csv", ""), header_alone:
        assert code("update", log) == 3
    assert code("update", write_csv(tmp_path / "bad.csv", [day(4)[0] | {"price": "free"}])) == 4
    assert code("update", write_csv(tmp_path / "narrow.csv", [{"at": 1, "user": "a", "device": "b", "label": 1}])) == 4
    assert code("transform", steady, output="steady") == 5
    assert (
        code("transform", shifted, output="warned") == 0 and "warning: price: it is higher" in capsys.readouterr().out
    )
    assert code("transform", shifted, "--fail-on-warning", output="failed") == 6
    assert code("update", write_csv(tmp_path / "again.csv", day(3))) == 7
    assert manifest(tmp_path / "failed")["warnings"] and not (tmp_path / "new").exists()
