import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.serving.stream import encode_stream
from tests.helpers import ROOT, indices, lines


@pytest.fixture(scope="module")
def encoder(small):
    return ctr_features.load(small.output / "model")


def test_rows_and_batches_of_every_kind(small, encoder):
    expected = lines(small.output / "train")
    assert [encoder.encode(row) for row in small.rows] == [(indices(line), [1, 1, 1], [0, 1, 2]) for line in expected]
    frame, table = pd.DataFrame(small.rows), pa.Table.from_pylist(small.rows)
    for batch in (
        small.rows,
        frame,
        frame.convert_dtypes(),
        frame.astype({"site": "category"}),
        table,
        table.to_batches()[0],
    ):
        assert encoder.lines(batch) == expected
    assert [encoder.line(row.to_dict()) for _, row in frame.convert_dtypes().iterrows()] == expected
    assert encoder.line({"VIEWS": np.int32(1), "Site": np.str_("news"), "user": None}) == encoder.line(
        {"views": "1", "site": "news", "user": ""}
    )
    assert encoder.lines([]) == [] and encoder.encode_batch([]).offsets.tolist() == [0]


def test_threads_share_an_encoder(small):
    encoder = ctr_features.load(small.output)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda k: encoder.lines(small.rows) if k % 2 else list(map(encoder.line, small.rows)), range(16))
        )
    sys.setswitchinterval(interval)
    assert results == [lines(small.output / "train")] * 16


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"view": 1, "site": "a", "user": "b"}, "column 'views' is not there. Did you mean 'view'"),
        ({"views": "many", "site": "a", "user": "b"}, "column 'views': 'many' is not a 64-bit integer"),
        ({"views": 1.5, "site": "a", "user": "b"}, "column 'views': 1.5 is not"),
        ({"views": 1, "site": ["a"], "user": "b"}, r"column 'site': \['a'\] is not text"),
        ({"views": 1, "site": b"a", "user": "b"}, "column 'site': b'a' is not text"),
    ],
)
def test_a_wrong_row_is_a_clear_error(small, encoder, row, message):
    with pytest.raises(FeatureError, match=message):
        encoder.encode(row)
    with pytest.raises(FeatureError, match=f"row 2: {message}"):
        encoder.encode_batch([*small.rows[:2], row])


def test_the_stream_answers_good_rows_and_names_the_bad_one(encoder):
    source, target = io.BufferedReader(io.BytesIO(b"click,views,site,user\n\n1,2,a,b\n1,x,a,b\n1,2\n")), io.BytesIO()
    with pytest.raises(FeatureError, match="standard input, line 4: column 'views': 'x'"):
        encode_stream(encoder, source, target)
    assert target.getvalue().count(b"\n") == 1


def test_the_command_answers_line_by_line_with_no_pyspark(small):
    without_spark = (
        "import sys; sys.modules.update(pyspark=None, py4j=None, xgboost=None); import ctr_features.__main__"
    )
    command = [sys.executable, "-c", without_spark, "encode", "--model", small.output]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, cwd=ROOT
    ) as process:
        for row, expected in zip(lines(small.log)[1:4], lines(small.output / "train"), strict=False):
            process.stdin.write(row + "\n")
            assert process.stdout.readline() == expected + "\n"
    assert process.returncode == 0
