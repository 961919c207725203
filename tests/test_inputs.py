"""Files as people save them give the clean file's bytes, in the clean file's order."""

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
from datetime import datetime, time

import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.logs.layout import find_layout
from ctr_features.model.schema import Column, Input
from ctr_features.serving.stream import encode_stream
from ctr_features.spark.read import files
from tests.helpers import lines, manifest, small_rows, write, write_csv


def delimited(rows, header=True, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writerows([{name: name for name in rows[0]}] * header + rows)
    return text.getvalue().encode()


TEXT_FORMS = {
    "tabs.csv": lambda rows: delimited(rows, header=False, delimiter="\t"),
    "semicolons.tsv": lambda rows: b"Export;;;\n\n" + delimited(rows, delimiter=";").replace(b"\n0", b"\n;;;\n  \n0"),
    "title, no header.txt": lambda rows: b"Click log export\n" + delimited(rows, header=False),
    "bom_crlf.csv": lambda rows: b"\xef\xbb\xbf" + delimited(rows, lineterminator="\r\n"),
    "quoted.csv": lambda rows: delimited([row | {"note": 'a "b", c'} for row in rows], quoting=csv.QUOTE_ALL),
    "needless_quotes.csv": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "some_quotes.psv": lambda rows: delimited(
        [row | {"note": ["a", "a|b", '"', ""][n % 4]} for n, row in enumerate(rows)],
        quoting=csv.QUOTE_NONNUMERIC,
        delimiter="|",
    ),
    "order_and_case.csv": lambda rows: delimited([{name.upper(): row[name] for name in reversed(row)} for row in rows]),
    "pandas.csv": lambda rows: pd.DataFrame(rows).to_csv().encode(),
    "id_no_header.csv": lambda rows: delimited([{"id": n, **row} for n, row in enumerate(rows)], header=False),
    "padded.csv": lambda rows: delimited(rows).replace(b",", b" , ").rstrip(),
    "trailing.csv": lambda rows: delimited(rows, header=False, lineterminator=",\n"),
    "true_false.csv": lambda rows: delimited([row | {"click": bool(row["click"])} for row in rows]),
    "glob[1]{a}%20.csv": delimited,
    "log.gz": lambda rows: gzip.compress(delimited(rows)),
    "gzip_unnamed.csv": lambda rows: gzip.compress(delimited(rows)),
    "plain_named.gz": delimited,
    "log.zst": lambda rows: pa.compress(delimited(rows), "zstd", asbytes=True),
    "zstd_unnamed.csv": lambda rows: pa.compress(delimited(rows), "zstd", asbytes=True),
    "10:00:00.csv": delimited,
    "line_breaks.csv": lambda rows: delimited([{"a\nnote": f"two\r\nlines {n}"} | row for n, row in enumerate(rows)]),
    "log.bz2": lambda rows: bz2.compress(delimited(rows)),
    "log.jsonl": lambda rows: "\n".join(
        json.dumps({k.title(): v for k, v in row.items() if v is not None}) for row in rows
    ).encode(),
}


def test_every_form_encodes_alike(run, small, tmp_path):
    for name, form in TEXT_FORMS.items():
        (tmp_path / name).write_bytes(form(small.rows))
    table = pa.Table.from_pylist(small.rows)
    pq.write_table(table, tmp_path / "typed.parquet")
    pq.write_table(
        table.cast(pa.schema([(name, pa.string()) for name in table.column_names])), tmp_path / "strings.txt"
    )
    pd.DataFrame(small.rows).to_parquet(tmp_path / "floats.parquet")
    for codec in "uncompressed", "zlib", "zstd":
        pyarrow.orc.write_table(table, tmp_path / f"{codec}.orc", compression=codec)
    odd = {
        "uuid": pa.array([bytes(16)] * len(table), pa.uuid()),
        "clock": pa.array([time(1)] * len(table), pa.time32("ms")),
        "inner": pa.array([{"clock": time(1), "at": datetime(2024, 1, 1)}] * len(table)),
    }
    pq.write_table(pa.table(odd | table.to_pydict()), tmp_path / "odd:types.parquet")
    names, clean = sorted(path.name for path in tmp_path.iterdir()), lines(small.output / "train")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "empty").touch()

    written = lines(run("transform", "--model", small.output, "--input", tmp_path) / "data")
    by_file = {name: written[k * len(clean) : (k + 1) * len(clean)] for k, name in enumerate(names)}
    assert [name for name in names if by_file[name] != clean] == []
    assert len(written) == len(names) * len(clean)


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_the_stream_reads_every_text_form_alike(small, name):
    target = io.BytesIO()
    encode_stream(ctr_features.load(small.output), io.BufferedReader(io.BytesIO(TEXT_FORMS[name](small.rows))), target)
    assert target.getvalue().decode().splitlines() == lines(small.output / "train")


def test_order_across_many_splits_and_files(run, small, tmp_path):
    rows = small_rows(3000, seed=5)
    for number, (start, end) in enumerate([(0, 10), (10, 1500), (1500, 1600), (1600, 3000)]):  # Spark sorts by size
        write_csv(tmp_path / f"day_{number}.csv", rows[start:end])
    output = run(
        "transform",
        "--model",
        small.output,
        "--input",
        tmp_path / "day_[23].csv",
        tmp_path / "day_[01]*",
        split_bytes=2000,
    )
    assert len(list((output / "data").iterdir())) > 20
    assert lines(output / "data") == ctr_features.load(small.output).lines(rows)


@pytest.mark.only_on("spark")
def test_a_large_gzip_is_shared_among_the_cores(run, small, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_UNPACK_ABOVE", 1000)
    (log := tmp_path / "log.gz").write_bytes(gzip.compress(small.log.read_bytes()))
    output = run("run", "--recipe", small.recipe, "--train", log, split_bytes=2000)
    assert len(list((output / "train").iterdir())) > 2
    assert lines(output / "train") == lines(small.output / "train")


def test_partition_folders_supply_columns(run, small, tmp_path):
    rows = [row | {"site": site} for site in ("", "00123456", "café") for row in small.rows[:20]]
    for site, folder in (
        ("", "dt=1/site=__HIVE_DEFAULT_PARTITION__"),
        ("00123456", "dt=2/site=00123456"),
        ("café", "dt=3/site=café"),
    ):
        part = [{name: row[name] for name in row if name != "site"} for row in rows if row["site"] == site]
        write_csv(tmp_path / folder / "part.csv", part)
    (tmp_path / "dt=3/site=café/part.csv").unlink()
    pq.write_table(pa.Table.from_pylist(part), tmp_path / "dt=3/site=café/part.parquet")
    assert lines(run("transform", "--model", small.output, "--input", tmp_path) / "data") == ctr_features.load(
        small.output
    ).lines(rows)


@pytest.mark.only_on("spark")
def test_a_catalog_table(run, spark, small):
    spark.read.csv(str(small.log), header=True).write.mode("overwrite").saveAsTable("clicks")
    assert lines(run("run", "--recipe", small.recipe, "--train", "table:clicks") / "train") == lines(
        small.output / "train"
    )
    with pytest.raises(FeatureError, match="no table 'missing'"):
        run("run", "--recipe", small.recipe, "--train", "table:missing")


def test_nested_columns_and_pandas_times(run, tmp_path):
    recipe = """
    columns = { "device.os.name" = "text", "a.b" = "text", at = "time" }
    features.kinds = { kind = "category", columns = ["device.os.name", "a.b"] }
    features.hour = { kind = "hour", columns = ["at"] }
    """
    rows = [
        {"label": 1, "device": {"os": {"name": "ios"}}, "a.b": "x", "at": "2024-01-01T05:00"},
        {"label": 0, "device": None, "a.b": "y", "at": "2024-01-01T07:00"},
    ]
    write(tmp_path / "log.json", "\n".join(map(json.dumps, rows)))
    frame = pd.DataFrame(rows).assign(at=lambda frame: pd.to_datetime(frame["at"]))
    frame.to_parquet(tmp_path / "log.parquet")
    sets = "--train", tmp_path / "log.json", "--valid", tmp_path / "log.parquet"
    output = run("run", "--recipe", write(tmp_path / "recipe.toml", recipe), *sets)
    expected = ["1 0:2:1 1:5:1 2:12:1", "0 0:1:1 1:6:1 2:14:1"]
    assert lines(output / "train") == lines(output / "valid") == expected
    encoder = ctr_features.load(output)
    assert (
        list(map(encoder.line, rows))
        == encoder.lines(frame)
        == encoder.lines(pq.read_table(tmp_path / "log.parquet"))
        == expected
    )


def test_ids_splits_and_downsampling(run, small, tmp_path):
    rows = [row | {"id": f"={n}", "at": f"2024-01-{1 + n // 100:02d}"} for n, row in enumerate(small_rows(1000))]
    options = [
        "run",
        "--recipe",
        small.recipe,
        "--train",
        write_csv(tmp_path / "log.csv", rows),
        "--set",
        'input.ids=["id"]',
    ]
    by_id = {row["id"]: row for row in rows}

    def ids(output, name):
        return [json.loads(line)["id"] for line in lines(output / name)]

    settings = "split.valid_fraction=0.3", "split.negative_rate=0.5", "output.compression=gzip"
    output = run(*options, *(f"--set={setting}" for setting in settings), split_bytes=6000)
    train, valid = ids(output, "train.ids"), ids(output, "valid.ids")
    assert lines(output / "train") == ctr_features.load(output).lines([by_id[each] for each in train])
    assert 250 < len(valid) < 350 and not set(train) & set(valid)
    fitted_on = [row for row in rows if row["id"] not in valid]
    assert (
        f"site,news,{sum(row['site'] == 'news' and not row['click'] for row in fitted_on)},"
        in (output / "counts.csv").read_text()
    )
    assert {row["id"] for row in fitted_on if row["click"]} <= set(train)
    facts = manifest(output)
    assert facts["inputs"]["train"]["downsampled"] == len(fitted_on) - len(train) == pytest.approx(270, abs=45)
    assert (facts["negative_rate"], facts["prediction_correction"]) == (0.5, "p / (p + (1 - p) / 0.5)")

    settings = "columns.at=time", "input.time=at", "split.valid_from=2024-01-09"
    output = run(*options, *(f"--set={setting}" for setting in settings), "--format", "indices")
    assert pq.read_table(output / "valid")["id"].to_pylist() == [row["id"] for row in rows[800:]]


SETTINGS = Input(label="y", names=["y", "a", "b"])
COLUMNS = [Column("a"), Column("b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,x\n1,y\n0,z\n1,x\n0,y", "one of them looks like the label.*input.names"),
        ("0,1,x,y\n1,0,x,y\n0,0,x,y\n1,1,x,y\n0,1,x,y", "4 cells to a row, but the recipe lists 3.*input.names"),
        ("y,a,A,b\n0,1,2,3", "2 columns named 'a'"),
        ("y,a,bb\n0,1,2", "no column 'b'. Did you mean 'bb'"),
        ("click,a,b\n0,1,2", "no column 'y', but has 'click'.*--set input.label=click"),
        ('[{"y": 1}]', "one JSON array"),
        ("y,a,b" + ",c" * 2000, "past the limit of 2,000"),
    ],
)
def test_what_is_ambiguous_names_its_cause(text, message):
    with pytest.raises(FeatureError, match=message):
        find_layout(text.splitlines(), "log.csv", SETTINGS, COLUMNS)


@pytest.mark.parametrize("text", ["5,x\n6,y\n7,z", "10,5,x\n11,6,y\n12,7,z\n13,7,z\n14,7,z"])
def test_unlabelled_layouts(text):
    layout = find_layout(text.splitlines(), "log.csv", SETTINGS, COLUMNS)
    assert layout.positions == (("a", layout.width - 2), ("b", layout.width - 1))


def test_a_time_in_nanoseconds_inside_a_struct(run, tmp_path):
    recipe = 'columns = { "event.at" = "time" }\nfeatures.hour = { kind = "hour", columns = ["event.at"] }'
    events = pa.array([{"at": datetime(2024, 1, 1, hour)} for hour in (5, 7)], pa.struct({"at": pa.timestamp("ns")}))
    pq.write_table(pa.table({"label": [1, 0], "event": events}), log := tmp_path / "log.parquet")
    output = run("run", "--recipe", write(tmp_path / "recipe.toml", recipe), "--train", log)
    assert lines(output / "train") == ["1 0:5:1", "0 0:7:1"]


def test_a_pattern_finds_files_with_colons_in_their_names(run, small, tmp_path, monkeypatch):
    for hour in "10:00", "11:00":
        write_csv(tmp_path / f"at={hour}/{hour}.csv", small.rows)
    monkeypatch.chdir(tmp_path)
    output = run("transform", "--model", small.output, "--input", tmp_path / "*/{10,11}:*.csv")
    assert lines(output / "data") == lines(small.output / "train") * 2


@pytest.mark.parametrize(
    ("form", "message"),
    [("zip", "a zip archive.*unzip "), ("gztar", "a tar archive.*tar -xf "), ("xz", "compressed with xz.*xz -dk ")],
)
def test_other_packings_are_refused_by_name(run, small, tmp_path, form, message):
    if form == "xz":
        (log := tmp_path / "log.csv").write_bytes(lzma.compress(small.log.read_bytes()))
    else:
        log = shutil.make_archive(str(tmp_path / "log"), form, small.folder, small.log.name)
    with pytest.raises(FeatureError, match=message):
        run("transform", "--model", small.output, "--input", log)
    with open(log, "rb") as source, pytest.raises(FeatureError, match=message):
        encode_stream(ctr_features.load(small.output), source, io.BytesIO())
