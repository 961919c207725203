import json
import os
import random
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
import xgboost
from sklearn.metrics import log_loss

from ctr_features.report import figures as figures_module
from ctr_features.report.collisions import Collisions
from tests.helpers import manifest, read_csv, write, write_csv, xxh64_index

HOSTILE = "<script>document.title='run'</script>"
RECIPE = f"""
[columns]
{json.dumps(HOSTILE)} = "text"
id = "text"
session = "text"
outcome = "text"
age = "integer"
[features]
words = {{ kind = "category", columns = [{json.dumps(HOSTILE)}, "session", "outcome"], min_frequency = 5 }}
id = {{ kind = "hashed", columns = ["id"], size = 1000 }}
age = {{ kind = "buckets", columns = ["age"], edges = [30, 50] }}
[trees]
count = 4
columns = ["age", {json.dumps(HOSTILE)}]
flags = {{ {json.dumps(HOSTILE)} = [{json.dumps(HOSTILE)}] }}
"""


def log(count, seed, missing_ages):
    draw, rows = random.Random(seed), []
    for number in range(count):
        age, word = draw.randrange(70), draw.choice([HOSTILE, "=cmd()", "-1", 'a,"b"'])
        label = int(draw.random() < age / 140 + 0.3 * (word == HOSTILE))
        row = {
            "label": label,
            HOSTILE: word,
            "id": f"{seed}-{number}",
            "session": f"s{number // 2}",
            "outcome": f"o{label}",
        }
        rows.append(row | {"age": None if number < missing_ages else age})
    return rows


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.rows, self.in_cell = set(), set(), [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self.rows += [[]] * (tag == "tr")
        self.in_cell = tag == "td"
        if self.in_cell:
            self.rows[-1].append("")

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1] += data.strip()


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("report"), []
    sets = {"train": log(2000, 0, 0), "valid": log(400, 1, 200)}
    options = [part for name, rows in sets.items() for part in (f"--{name}", write_csv(folder / f"{name}.csv", rows))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures_module.Figures, "main", property(lambda self: seen.append(self) or self.samples["train"]))
        output = run("run", "--recipe", write(folder / "recipe.toml", RECIPE), *options)
    return output, sets, seen[0]


def test_warnings(report):
    warnings = dict(warning.split(": ", 1) for warning in manifest(report[0])["warnings"])
    assert warnings.keys() == {"id", "session", "outcome", "age"}
    assert "like an id" in warnings["id"] and "all rare" in warnings["session"] and "label away" in warnings["outcome"]
    assert "missing in 0% of train rows, but in 50% of valid rows" in warnings["age"]


def test_tables(report):
    output, sets, _ = report
    rows = Page((output / "report.html").read_text()).rows
    clicks = sum(row["label"] for row in sets["valid"])
    assert ["valid", "400", str(clicks), f"{clicks / 400:.3%}", "0"] in rows
    assert ["session", "", "1,000", "0", "0.0%", "0.0%", "100.0%", "100.0%"] in rows
    assert [HOSTILE, "", "4", "4", "0.0%", "0.0%", "0.0%", "0.0%"] in rows


def test_the_loss_curve_is_xgboosts_and_bin_rates_are_the_logs(report):
    output, sets, figures = report
    booster = xgboost.Booster(model_file=output / "model/xgboost.json")
    for name, rows in sets.items():
        inputs = [[float("nan") if row["age"] is None else row["age"], row[HOSTILE] == HOSTILE] for row in rows]
        data = xgboost.DMatrix(inputs, feature_names=booster.feature_names)
        losses = [
            log_loss([row["label"] for row in rows], booster.predict(data, iteration_range=(0, k))) for k in range(1, 5)
        ]
        assert figures.losses[name][1:] == pytest.approx(losses, abs=1e-5)
    middle = [row["label"] for row in sets["train"] if 30 <= row["age"] < 50]
    assert figures.bin_rates[0].rates[1] == ("in [30, 50)", sum(middle) / len(middle))


def test_expected_collisions_are_near_the_real_ones():
    hits = [xxh64_index(10_000, str(key)) for key in range(8_000)]
    expected = Collisions.expected("", 10_000, 8_000)
    assert expected.loads.shared_indices == pytest.approx(sum(hits.count(index) > 1 for index in set(hits)), rel=0.05)
    assert Collisions.expected("", expected.cure, 8_000).share < 0.01


def test_the_logs_text_stays_text(report):
    text = (report[0] / "report.html").read_text()
    page = Page(text)
    assert "svg" in page.tags and not page.tags & {"script", "link", "img"} and not page.attributes & {"src", "href"}
    assert not re.search(r"https?:|url\(", text)
    values = {row["Value"] for row in read_csv(report[0] / "counts.csv") if row["Field"] == HOSTILE}
    assert values == {HOSTILE, "'=cmd()", "-1", 'a,"b"'}


def test_it_opens_in_chromium(report, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
    ]
    flags += [
        "--no-first-run",
        "--disable-sync",
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    dom = subprocess.check_output(
        ["chromium", *flags, "--dump-dom", (report[0] / "report.html").as_uri()], text=True, timeout=120
    )
    assert "<title>ctr-features report</title>" in dom and dom.count("<svg") == 4
