"""Numbers that would spoil a model without any error."""

import pytest

import ctr_features
from ctr_features import FeatureError
from tests.helpers import lines, write

RECIPE = """
columns = { x = "number", tags = "list" }
features.x = { kind = "number", columns = ["x"], scale = "minmax" }
"""


@pytest.mark.parametrize("bag_first", [False, True])
def test_no_libffm_line_is_all_zeros(run, tmp_path, bag_first):
    bag = 'features.tags = { kind = "bag", columns = ["tags"] }\n'
    recipe = write(tmp_path / "r.toml", bag + RECIPE if bag_first else RECIPE + bag)
    output = run("run", "--recipe", recipe, "--train", write(tmp_path / "log.csv", "label,x,tags\n1,3,\n0,,\n1,1,a\n"))
    expected = ["1 0:0:1", "0 0:0:0.000001", "1 0:0:0 1:2:1"]
    if bag_first:
        expected = ["1 1:2:1", "0 0:0:0.000001 1:2:0", "1 0:1:1 1:2:0"]
    rows = [{"label": 1, "x": 3, "tags": ""}, {"label": 0, "x": None, "tags": ""}, {"label": 1, "x": 1, "tags": "a"}]
    encoder = ctr_features.load(output)
    assert lines(output / "train") == encoder.lines(rows) == expected
    values = [float(token.split(":")[2]) for line in expected for token in line.split()[1:]]
    assert (
        [v for row in rows for v in encoder.encode(row).values] == encoder.encode_batch(rows).values.tolist() == values
    )


@pytest.mark.parametrize(
    ("sentinel", "scale"),
    [("1.7976931348623157e+308", "standard"), ("-2147483648", "minmax"), ("999999999", "standard")],
)
def test_a_sentinel_that_would_flatten_its_column_is_named(run, tmp_path, sentinel, scale):
    log = write(tmp_path / "log.csv", f"label,x\n1,1\n0,2\n1,3\n0,{float(sentinel):.17e}\n")
    command = "run", "--recipe", write(tmp_path / "r.toml", RECIPE), "--train", log, f"--set=features.x.scale={scale}"
    with pytest.raises(FeatureError) as refusal:
        run(*command)
    assert f'list "{sentinel}" in input.null_values' in str(refusal.value)
    written = lines(run(*command, f'--set=input.null_values=["{sentinel}"]', "--format=libsvm") / "train")
    spread = {"minmax": [0, 0.5, 1, 0], "standard": [-1.224745, 0, 1.224745, 0]}[scale]
    assert [float(line.split(":")[1]) for line in written] == spread


def test_large_numbers_that_stay_apart_are_fitted(run, tmp_path):
    log = write(tmp_path / "log.csv", "label,x\n1,1700000000\n0,1700000001\n1,1700000002\n")
    output = run("run", "--recipe", write(tmp_path / "r.toml", RECIPE), "--train", log, "--format=libsvm")
    assert lines(output / "train") == ["1 1:0", "0 1:0.500000", "1 1:1"]
