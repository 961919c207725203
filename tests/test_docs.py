"""The commands and snippets that the README and the recipe page show."""

import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ctr_features import cli
from ctr_features.features import KINDS
from ctr_features.recipe import parse_recipe
from tests.helpers import ROOT, manifest


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a page from the top in an empty folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = os.environ | {"CTR_FEATURES_VENV": sys.prefix, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}

    def run_page(page, spellings=None):
        for block in blocks(page, "(?:sh|python)"):
            if re.match("import |from ", block):
                for old, new in (spellings or {}).items():
                    block = block.replace(old, new)
                exec(block, {})
                continue
            for line in block.splitlines():
                words = shlex.split(line, comments=True)
                if words[:2] in (["ctr-features", name] for name in ("run", "transform", "update", "evaluate")):
                    assert cli.main(words[1:]) == 0
                elif words[:2] != ["./submit.sh", "test"] and words[0] != "source":  # both are in effect now
                    subprocess.run(
                        line.replace("./submit.sh", str(ROOT / "submit.sh")), shell=True, check=True, env=env
                    )

    return run_page


def test_the_readme(follow, tmp_path, capfd):
    follow("README.md")
    assert not re.search("WARN|incubator|log level|tasks", "".join(capfd.readouterr()))
    assert manifest(tmp_path / "out")["sets"]["valid"]["written"] == 4000


def test_the_recipe_page(follow, tmp_path):
    follow("docs/recipes.md")
    assert manifest(tmp_path / "shop")["sets"].keys() == {"train", "valid"}
    assert parse_recipe("\n".join(blocks("docs/recipes.md", "toml"))).trees


def test_the_history_page(follow, tmp_path):
    follow("docs/history.md")
    assert manifest(tmp_path / "out")["warnings"] == []
    if find_spec("torch"):  # the examples are an optional install
        printed = subprocess.check_output([sys.executable, "examples/din.py", "out"], text=True)
        *_, own, shuffled = (float(line.split()[-1]) for line in printed.splitlines())
        assert own < shuffled - 0.02


def test_the_production_week(follow, spark, tmp_path, capfd):
    # The shared JVM has its own working folder.
    follow("docs/daily.md", {'"features"': f'"{tmp_path}/features"', '"features/*': f'"{tmp_path}/features/*'})
    printed = capfd.readouterr().out
    assert "The runs differ: trial has a lower log loss" in printed and "warning" not in printed
    first, *later = map(float, re.findall(r"trained on: (.*)", printed))
    assert len(later) == 2 and max(later) < first


def test_the_notebook_example(follow, tmp_path):
    follow("docs/engines.md")
    assert (tmp_path / "model/model.json").exists()


def test_every_kind_and_setting_is_documented():
    page = (ROOT / "docs/recipes.md").read_text()
    names = {*KINDS, *(name for kind in KINDS.values() for name in kind.__dataclass_fields__)}
    internal = {"accepts", "fewest_columns", "takes_column_name", "is_number_to_trees", "part", "last"}
    assert [name for name in names - internal if f"`{name}`" not in page] == []


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
