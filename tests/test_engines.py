"""The local engine writes what Spark writes, and is chosen where it can be."""

import json
import random
import struct
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from chispa import assert_df_equality
from hypothesis import given
from hypothesis import strategies as st

from ctr_features import FeatureError
from ctr_features.cli.engines import chosen_engine
from ctr_features.job.options import Options
from ctr_features.local import grouping
from ctr_features.local.draws import xxh64_of_integers
from ctr_features.logs.json_lines import JsonLayout
from ctr_features.logs.streams import text_lines
from ctr_features.logs.text_rows import cells_by_column, json_rows
from ctr_features.model.schema import Column, Input
from ctr_features.model.values import value_reader
from ctr_features.serving.cells import ColumnReader, distinct_cells, read_each
from ctr_features.serving.json_blocks import json_cells
from tests.helpers import ROOT, lines, manifest, write, write_csv
from tests.test_agreement import random_recipe, random_rows
from tests.test_cell_agreement import or_refused


def table_rows(output, name):
    return sorted(json.dumps(row) for row in pq.read_table(output / "model" / name).to_pylist())


@pytest.mark.parametrize(
    ("seed", "indexing", "settings"),
    [
        (4, "md5", ["split.valid_fraction=0.3", "split.negative_rate=0.6", 'input.ids=["te xt", "i", "n", "t", "l"]']),
        (5, "dense", ["output.format=parquet", 'input.ids=["o\'k.`", "t"]', "trees.max_rows=400"]),
    ],
)
def test_both_engines_fit_the_same_model_and_write_the_same_rows(
    run_on, spark, tmp_path, monkeypatch, seed, indexing, settings
):
    monkeypatch.setattr(grouping, "MOST_ROWS", 40)  # so that the counts go through buckets on disk
    draw = random.Random(seed)
    # A sum of these would depend on its order.
    rows = [row for row in random_rows(draw, 1200) if not abs(row["n"] or 0) > 1e18]
    rows[7]["i"] = "bad"
    command = "run", "--recipe", write(tmp_path / "r.toml", random_recipe(draw, indexing)), "--bad-rows=skip"
    command += "--train", write_csv(tmp_path / "log.csv", rows), *(f"--set={each}" for each in settings)
    local, cluster = run_on("local", *command, split_bytes=7000), run_on("spark", *command, split_bytes=30_000)

    models = [json.loads((output / "model/model.json").read_text()) for output in (local, cluster)]
    for part in "steps", "fields", "training":
        assert models[0][part] == models[1][part]
    for name in "values", "tallies":
        assert table_rows(local, name) == table_rows(cluster, name)
    for part in "inputs", "sets", "warnings", "widths":
        assert manifest(local)[part] == manifest(cluster)[part]
    for name in "counts.csv", "rejected/train.jsonl", *(["train", "valid", "train.ids", "valid.ids"] * (seed == 4)):
        assert lines(local / name) == lines(cluster / name)
    if "output.format=parquet" in settings:
        frames = [
            spark.read.parquet(str(output / "train")).toDF("a", "t", "y", "v", "w") for output in (local, cluster)
        ]
        assert_df_equality(*(frame.coalesce(1).sort("a", "t", "y", "v", "w") for frame in frames))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"inputs": {"train": ["log.csv", "file:///logs"]}}, "local"),
        ({"inputs": {"train": ["log.csv"]}, "engine": "spark"}, "spark"),
        ({"inputs": {"train": ["table:logs"]}}, "spark"),
        ({"model": "s3://bucket/model"}, "spark"),
    ],
)
def test_the_paths_choose_the_engine(options, expected):
    assert chosen_engine(Options("out", **options)) == expected


def test_the_local_engine_refuses_what_it_cannot_reach():
    with pytest.raises(FeatureError, match="not gs://bucket/out. Use --engine spark"):
        chosen_engine(Options("gs://bucket/out", engine="local"))


def test_a_local_run_needs_no_pyspark_and_says_which_engine_it_uses(small, tmp_path):
    without_spark = "import sys; sys.modules.update(pyspark=None, py4j=None); import ctr_features.__main__"
    options = "run", "--recipe", small.recipe, "--train", small.log, "--set=trees.count=2", "--output", tmp_path / "out"
    done = subprocess.run([sys.executable, "-c", without_spark, *options], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0 and "Using the local engine" in done.stderr
    assert [line.rsplit(" ", 2)[0] for line in lines(tmp_path / "out/train")] == lines(small.output / "train")


@given(st.lists(st.integers(0, 2**63 - 1)), st.integers(-(2**63), 2**63 - 1))
def test_integers_hash_as_the_library_hashes_them(numbers, seed):
    expected = [xxhash.xxh64_intdigest(struct.pack("<q", number), seed % 2**64) for number in numbers]
    assert xxh64_of_integers(np.array(numbers, np.int64), seed).tolist() == expected


@pytest.mark.parametrize("kind", ["text", "integer", "number", "time"])
@pytest.mark.parametrize("nulls", [[], ["NA", "1970-01-01 00:00:00"], ["-1"]])
def test_arrows_shortcuts_read_cells_as_the_rules_do(kind, nulls):
    draw = random.Random(kind)
    texts = ["".join(draw.choices("0123456789-. e", k=draw.randrange(22))) for _ in range(3000)]
    texts += [*nulls, None, "2024-02-29T23:59:59.9Z", "2024-02-29 23:59:60", "1969-12-31 23:59:59.5+00:00"]
    integers = [None, -1, *(draw.randint(-(2**63), 2**63 - 1) >> draw.randrange(64) for _ in range(99))]
    arrays = [pa.array(texts), pa.array(integers), pa.array([np.nan, np.inf, -1.0, *map(float, integers[1:])])]
    arrays.append(pa.array([each and each >> 10 for each in integers], pa.timestamp("us", "Asia/Tokyo")))
    reader = ColumnReader(Column("c", kind, required=bool(nulls)), Input(null_values=nulls))
    for cells in map(distinct_cells, arrays):
        fast, slow = reader(cells), read_each(cells, reader.read_cell)
        assert fast.problems == slow.problems
        good = [code for code in range(len(cells.distinct)) if code not in slow.problems]
        found, expected = fast.values.listed(), slow.values.listed()
        assert [repr(found[code]) for code in good] == [repr(expected[code]) for code in good]


def test_arrow_reads_json_only_where_python_would_read_the_same():
    draw = random.Random(0)
    values = [
        '"a"',
        '"2024-01-01"',
        '"\\ud83d"',
        '"\\udc00"',
        "7",
        "7.5",
        "-0",
        str(2**60 + 1),
        str(2**70),
        "true",
        "null",
    ]
    values += ["NaN", "Inf", "[1, 2]", '["a"]', "[1.5]", '{"b": 1}', '{"B": "x"}', '1, "A": 2', "1}{"]
    layout, taken = JsonLayout((("a", (("a",),)), ("a.b", (("a.b",), ("a", "b"))))), 0
    for kind, first, second in product(["text", "number", "list"], values, values):
        block = "".join(f'{{"a": {value}}}\n' for value in draw.sample([first, second, "null"], 3)).encode()
        if cells := json_cells(block, layout, {"a", "a.b"} if kind == "number" else set()):
            taken += 1
            rows = list(json_rows(text_lines([block]), False))
            assert not any(row.problem for row in rows)
            read = partial(or_refused, value_reader(Column("a", kind), Input()))
            for name, expected in cells_by_column([row.cells for row in rows], layout).items():
                assert list(map(read, cells[name].expanded())) == list(map(read, expected)), block
    assert taken > 30


def test_small_files_make_few_parts_and_keep_their_own_names_for_bad_rows(run_on, small, tmp_path):
    for number in range(40):
        rows = small.rows[10 * number : 10 * number + 10]
        write_csv(tmp_path / f"{number:02d}.csv", rows + [rows[0] | {"views": "many"}] * (number == 17))
    output = run_on("local", "run", "--recipe", small.recipe, "--train", tmp_path, "--bad-rows=skip")
    assert len(list((output / "train").iterdir())) == 1 and lines(output / "train") == lines(small.output / "train")
    [bad] = map(json.loads, lines(output / "rejected/train.jsonl"))
    assert (bad["file"], bad["line"]) == (str(tmp_path / "17.csv"), 12)
