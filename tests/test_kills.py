"""A run is killed at each single operation, on a file system that renames by copying and deleting, as S3 does."""

import shutil
import threading
from itertools import count
from pathlib import Path

import pytest

from ctr_features.job import run as jobs
from ctr_features.job.output import OutputFolder
from ctr_features.job.storage import shown
from ctr_features.local.storage import LocalStorage
from tests.helpers import lines, manifest, tree


class Killed(BaseException):
    pass


class CopyingStorage(LocalStorage):
    """It changes one file at a time, even that not at once, and after some operations it changes nothing more."""

    def __init__(self, operations):
        self.operations = threading.Semaphore(operations)

    def operate(self):
        if not self.operations.acquire(blocking=False):
            raise Killed

    def put(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        for written in content[: len(content) // 2], content:
            self.operate()
            path.write_bytes(written)

    def write(self, path, text):
        self.put(Path(shown(path)), text.encode())
        return self.files(path)[0]

    def move(self, source, target):
        assert not self.exists(target), "S3 refuses this, and GCS would put the one inside the other"
        self.put(Path(shown(target)), Path(shown(source)).read_bytes())
        self.delete(source)

    def delete(self, path):
        local = Path(shown(path))
        for file in filter(Path.is_file, [local, *local.rglob("*")]):
            self.operate()
            file.unlink()
        shutil.rmtree(local, ignore_errors=True)


def result(version):
    parts = {f"train/part-{n}": f"{version} part {n}" for n in {"old": (0, 1), "new": (1, 2)}[version]}
    return {"model/table": f"{version} table", "model/model.json": f"{version} model", **parts}


def make_result(storage, path, version, overwrite):
    folder = OutputFolder(storage, str(path), overwrite, print)
    with folder.held():
        if folder.interrupted_result(version):
            return
        folder.begin()
        files = {name: storage.write(f"{folder.scratch}/{name}", text) for name, text in result(version).items()}
        folder.discard_unfinished_model()
        folder.save_model({name[6:]: files.pop(name) for name in list(files) if name.startswith("model/")}, version)
        for name, file in files.items():
            folder.add(name, file)
        folder.commit({"fingerprint": version})


def listed(path):
    return {name: (path / name).read_text() for name in manifest(path)["files"]}


def has_manifest(path):
    try:
        return bool(manifest(path))
    except (OSError, ValueError):
        return False


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_result_is_whole_or_has_no_manifest_and_the_same_command_finishes_it(tmp_path, overwrite):
    for operations in count():
        path = tmp_path / str(operations)
        if overwrite:
            make_result(LocalStorage(), path, "old", False)
            (path / "train/mine").write_text("mine")
        try:
            make_result(CopyingStorage(operations), path, "new", overwrite)
            break
        except Killed:
            pass
        assert not has_manifest(path) or listed(path) in (result("old"), result("new"))
        if overwrite:
            found = {content.decode() for content in tree(path).values()}
            assert found >= set(result("old").values()) or found >= set(result("new").values())
        make_result(CopyingStorage(1000), path, "new", overwrite)
        assert listed(path) == result("new")
        assert set(tree(path)) == {*result("new"), "manifest.json", *["train/mine"] * overwrite}
    assert operations > 25


@pytest.mark.parametrize("operations", [5, 18, 26])
def test_a_whole_job_succeeds_after_a_kill(run, small, tmp_path, monkeypatch, operations):
    """While the model is moved into place, while the parts are, and at the very end."""
    command = "run", "--recipe", small.recipe, "--train", small.log
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(jobs, "OutputFolder", lambda _, *others: OutputFolder(CopyingStorage(operations), *others))
        run(*command, output=tmp_path / "out")
    output = run(*command, output=tmp_path / "out")
    assert lines(output / "train") == lines(small.output / "train")
    assert set(tree(output)) == set(tree(small.output))
