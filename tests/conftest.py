import json
import os
from itertools import count

import pytest
from hypothesis import settings

from ctr_features import arguments
from ctr_features.options import Options
from ctr_features.spark.run import run as run_job
from ctr_features.spark.session import start_session
from tests.helpers import SHARED, SMALL_RECIPE, small_rows, write_csv

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for the whole suite, started as the command line starts it."""
    warehouse = tmp_path_factory.mktemp("warehouse")
    before = dict(os.environ)
    # Two cores give several partitions. The zone is far from UTC, so that any use of it shows.
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master local[2] --conf spark.sql.warehouse.dir={warehouse} pyspark-shell"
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


@pytest.fixture(scope="session")
def run(spark, tmp_path_factory):
    """Runs a command line on the shared session, and returns its output folder."""
    outputs = tmp_path_factory.mktemp("outputs")
    numbers = count()

    def run_command(*argv, output=None, split_bytes=None):
        output = output or outputs / str(next(numbers))
        for key in "spark.sql.files.maxPartitionBytes", "spark.sql.shuffle.partitions":
            spark.conf.unset(key)
        if split_bytes:
            spark.conf.set("spark.sql.files.maxPartitionBytes", split_bytes)
        parser = arguments.parser()
        run_job(arguments.run_options(parser, parser.parse_args([*map(str, argv), "--output", str(output)])))
        return output

    return run_command


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real Criteo and Avazu rows (../shared) are not here")
    return SHARED


@pytest.fixture(scope="session")
def small(run, tmp_path_factory):
    """A small log, its recipe, and a run on them."""

    class Small:
        folder = tmp_path_factory.mktemp("small")
        rows = small_rows(400)
        log = write_csv(folder / "log.csv", rows)
        recipe = folder / "recipe.toml"
        recipe.write_text(SMALL_RECIPE)
        output = run("run", "--recipe", recipe, "--train", log)
        manifest = json.loads((output / "manifest.json").read_text())

    return Small
