import gzip
import json
import shutil

import pytest

import ctr_features
from ctr_features import FeatureError, limits
from ctr_features.cli import main
from tests.helpers import lines, manifest, small_rows, write, write_csv


def with_lines(small, path, replaced):
    content = small.log.read_bytes().split(b"\n")
    for number, line in replaced.items():
        content.insert(number - 1, line)
    path.write_bytes(b"\n".join(content))
    return path


def test_the_first_bad_row_stops_the_run_and_leaves_nothing(run, small, tmp_path):
    shutil.copy(small.log, tmp_path / "a.csv")
    with_lines(small, tmp_path / "b.csv", {5: b"", 301: b"1,many,news,u1", 350: b"1,2"})
    with pytest.raises(FeatureError, match=r"b\.csv, line 301: column 'views': 'many' is not.*2 of 802 rows are bad"):
        run("run", "--recipe", small.recipe, "--train", tmp_path / "*.csv", output=tmp_path / "out", split_bytes=2000)
    assert not (tmp_path / "out").exists()


def test_skipped_rows_are_kept_and_no_stage_sees_them(run, small, tmp_path):
    bad = {2: b"2,1,news,u1", 90: b"1,1,news", 120: b",1,news,u1", 200: b"1,1,caf\xe9,u1", 300: b"1,1.5,news,u1"}
    bad[380] = b"1,1,news," + b"u" * limits.LINE_BYTES
    log = with_lines(small, tmp_path / "log.csv", bad)
    options = ["run", "--recipe", small.recipe, "--set", "split.valid_fraction=0.5", "--bad-rows", "skip"]
    with pytest.raises(FeatureError, match=r"6 of 406 rows are bad, more than input.max_bad_share \(0.01\).*line 2:"):
        run(*options, "--train", log)

    output = run(*options, "--train", log, "--set", "input.max_bad_share=0.02", split_bytes=300_000)
    clean = run(*options, "--train", small.log)
    for name in "train", "valid", "counts.csv":
        assert lines(output / name) == lines(clean / name)
    accounts = manifest(output)["inputs"]["train"]
    assert (accounts["read"], accounts["written"], accounts["rejected"]) == (406, 400, 6)
    rejected = [json.loads(line) for line in (output / "rejected/train.jsonl").read_text(errors="replace").splitlines()]
    assert [(row["file"], row["line"]) for row in rejected] == [(str(log), number) for number in bad]
    causes = ["not a label", "3 cells", "needs a label", "not UTF-8", "not a 64-bit integer", "longer than the limit"]
    assert [cause in row["reason"] for row, cause in zip(rejected, causes, strict=True)] == [True] * 6
    assert rejected[1]["text"] == "1,1,news"


def long_gzip():
    return gzip.compress(b"".join(f"{n % 2},{n},s{n},u{n}\n".encode() for n in range(50_000)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", b"click,views,site,user\n", "is empty"),
        ("log.csv", b"views,site,user\n1,a,b\n", "has no labels"),
        ("log.csv", b"0,1,a,b\n0,2,a,b\n", "one class only: none of its 2"),
        ("log.csv", b"0,1,a,b\n1,2,a,b\n-1,2,a,b\n", "both 0 and -1"),
        ("log.csv", "click,views\n".encode("utf-16"), "is UTF-16"),
        ("log.csv", b"x" * 2_000_000, "line 1 is longer than the limit"),
        ("log.csv", b"Y,N,S,U\n1,2,a,b\n", "line 1: .*input.header=ignore"),
        (
            "log.json",
            b'{"click": 1, "views": 1, "site": "a", "user": "b"}\n{"click": 0, "vi',
            "line 2: .*not a JSON object",
        ),
        ("log.gz", long_gzip()[:-5000], "log.gz is truncated"),
        ("log.parquet", b"PAR1\x15 and no footer", "log.parquet is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_has_its_own_message(run, small, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FeatureError, match=message):
        run("run", "--recipe", small.recipe, "--train", tmp_path / name)


def test_a_vocabulary_past_the_limit_is_refused(run, small, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "VOCABULARY", 10)
    with pytest.raises(FeatureError, match="over 10 values.*min_frequency"):
        run("fit", "--recipe", small.recipe, "--train", write_csv(tmp_path / "log.csv", small_rows(200)))


def flip_a_byte(model):
    table = max((model / "values").glob("*.parquet"), key=lambda path: path.stat().st_size)
    content = bytearray(table.read_bytes())
    content[content.index(b"u1")] ^= 1
    table.write_bytes(content)


def edit(old, new):
    return lambda model: write(model / "model.json", (model / "model.json").read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit('"format_version": 3', '"format_version": 4'), "format version 4, newer.*Upgrade"),
        (edit('"size": 1000000', '"size": 1000001'), "damaged: model.json has changed"),
        (edit("{", ""), "damaged: model.json cannot be read"),
        (lambda model: next((model / "values").glob("*.parquet")).unlink(), "damaged: values/.* is missing"),
        (flip_a_byte, "damaged: values/.* has changed since"),
        (lambda model: (model / "model.json").unlink(), "holds no model.json"),
    ],
)
def test_a_damaged_or_newer_model(run, small, tmp_path, damage, message):
    damage(model := shutil.copytree(small.output / "model", tmp_path / "copy"))
    with pytest.raises(FeatureError, match=message):
        ctr_features.load(model)
    with pytest.raises(FeatureError, match=message):
        run("transform", "--model", model, "--input", small.log)


def test_the_command_line_prints_one_line_and_no_trace(tmp_path, capsys):
    assert (
        main(["run", "--recipe", "criteo_ffm", "--train", str(tmp_path / "nothing"), "--output", str(tmp_path / "out")])
        == 3
    )
    assert (
        capsys.readouterr().err == f"error: {tmp_path}/nothing does not exist, and matches no file. Check the path.\n"
    )
