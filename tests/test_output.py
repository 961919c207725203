"""Nothing is lost, and nothing unfinished looks finished."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctr_features import FeatureError
from ctr_features.job import lock
from ctr_features.job.fitter import Fitter
from ctr_features.job.output import OutputFolder
from ctr_features.job.sets import Sets
from ctr_features.local.storage import LocalStorage
from ctr_features.spark.storage import HadoopStorage
from tests.helpers import lines, manifest, tree, write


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
        "stats.json",
        "train.ffm",
    ]
    assert lines(earlier / "train.ffm") == lines(small.output / "train")


@pytest.mark.parametrize("lists_folders", [False, True], ids=["today's manifest", "a manifest of 1.1.0"])
def test_overwrite_spares_a_users_files_inside_its_folders(run, small, earlier, lists_folders):
    if lists_folders:
        write(earlier / "model/values/_SUCCESS", "")
        (earlier / "stats.json").unlink()  # 1.1.0 wrote none
        listed = {"files": ["model", "counts.csv", "train", "report.html"]}
        write(earlier / "manifest.json", json.dumps(manifest(earlier) | listed))
    mine = dict.fromkeys(["model/ffm.model", "model/values/notes.txt", "train/part-00000-train.ffm.bin"], b"mine")
    for name in mine:
        write(earlier / name, "mine")
    run("transform", "--model", small.output, "--input", small.log, "--overwrite", output=earlier)
    ours = {*manifest(earlier)["files"], "manifest.json"}
    assert {name: data for name, data in tree(earlier).items() if name not in ours} == mine


def test_a_users_file_in_the_way_is_refused_and_nothing_changes(run, small, earlier):
    write(earlier / "train.ffm", "mine")
    with pytest.raises(FeatureError, match="train.ffm was not written by ctr-features"):
        run("run", "--recipe", small.recipe, "--train", small.log, "--overwrite", "--single-file", output=earlier)
    kept = {name: data for name, data in tree(earlier).items() if "_unfinished" not in name}
    assert kept == tree(small.output) | {"train.ffm": b"mine"}


def test_a_failed_overwrite_leaves_the_earlier_result_whole(run, small, earlier, monkeypatch):
    monkeypatch.setattr(Sets, "_encode", fail)
    with pytest.raises(OSError):
        run(
            "run", "--recipe", small.recipe, "--train", small.log, "--overwrite", "--set=output.bins=50", output=earlier
        )
    assert {name: data for name, data in tree(earlier).items() if "_unfinished" not in name} == tree(small.output)


def test_a_crash_while_encoding_goes_on_from_the_saved_model(run, small, tmp_path, monkeypatch):
    command, output = ("run", "--recipe", small.recipe, "--train", small.log), tmp_path / "out"
    for settings in ["--set=output.bins=50"], []:  # the model of another recipe is not gone on from
        with monkeypatch.context() as patch, pytest.raises(OSError):
            patch.setattr(Sets, "_encode", fail)
            run(*command, *settings, output=output)
        assert sorted(os.listdir(output)) == ["_unfinished", "model"]

    monkeypatch.setattr(Fitter, "fit", fail)
    run(*command, output=output)
    assert manifest(output)["resumed"]
    assert lines(output / "train") == lines(small.output / "train")
    assert sorted(tree(output)) == sorted([*manifest(output)["files"], "manifest.json"])


@pytest.mark.only_on("spark")
def test_parts_that_the_driver_cannot_see_fail_the_run(run, small, tmp_path, monkeypatch):
    files = HadoopStorage.files
    monkeypatch.setattr(HadoopStorage, "files", lambda self, path: files(self, path)[path.endswith("/data") :])
    with pytest.raises(FeatureError, match="the driver cannot see 1 of them"):
        run("transform", "--model", small.output, "--input", small.log, output=tmp_path / "out", split_bytes=2000)
    assert not (tmp_path / "out").exists()


def test_a_second_run_on_a_folder_is_refused(run, small, tmp_path, monkeypatch):
    command = "run", "--recipe", small.recipe, "--train", small.log, "--overwrite"
    commit = OutputFolder.commit

    def commit_after_a_second_run(self, facts):
        with pytest.raises(FeatureError, match="Another run is writing"):
            run(*command, output=tmp_path / "out")
        commit(self, facts)

    monkeypatch.setattr(OutputFolder, "commit", commit_after_a_second_run)
    assert lines(run(*command, output=tmp_path / "out") / "train") == lines(small.output / "train")


def test_of_runs_that_start_together_one_goes_on(tmp_path):
    start, refusals = threading.Barrier(4), threading.Semaphore(0)

    def attempt(_):
        start.wait()
        try:
            with lock.FolderLock(LocalStorage(), str(tmp_path), print).held():
                return all(refusals.acquire(timeout=30) for _ in range(3))
        except FeatureError:
            refusals.release()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, range(4))) == [False, False, False, True]


def test_a_run_on_another_machine_holds_the_folder_only_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.05)
    first, second = (lock.FolderLock(LocalStorage(), f"file:{tmp_path}", print) for _ in range(2))
    with first.held():
        lock._local_file(first.name).unlink()
        with pytest.raises(FeatureError, match="Another run is writing"), second.held():
            pass
    write(tmp_path / first.name, "its last beat")
    monkeypatch.setattr(lock, "_SILENT_SECONDS", 0.3)
    with second.held(), pytest.raises(FeatureError, match="taken over by another run"):
        first.check()


@pytest.mark.only_on("spark")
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
