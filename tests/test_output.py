"""Nothing is lost, and nothing unfinished looks finished."""

import os
import shutil

import pytest

from ctr_features import FeatureError
from ctr_features.spark import job, writing
from ctr_features.spark.output import OutputFolder
from ctr_features.spark.storage import Storage
from tests.helpers import lines, manifest, tree, write, write_csv


@pytest.fixture
def earlier(small, tmp_path):
    return shutil.copytree(small.output, tmp_path / "out")


def fail(*_):
    raise OSError("No space left on device")


def test_an_existing_output_is_refused(run, small, earlier):
    with pytest.raises(FeatureError, match="already exists.*--overwrite"):
        run("run", "--recipe", small.recipe, "--train", small.log, output=earlier)


def test_overwrite_leaves_a_strangers_folder_alone(run, small, tmp_path):
    write(tmp_path / "manifest.json", '{"files": ["thesis.tex"]}')
    with pytest.raises(FeatureError, match="did not write it"):
        run("run", "--recipe", small.recipe, "--train", small.log, "--overwrite", output=tmp_path)


def test_overwrite_spares_the_input_and_the_model_in_use(run, small, earlier, tmp_path):
    (tmp_path / "link.csv").symlink_to(shutil.copy(small.log, earlier / "train/log.csv"))
    before = tree(earlier)
    with pytest.raises(FeatureError, match="holds the input"):
        run("run", "--recipe", small.recipe, "--train", tmp_path / "link.csv", "--overwrite", output=earlier)
    with pytest.raises(FeatureError, match="holds the model in use"):
        run("transform", "--model", earlier / "model", "--input", small.log, "--overwrite", output=earlier)
    assert tree(earlier) == before


def test_overwrite_replaces_only_what_the_tool_wrote(run, small, earlier):
    write(earlier / "notes.txt", "mine")
    run(
        "run",
        "--recipe",
        small.recipe,
        "--train",
        small.log,
        "--overwrite",
        "--single-file",
        output=earlier,
        split_bytes=2000,
    )
    assert sorted(os.listdir(earlier)) == [
        "counts.csv",
        "manifest.json",
        "model",
        "notes.txt",
        "report.html",
        "train.ffm",
    ]
    assert lines(earlier / "train.ffm") == lines(small.output / "train")


def test_a_failed_overwrite_leaves_the_earlier_result_whole(run, small, earlier, monkeypatch):
    monkeypatch.setattr(writing, "write_rows", fail)
    with pytest.raises(OSError):
        run(
            "run", "--recipe", small.recipe, "--train", small.log, "--overwrite", "--set=output.bins=50", output=earlier
        )
    assert {name: data for name, data in tree(earlier).items() if "_unfinished" not in name} == tree(small.output)


@pytest.mark.parametrize("moves", range(1, 8))
def test_a_swap_killed_at_any_move_is_undone(spark, small, earlier, monkeypatch, moves):
    storage = Storage(spark)
    folder = OutputFolder(storage, str(earlier), overwrite=True)
    folder.begin(None)
    for name in "counts.csv", "other":
        storage.write(folder.claim(name), "new")
    outcomes = iter([storage.move] * (moves + 1))
    monkeypatch.setattr(storage, "move", lambda *paths: next(outcomes, fail)(*paths))
    with pytest.raises(OSError):
        folder.commit({})
    assert not (earlier / "manifest.json").exists()
    OutputFolder(Storage(spark), str(earlier), overwrite=True)
    assert {name: data for name, data in tree(earlier).items() if "_unfinished" not in name} == tree(small.output)


def test_a_crash_while_encoding_goes_on_from_the_saved_model(run, small, tmp_path, monkeypatch):
    log, output = write_csv(tmp_path / "log.csv", small.rows), tmp_path / "out"
    command = "run", "--recipe", small.recipe, "--train", log
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(writing, "publish", fail)
        run(*command, output=output)
    assert sorted(os.listdir(output)) == ["_unfinished", "model"]

    with pytest.raises(FeatureError, match="another recipe or other input"):
        run(*command, "--set", "output.bins=50", output=output)
    times = log.stat().st_atime_ns, log.stat().st_mtime_ns
    os.utime(log, (0, 0))
    with pytest.raises(FeatureError, match="another recipe or other input"):
        run(*command, output=output)
    os.utime(log, ns=times)

    monkeypatch.setattr(job, "fit_recipe", fail)
    run(*command, output=output)
    assert manifest(output)["resumed"]
    assert lines(output / "train") == lines(small.output / "train")


def test_a_whole_run_on_another_file_system(run, spark, small, tmp_path):
    spark.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.test.link./data", tmp_path.as_uri())
    for file in small.log, small.recipe:
        shutil.copy(file, tmp_path)
    root = "viewfs://test/data"
    run("run", "--recipe", f"{root}/recipe.toml", "--train", f"{root}/*.csv", output=f"{root}/out", split_bytes=2000)
    run(
        "transform",
        "--model",
        f"{root}/out/model",
        "--input",
        f"{root}/log.csv",
        "--single-file",
        output=f"{root}/again",
    )
    assert lines(tmp_path / "out/train") == lines(tmp_path / "again/data.ffm") == lines(small.output / "train")
    assert (tmp_path / "out/report.html").exists()
