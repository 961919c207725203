"""What a run prints, and the commands that it offers."""

import os
import subprocess

import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.cli.summary import summary
from tests.helpers import lines, manifest, read_csv, write, write_csv


@pytest.mark.parametrize(
    ("settings", "has_id"), [([], True), (['input.ids=["Id"]', "split.negative_rate=0.5"], True), ([], False)]
)
def test_the_next_steps_end_in_a_submission(run, small, tmp_path, settings, has_id):
    rows = [({"Id": 6000 + n} if has_id else {}) | row for n, row in enumerate(small.rows)]
    test = write_csv(tmp_path / "test.csv", [{name: row[name] for name in row if name != "click"} for row in rows])
    sets = "--train", small.log, "--test", test, "--set=input.empty_rows=keep"
    output = run("run", "--recipe", small.recipe, *sets, *(f"--set={each}" for each in settings), split_bytes=3000)
    text = summary(manifest(output))
    assert "ffm-train needs 192.0 MB of memory" in text
    # libffm's programs are stood in for: each prediction is a half.
    stand_ins = 'ffm-train() { test -s "${@: -2:1}"; }; ffm-predict() { sed "s/.*/0.5/" "$1" > "$3"; }'
    subprocess.run(["bash", "-ec", stand_ins + text.partition("Next:")[2]], cwd=tmp_path, check=True, env=os.environ)
    submitted = read_csv(tmp_path / "submission.csv")
    assert [int(row["Id"]) for row in submitted] == [6000 * has_id + n for n in range(len(rows))]
    assert {round(float(row["click"]), 3) for row in submitted} == {0.333 if settings else 0.5}
    assert "downsampled" not in summary(manifest(run("transform", "--model", output, "--input", test)))


def test_a_warning_names_its_cause(run, tmp_path):
    recipe = """
    columns = { request = "text", page = "text", site = "text" }
    features.rare = { kind = "category", columns = ["request", "site"], min_frequency = 5 }
    features.few = { kind = "category", columns = ["page"], max_categories = 1 }
    """
    rows = [{"label": n % 3 == 0, "request": n if n % 5 else "", "page": n % 40, "site": n % 7} for n in range(1000)]
    output = run("run", "--recipe", write(tmp_path / "r.toml", recipe), "--train", write_csv(tmp_path / "a.csv", rows))
    request, page = manifest(output)["warnings"]
    assert "like an id" in request and "Raise max_categories" in page
    respelled = write_csv(tmp_path / "b.csv", [row | {"site": f"s{row['site']}"} for row in rows])
    [site] = [w for w in manifest(run("transform", "--model", output, "--input", respelled))["warnings"] if "site" in w]
    assert "spells the column" in site


def test_a_line_too_long_for_libffm_is_refused(run, tmp_path):
    recipe = 'columns.tags = "list"\nfeatures.tags = { kind = "bag", columns = ["tags"], size = 1_000_000 }'
    rows = [{"label": 0, "tags": "a"}, {"label": 1, "tags": "|".join(map(str, range(7000)))}]
    command = "run", "--recipe", write(tmp_path / "r.toml", recipe), "--train", write_csv(tmp_path / "log.csv", rows)
    with pytest.raises(FeatureError, match="log.csv, row 2: .*libffm's limit of 100,000 bytes"):
        run(*command)
    output = run(*command, "--format=libsvm")
    assert len(lines(output / "train")) == 2
    with pytest.raises(FeatureError, match="row 1: .*libffm's limit"):
        ctr_features.load(output).lines(rows, "libffm")
