"""The plans on the hot path stay compilable by the JIT, and hold no Python. Nothing here is timed."""

import re

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from benchmarks.logs import WIDE_RECIPE
from ctr_features.job import demo
from ctr_features.recipe import built_in_names, load_recipe
from ctr_features.spark import session
from ctr_features.spark.plan import frame, planner
from tests.helpers import generated_methods, write

JIT_LIMIT = 8000
pytestmark = pytest.mark.only_on("spark")


@pytest.fixture
def hot_plans(monkeypatch):
    """Every pass over the log that a run then makes."""
    plans, select = [], frame.Frame.select
    monkeypatch.setattr(frame.Frame, "select", lambda *arguments: plans.append(select(*arguments)) or plans[-1])
    return plans


@pytest.fixture
def compiler_log(spark):
    """Spark logs each class that it compiles, and each method past the limit, in whole-stage code or outside it."""
    jvm, name = spark._jvm, "org.apache.spark.sql.catalyst.expressions.codegen"
    log4j, written = jvm.org.apache.logging.log4j, jvm.java.io.StringWriter()
    appender = log4j.core.appender.WriterAppender.createAppender(None, None, written, "code", False, True)
    appender.start()
    log4j.core.config.Configurator.setAllLevels(name, log4j.Level.DEBUG)
    logger = log4j.LogManager.getLogger(name)
    logger.addAppender(appender)
    logger.setAdditive(False)
    yield written.toString
    logger.removeAppender(appender)
    log4j.core.config.Configurator.setAllLevels(name, log4j.Level.OFF)


def too_long(log):
    return re.findall("too long to be JIT compiled: (.*)", log)


def most_splits(log):
    """In any one class. Finding quotes and bad bytes takes two, and the cells one."""
    return max(code.count(".split(") for code in log.split("Object generate("))


def fit_and_encode(run, tmp_path, name, *options):
    recipe = load_recipe(name)
    log = write(tmp_path / "log.tsv", demo.logs(recipe.input, recipe.columns, False, rows=1500)["train"])
    run("run", "--recipe", name, "--train", log, "--verbose", *options)  # a quiet run turns every logger off


def operators(data: DataFrame):
    nodes = [data._jdf.queryExecution().executedPlan()]
    for node in nodes:
        children = node.children()
        nodes += [children.apply(number) for number in range(children.size())]
    return [node.getClass().getSimpleName() for node in nodes]


@pytest.mark.parametrize("name", [*built_in_names(), "wide"])
def test_generated_methods_fit_the_jit(run, tmp_path, hot_plans, compiler_log, name):
    fit_and_encode(run, tmp_path, str(write(tmp_path / "wide.toml", WIDE_RECIPE)) if name == "wide" else name)
    assert too_long(compiler_log()) == []
    assert 0 < most_splits(compiler_log()) <= 3
    assert 0 < max(size for plan in hot_plans for size in generated_methods(plan)) <= JIT_LIMIT
    assert min(size for plan in hot_plans for size in generated_methods(plan)) > 0  # -1 is a failure to compile
    encoding = operators(hot_plans[-1])
    assert not [operator for operator in encoding if re.search("Python|Arrow|Pandas|RDD|Shuffle|Sort", operator)]
    assert encoding.count("BroadcastExchangeExec") <= 4  # one for each kind of look-up, however many columns


def test_the_whole_suite_runs_without_reflect(spark):
    with pytest.raises(AnalysisException, match="allowList"):
        spark.sql("SELECT reflect('java.lang.String', 'valueOf', 0)")


def test_the_guard_can_fail(run, tmp_path, hot_plans, compiler_log, monkeypatch):
    monkeypatch.setattr(planner, "_METHOD_BUDGET", 10**6)
    fit_and_encode(run, tmp_path, "criteo_ffm", "--set=trees.count=0")
    assert max(generated_methods(hot_plans[-1])) > JIT_LIMIT
    assert too_long(compiler_log())


def test_the_guard_of_shared_values_can_fail(spark, run, tmp_path, compiler_log, monkeypatch):
    monkeypatch.setitem(session._REQUIRED, key := "spark.sql.subexpressionElimination.enabled", "false")
    fit_and_encode(run, tmp_path, "avazu_wide_deep")
    spark.conf.unset(key)
    assert most_splits(compiler_log()) > 3
