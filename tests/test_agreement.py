"""Spark and the serving encoder give the same bytes, for seeded random recipes and rows, in every format."""

import json
import random

import pandas as pd
import pyarrow as pa
import pytest

import ctr_features
from ctr_features.model.steps import Bins, log_squared_edges
from tests.helpers import lines, manifest, write, write_csv

TEXTS = [
    "",
    "a",
    "b",
    " a ",
    "A",
    "é",
    "😀",
    "a|b",
    "a\\",
    '"',
    'x""y',
    "a,b",
    "less",
    "\\N",
    "${x}",
    "_v1",
    "=1+1",
    "\u2028",
]
INTEGERS = [None, -(2**63), -57, -4, -3, -1, 0, 2, 3, 20180131, 2**53 + 1, 2**63 - 1, *log_squared_edges()[::150]]
NUMBERS = [None, 0.0, -0.0, 0.5, 2.999, 3.0, -3.5, 1e-7, 1.0000005, -1e300, 1e300, 1e19, float("nan"), float("inf")]
TIMES = ["", "1969-12-31T23:59:59Z", "2024-02-29 12:00", "2024-03-10T02:30:00-05:00", "2038-01-19"]
COLUMNS = {"te xt": "text", "o'k.`": "text", "i": "integer", "n": "number", "t": "time", "l": "list"}


def random_recipe(draw, indexing):
    text, other = list(COLUMNS)[:2]
    features = {
        "words": {"kind": "category", "columns": [text, "i"], "min_frequency": draw.randint(1, 9)},
        "folded": {
            "kind": "category",
            "columns": [other],
            "min_frequency": 14,
            "fold_from": 9,
            "missing": draw.choice(["value", "reserved"]),
        },
        "bands": {
            "kind": "buckets",
            "columns": ["n"],
            **draw.choice([{"quantiles": 5}, {"edges": [-3.5, 0, 0.5, 1e19]}]),
        },
        "steps": {"kind": "buckets", "columns": ["i"], "quantiles": 7},
        "logs": {"kind": "log_squared", "columns": ["i", "n"]},
        "rest": {"kind": "modulo", "columns": ["i"], "size": draw.choice([7, 100_000])},
        "hashes": {"kind": "hashed", "columns": [text, "i"], "size": 50},
        "pair": {"kind": "cross", "columns": [text, other, "bands"], "size": 50},
        "user": {"kind": "fallback", "columns": [text, other, "i"], "placeholders": ["a", "é"]},
        "pairs": {"kind": "category", "columns": ["pair"], "max_categories": 20},
        "seen": {"kind": "count", "columns": ["user"], **draw.choice([{}, {"base": 2}])},
        "rates": {"kind": "click_rate", "columns": [text, "pair"], "bin_width": 0.05},
        "hour": {"kind": "hour", "columns": ["t"]},
        "day": {"kind": "weekday", "columns": ["t"]},
    }
    valued = {
        "raw": {"kind": "number", "columns": ["n", "i"], "scale": "none"},
        "logged": {"kind": "number", "columns": ["n"], "scale": draw.choice(["log", "log_standard"])},
        "scaled": {"kind": "number", "columns": ["logged"], "scale": draw.choice(["standard", "minmax"])},
        "rate": {"kind": "click_rate", "columns": [other], "output": draw.choice(["rate", "log_ratio"])},
        "tags": {"kind": "bag", "columns": ["l"], "max_categories": 6},
        "hashed_tags": {"kind": "bag", "columns": ["l"], "size": 5},
    }
    tables = {name: table | {"group": draw.choice(["deep", "wide"])} for name, table in features.items()}
    tables |= {name: table | {"group": "wide"} for name, table in valued.items()}
    toml = [
        "[input]",
        "null_values = ['\\N']",
        "[columns]",
        *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in COLUMNS.items()),
    ]
    for name, table in tables.items():
        toml += [f"[features.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    toml += [
        "[trees]",
        "count = 3",
        'group = "deep"',
        "score_bin_width = 0.1",
        "flag_share = 0.05",
        "xgboost.min_child_weight = 0",
    ]
    return "\n".join([*toml, "[output]", f'indexing = "{indexing}"', f"bins = {draw.choice([97, 2**29])}"])


def random_rows(draw, count):
    def row():
        tags = "|".join(draw.choices(TEXTS[:7], k=draw.randint(0, 5)))
        texts = draw.choice(TEXTS), draw.choice([*TEXTS, chr(draw.randint(0x80, 0x2000))])
        cells = *texts, draw.choice(INTEGERS), draw.choice([*NUMBERS, draw.gauss(0, 5)]), draw.choice(TIMES), tags
        return {"label": draw.randint(0, 1), **dict(zip(COLUMNS, cells, strict=True))}

    return [row() for _ in range(count)]


@pytest.mark.parametrize(
    ("seed", "indexing", "formats"),
    [
        (1, "dense", ["libffm", "paddle", "parquet"]),
        (2, "md5", ["libffm", "libsvm", "indices"]),
        (3, "hashed", ["paddle", "parquet"]),
    ],
)
def test_spark_and_serving_agree(run, spark, tmp_path, seed, indexing, formats):
    draw = random.Random(seed)
    recipe = write(tmp_path / "recipe.toml", random_recipe(draw, indexing))
    model = run("fit", "--recipe", recipe, "--train", write_csv(tmp_path / "train.csv", random_rows(draw, 300)))
    encoder = ctr_features.load(model)
    rows = random_rows(draw, 300)
    edges = [
        edge for step in encoder.model.steps if isinstance(step, Bins) and step.inputs == ["n"] for edge in step.edges
    ]
    rows += [rows[0] | {"n": edge, "label": None} for edge in edges]
    log = write_csv(tmp_path / "new.csv", rows)

    for name in formats:
        output = run("transform", "--model", model, "--input", log, "--format", name, split_bytes=12_000)
        if name in ("parquet", "indices"):
            written = [
                row for part in sorted((output / "data").iterdir()) for row in spark.read.parquet(str(part)).collect()
            ]
            assert [row.label for row in written] == [row["label"] for row in rows]
        if name == "parquet":
            vectors = [
                {g: (row[g].size, list(row[g].indices), list(row[g].values)) for g in ("deep", "wide")}
                for row in written
            ]
            assert vectors == [encoder.vectors(row) for row in rows]
            assert {group: size for group, (size, *_) in vectors[0].items()} == manifest(output)["widths"]
        elif name == "indices":
            assert [row.asDict() for row in written] == [
                encoder.embedding_inputs(row) | {"label": row["label"]} for row in rows
            ]
        else:
            assert lines(output / "data") == [encoder.line(row, name) for row in rows] == encoder.lines(rows, name)
            assert not any("nan" in line.lower() or "inf" in line.lower() for line in lines(output / "data"))

    expected = [encoder.encode(row) for row in rows]
    for batch in map(encoder.encode_batch, (rows, pa.Table.from_pylist(rows), pd.DataFrame(rows, dtype=object))):
        spans = zip(batch.offsets, batch.offsets[1:], strict=False)
        assert [tuple(part[start:end].tolist() for part in batch[:3]) for start, end in spans] == expected
