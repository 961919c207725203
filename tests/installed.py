"""End-to-end checks of an installed wheel, which `.ci/run` makes outside the checkout."""

import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

FIXTURE = Path(__file__).parent / "fixtures/format_1"


def tool(*arguments, stdin=None):
    command = [Path(sys.executable).with_name("ctr-features"), *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def serving():
    assert not find_spec("pyspark")
    for name in "dense", "md5":
        encoded = tool("encode", "--model", FIXTURE / name, stdin=(FIXTURE / "rows.tsv").read_bytes())
        assert encoded == (FIXTURE / f"{name}.ffm").read_bytes()


def spark():
    """A model saved by Spark 4 gives its bytes here, and a whole fit agrees with serving."""
    from ctr_features.job import demo
    from ctr_features.recipe import load_recipe

    assert metadata.version("pyspark").startswith("3.5")
    inputs = "--model", FIXTURE / "md5", "--input", FIXTURE / "rows.tsv", "--as-new-rows", "--engine=spark"
    tool("transform", *inputs, "--output=again", "--single-file")
    assert Path("again/data.ffm").read_bytes() == (FIXTURE / "md5.ffm").read_bytes()

    recipe = load_recipe("criteo_ffm")
    Path("log.tsv").write_text(demo.logs(recipe.input, recipe.columns, False, rows=3000)["train"])
    tool(
        "run",
        "--engine=spark",
        "--recipe=criteo_ffm",
        "--train=log.tsv",
        "--set=trees.workers=2",
        "--output=out",
        "--single-file",
    )
    assert tool("encode", "--model=out/model", stdin=Path("log.tsv").read_bytes()) == Path("out/train.ffm").read_bytes()


if __name__ == "__main__":
    {"serving": serving, "spark": spark}[sys.argv[1]]()
    print(f"the installed wheel works: {sys.argv[1]}")
