import json
import os
from functools import partial
from itertools import count
from unittest.mock import patch

import pytest
from hypothesis import settings

from ctr_features.cli import arguments, engines
from ctr_features.job.options import Options
from ctr_features.launch.session import start_session
from ctr_features.local import text_files
from tests.helpers import SHARED, SMALL_RECIPE, small_rows, write_csv

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for the whole suite, started as the command line starts it."""
    warehouse = tmp_path_factory.mktemp("warehouse")
    before = dict(os.environ)
    # Two cores give several partitions. The zone is far from UTC, so that any use of it shows.
    chosen = f"--conf spark.sql.warehouse.dir={warehouse} --conf spark.sql.reflect.allowList=nothing"
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master local[2] {chosen} pyspark-shell"
    os.environ["SPARK_SUBMIT_OPTS"] = "-Duser.timezone=Asia/Kathmandu"
    session = start_session(Options(output="", inputs={"train": ["a long run"]}))
    for name in "PYSPARK_SUBMIT_ARGS", "SPARK_SUBMIT_OPTS":  # processes that tests start must not inherit them
        del os.environ[name]
        os.environ.update({name: before[name]} if name in before else {})
    return session


@pytest.fixture(scope="session")
def callers_spark(spark):
    """A session as a user of the Estimator might have it."""
    session = spark.newSession()
    session.conf.set("spark.sql.ansi.enabled", "true")
    session.conf.set("spark.sql.session.timeZone", "America/St_Johns")
    session.conf.set("spark.sql.shuffle.partitions", "3")
    session.conf.set("spark.sql.codegen.methodSplitThreshold", "1024")
    session.conf.set("spark.sql.codegen.hugeMethodLimit", "65535")
    return session


def pytest_generate_tests(metafunc):
    """Every test that runs a job does so on each engine."""
    if "engine" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        metafunc.parametrize("engine", only.args if only else ["local", "spark"], indirect=True, scope="module")


@pytest.fixture(scope="module")
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def run_on(request, tmp_path_factory):
    """Runs a command line, and returns its output folder. Spark's runs share the session."""
    outputs = tmp_path_factory.mktemp("outputs")
    numbers = count()

    def run_command(engine, *argv, output=None, split_bytes=None):
        output = output or outputs / str(next(numbers))
        if engine == "spark":
            spark = request.getfixturevalue("spark")
            for key in "spark.sql.files.maxPartitionBytes", "spark.sql.shuffle.partitions":
                spark.conf.unset(key)
            if split_bytes:
                spark.conf.set("spark.sql.files.maxPartitionBytes", split_bytes)
        parser = arguments.parser()
        given = parser.parse_args([*map(str, argv), "--output", str(output), "--engine", engine])
        with patch.object(text_files, "BLOCK_BYTES", split_bytes or text_files.BLOCK_BYTES):
            engines.run(arguments.run_options(parser, given))
        return output

    return run_command


@pytest.fixture(scope="module")
def run(run_on, engine):
    return partial(run_on, engine)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real Criteo and Avazu rows (../shared) are not here")
    return SHARED


@pytest.fixture(scope="session")
def small(run_on, tmp_path_factory):
    """A small log, its recipe, and Spark's run on them."""

    class Small:
        folder = tmp_path_factory.mktemp("small")
        rows = small_rows(400)
        log = write_csv(folder / "log.csv", rows)
        recipe = folder / "recipe.toml"
        recipe.write_text(SMALL_RECIPE)
        output = run_on("spark", "run", "--recipe", recipe, "--train", log)
        manifest = json.loads((output / "manifest.json").read_text())

    return Small
