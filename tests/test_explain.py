import re

import pytest

import ctr_features
from ctr_features import FeatureError
from ctr_features.serving.explain import explain
from ctr_features.serving.tables import read_model
from tests.helpers import ROOT, md5_index


@pytest.fixture(scope="module")
def crowded(run, small):
    return run("fit", "--recipe", small.recipe, "--train", small.log, "--set=output.bins=20", "--set=trees.count=1")


def test_each_token_of_a_line(small):
    line = ctr_features.load(small.output).line({"views": 260, "site": "news", "user": "never seen"})
    news = [row["click"] for row in small.rows if row["site"] == "news"]
    assert [text.split("\t")[1] for text in explain(*read_model(small.output), line).splitlines()] == [
        "views: views in [240, 262)",
        f"site: site = 'news' ({len(news)} training rows, {sum(news)} clicks)",
        "user: user is rare or unseen",
    ]


@pytest.mark.only_on("local")
def test_an_index_lists_all_that_collides_there(small, crowded):
    index = md5_index("site-news", 20)
    users = {row["user"] for row in small.rows if sum(other["user"] == row["user"] for other in small.rows) >= 2}
    text = explain(*read_model(crowded), str(index))
    assert "site = 'news'" in text
    assert set(re.findall("user: user = '(.*?)'", text)) == {
        user for user in users if md5_index(f"user-{user}", 20) == index
    }


@pytest.mark.only_on("local")
def test_a_leafs_rule_holds_for_the_rows_that_reach_it(small, crowded):
    encoder, model = ctr_features.load(crowded), read_model(crowded)
    for row in small.rows[:15]:
        text = explain(*model, encoder.line(row).split()[-1])
        rules = re.findall(r"tree1: leaf \d+, where (.*)", text)
        holds = []
        for rule in rules:
            rule = re.sub(r"\((views \S+ \S+) or missing\)", r"(views is None or \1)", rule).replace(" = ", " == ")
            holds.append(eval(re.sub(r"(?<!or )(views [<>])", r"views is not None and \1", rule), dict(row)))
        assert holds.count(True) == 1


def test_times_and_lists_are_named_plainly():
    folder = ROOT / "tests/fixtures/format_1/dense"
    encoder = ctr_features.load(folder)
    row = dict.fromkeys(encoder.columns) | {"shown_at": "2024-01-07T05:31+05:30", "tags": ["new"]}
    for name in "libffm", "libsvm":
        text = explain(*read_model(folder), encoder.line(row, name), name)
        assert "UTC hour of shown_at is 0\n" in text and "UTC weekday of shown_at is Sunday" in text
        assert "tags holds a rare or unseen item" in text
    assert explain(*read_model(folder), "1", "libsvm") == "1 (LIBSVM counts from 1)\tsite: site is rare or unseen"


def test_what_is_not_a_line(small):
    with pytest.raises(FeatureError, match="neither an index nor a line"):
        explain(*read_model(small.output), "hello")
    assert "nothing that the model knows" in explain(*read_model(small.output), "99999999")


def test_several_indices_and_a_fields_own():
    folder = ROOT / "tests/fixtures/format_1/dense"
    encoder, model = ctr_features.load(folder), read_model(folder)
    row = dict.fromkeys(encoder.columns) | {"shown_at": "2024-01-07T05:31"}
    first, second = encoder.encode(row).indices[:2]
    assert explain(*model, f"{first} {second}") == "\n".join(explain(*model, str(each)) for each in (first, second))
    own = encoder.embedding_inputs(row)["hour_index"]
    assert explain(*model, str(own), field_name="hour_index") == f"{own}\thour: UTC hour of shown_at is 5"
    with pytest.raises(FeatureError, match="has no index 99"):
        explain(*model, "99", field_name="hour")
