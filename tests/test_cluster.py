"""A real standalone master with two workers, on loopback, and the package shipped as the zip."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import venv
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

import ctr_features
from ctr_features.job import demo
from ctr_features.launch.class_sharing import spark_home
from ctr_features.launch.java import use_java
from ctr_features.launch.package import build_zip
from ctr_features.recipe import load_recipe
from tests import history_oracle
from tests.helpers import ROOT, lines, manifest, read_csv, small_rows, write, write_csv

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # these processes are short-lived, and share two cores
pytestmark = pytest.mark.only_on("local")  # the engine whose output the cluster's is compared with


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            if found := condition():
                return found
        time.sleep(0.05)
    raise TimeoutError


def get(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", timeout=10) as response:
        return json.load(response)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


class Standalone:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.port, self.page = free_port(), free_port()
        self.master = f"spark://127.0.0.1:{self.port}"
        scala = next((spark_home() / "jars").glob("scala-library-*")).name.split("-")[2][:4]
        self.env = os.environ | {
            "JAVA_HOME": str(use_java()),
            "SPARK_HOME": str(spark_home()),
            "SPARK_SCALA_VERSION": scala,
        }
        self.env |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM, "SPARK_SUBMIT_OPTS": QUICK_JVM}
        self.env |= {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false", "PYSPARK_PYTHON": sys.executable}
        self.env |= {"CTR_FEATURES_VENV": sys.prefix}

    def start(self, command, **env):
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)), env=self.env | env, stdout=file, stderr=file, cwd=self.folder
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_daemons(self):
        daemon = [spark_home() / "bin/spark-class"]
        self.start(
            [
                *daemon,
                "org.apache.spark.deploy.master.Master",
                "-h",
                "127.0.0.1",
                "-p",
                self.port,
                "--webui-port",
                self.page,
            ]
        )
        wait_for(lambda: get(self.page, "json/"))
        worker = [
            *daemon,
            "org.apache.spark.deploy.worker.Worker",
            "-h",
            "127.0.0.1",
            "-c",
            1,
            "-m",
            "2g",
            "--webui-port",
            0,
        ]
        self.workers = [self.start([*worker, "-d", self.folder / f"worker{n}", self.master]) for n in range(2)]
        wait_for(lambda: get(self.page, "json/")["aliveworkers"] == 2)

    def settings(self, *more):
        settings = [
            f"spark.executor.extraJavaOptions={QUICK_JVM}",
            "spark.driver.host=127.0.0.1",
            "spark.driver.memory=2g",
            *more,
        ]
        return ["--master", self.master, *(part for setting in settings for part in ("--conf", setting))]

    def bare_submit(self, job, settings, arguments, **env):
        """From a copy of the script, so that the package can only come from the zip or the Python in use."""
        script = shutil.copy(ROOT / f"spark_jobs/{job}.py", self.folder)
        submit = [spark_home() / "bin/spark-submit", *self.settings("spark.ui.enabled=false", *settings)]
        return self.start([*submit, "--py-files", build_zip(self.folder), script, *arguments], **env)

    def executors(self):
        return [child for worker in self.workers for child in psutil.Process(worker.pid).children()]


def finish(process, status=0):
    assert process.wait(400) == status, process.log.read_text()
    return process.log.read_text()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    standalone = Standalone(tmp_path_factory.mktemp("cluster"))
    try:
        standalone.start_daemons()
        yield standalone
    finally:
        for process in standalone.processes:
            if process.poll() is None:
                kill_tree(process)


def generated(folder, name, rows):
    recipe = load_recipe(name)
    return write(folder / f"{name}.tsv", demo.logs(recipe.input, recipe.columns, False, rows=rows)["train"])


@pytest.fixture(scope="module")
def criteo(cluster):
    """A run through submit.sh that loses an executor while counting, while training and while encoding."""
    log, output, page = generated(cluster.folder, "criteo_ffm", 6000), cluster.folder / "criteo", free_port()
    settings = cluster.settings(
        f"spark.ui.port={page}", "spark.sql.files.maxPartitionBytes=300000", "spark.ui.liveUpdate.period=0"
    )
    arguments = ["--train", log, "--output", output, "--set=trees.workers=2", "--set=trees.count=5"]
    driver = cluster.start([ROOT / "submit.sh", *settings, "criteo_ffm", *arguments])
    [application] = wait_for(lambda: get(page, "api/v1/applications"))

    def is_half_done():
        stages = get(page, f"api/v1/applications/{application['id']}/stages?status=active")
        return any(
            0 < stage["numCompleteTasks"] < stage["numTasks"] - 2 and stage["inputBytes"] > 250_000 for stage in stages
        )

    def training():
        return [
            executor for executor in cluster.executors() if executor.children()
        ]  # only training starts Python there

    wait_for(is_half_done)
    cluster.executors()[0].kill()
    assert "count:" not in driver.log.read_text()
    kill_tree(wait_for(training)[0])
    assert "train trees:" not in driver.log.read_text()
    wait_for(lambda: list(output.glob("_unfinished/scratch/*/counts/part-*")) and is_half_done())
    cluster.executors()[0].kill()
    assert not (output / "train").exists()
    finish(driver)
    return log, output


def test_lost_executors_cost_no_row(criteo, run):
    log, output = criteo
    assert lines(output / "train") == ctr_features.load(output).lines(read_csv(log, delimiter="\t"))
    local = run("fit", "--recipe=criteo_ffm", "--train", log, "--set=trees.count=0")
    assert (output / "counts.csv").read_bytes() == (local / "counts.csv").read_bytes()


def test_a_saved_model_needs_the_zip_alone(cluster, criteo, run, tmp_path):
    log, output = criteo
    venv.create(tmp_path / "bare", symlinks=True)
    arguments = ["--model", output / "model", "--test", log, "--output", tmp_path / "out"]
    finish(
        cluster.bare_submit(
            "run_recipe", [], arguments, PYSPARK_PYTHON=str(tmp_path / "bare/bin/python"), PYTHONPATH=""
        )
    )
    assert lines(tmp_path / "out/test") == lines(run("transform", "--model", output, "--input", log) / "data")


def test_a_killed_driver_leaves_no_manifest_and_the_rerun_completes(cluster, run, tmp_path):
    log, output = generated(tmp_path, "avazu_wide_deep", 5000), tmp_path / "out"
    job = "avazu_wide_deep", ["spark.sql.files.maxPartitionBytes=50000"], ["--train", log, "--output", output]
    driver = cluster.bare_submit(*job)
    wait_for(lambda: list(output.glob("_unfinished/scratch/*/train/**/part-*")))
    kill_tree(driver)
    assert not (output / "manifest.json").exists() and not (output / "train").exists()
    finish(cluster.bare_submit(*job))
    assert manifest(output)["resumed"]
    assert lines(output / "train") == lines(run("run", "--recipe=avazu_wide_deep", "--train", log) / "train")


def test_under_dynamic_allocation_the_sample_trains_in_one_process(cluster, small, tmp_path):
    dynamic = ["spark.dynamicAllocation.enabled=true", "spark.dynamicAllocation.shuffleTracking.enabled=true"]
    arguments = ["--recipe", small.recipe, "--train", small.log, "--set=trees.workers=2", "--output", tmp_path / "out"]
    refusal = finish(cluster.bare_submit("run_recipe", dynamic, [*arguments, "--set=trees.max_rows=all"]), status=1)
    assert "spark.dynamicAllocation.enabled=false" in refusal and "Traceback" not in refusal
    assert " INFO " not in refusal
    assert "trained in one process" in finish(cluster.bare_submit("run_recipe", dynamic, arguments))
    assert len(lines(tmp_path / "out/train")) == len(small.rows)


def test_shuffled_views_and_frames_keep_each_id_beside_its_own_line(small, tmp_path):
    rows = {str(n): row | {"id": n} for n, row in enumerate(small_rows(20_000))}
    for part in range(4):
        write_csv(tmp_path / f"log/{part}.csv", list(rows.values())[part::4])
    local = Standalone(tmp_path)
    local.master = "local-cluster[2,1,1024]"
    settings = local.settings("spark.ui.enabled=false", "spark.sql.files.maxPartitionBytes=200000")
    write_csv(tmp_path / "events.csv", events := history_oracle.events(450, 0))
    (tmp_path / "history.toml").write_text(history_oracle.RECIPE)
    script = ROOT / "tests/on_local_cluster.py"
    finish(local.start([spark_home() / "bin/spark-submit", *settings, script, tmp_path, small.recipe]))

    for output in tmp_path / "unique", tmp_path / "joined":
        ids = {name: [json.loads(line)["id"] for line in lines(output / f"{name}.ids")] for name in ("train", "valid")}
        assert sorted(ids["train"] + ids["valid"]) == sorted(rows)
        for name in ids:
            assert lines(output / name) == ctr_features.load(output).lines([rows[each] for each in ids[name]])
    found = history_oracle.written(tmp_path / "history/train")
    history_oracle.check(found, events, events, 60, 0, history_oracle.codes(events, found))
    assert lines(tmp_path / "unique/train.ids") == lines(tmp_path / "joined/train.ids")
    encoded = {row["id"]: row["line"] for row in map(json.loads, lines(tmp_path / "lines"))}
    assert [encoded[each] for each in rows] == ctr_features.load(tmp_path / "estimator").lines(list(rows.values()))
