"""The clouds' commands, checked offline against their published request types. No client is made."""

import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from google.cloud import dataproc_v1

from ctr_features import FeatureError
from ctr_features.cli.submit import commands
from ctr_features.launch import java
from ctr_features.launch.class_sharing import spark_home
from ctr_features.launch.local import memory_bytes
from ctr_features.launch.package import build_zip
from tests.helpers import ROOT

AWKWARD = [
    "--train",
    "s3://logs/a b/{x,y}*",
    "--output",
    's3://out/it\'s "new" $HOME',
    "--set",
    'input.null_values=["a,b"]',
]
OPTION = "spark.driver.extraJavaOptions=-Da=1,2 -Db=3"
ROLE = "arn:aws:iam::123456789012:role/features"


def planned(target, *flags, job="criteo_ffm"):
    common = ["--target", target, "--region", "r-1", "--staging", "bucket/dir", "--conf", OPTION, "--executors", "7"]
    (*uploads, submit), _ = commands([*common, *flags, job, *AWKWARD])
    return {upload[-1]: upload[-2] for upload in uploads}, submit


def flags(command):
    return dict(argument[2:].split("=", 1) for argument in command if argument.startswith("--") and "=" in argument)


def check_request(service, operation, request):
    model = ServiceModel(Loader().load_service_model(service, "service-2"))
    validate_parameters(request, model.operation_model(operation).input_shape)


def conf_values(arguments):
    return dict(value.split("=", 1) for flag, value in zip(arguments, arguments[1:], strict=False) if flag == "--conf")


def check_properties(properties):
    assert properties["spark.dynamicAllocation.enabled"] == "false" and properties["spark.executor.instances"] == "7"
    assert properties["spark.driver.extraJavaOptions"] == OPTION.partition("=")[2]


def test_emr():
    uploads, command = planned("emr", "--cluster", "j-1", "--role", ROLE, "--environment", "s3://b/env.tar.gz")
    [step] = json.loads(command[command.index("--steps") + 1])
    assert step.pop("Type") == "CUSTOM_JAR"  # the CLI's name for a plain HadoopJarStep
    jar = {"Jar": step.pop("Jar"), "Args": step.pop("Args")}
    request = {"JobFlowId": flags(command)["cluster-id"], "ExecutionRoleArn": flags(command)["execution-role-arn"]}
    check_request("emr", "AddJobFlowSteps", request | {"Steps": [step | {"HadoopJarStep": jar}]})
    *_, package, script = jar["Args"][: -len(AWKWARD)]
    assert jar["Args"][-len(AWKWARD) :] == AWKWARD
    assert uploads[package].endswith(".zip") and uploads[script] == str(ROOT / "spark_jobs/criteo_ffm.py")
    check_properties(properties := conf_values(jar["Args"]))
    assert properties["spark.pyspark.python"] == "./environment/bin/python"


def test_emr_serverless():
    uploads, command = planned("emr-serverless", "--cluster", "00abc", "--role", ROLE, "--hours=30")
    driver, given = json.loads(command[-1]), flags(command[:-1])
    request = {
        "applicationId": given["application-id"],
        "executionRoleArn": given["execution-role-arn"],
        "name": given["name"],
        "executionTimeoutMinutes": int(given["execution-timeout-minutes"]),
    }
    assert request["executionTimeoutMinutes"] == 1800
    check_request("emr-serverless", "StartJobRun", request | {"clientToken": "made by the CLI", "jobDriver": driver})
    assert driver["sparkSubmit"]["entryPointArguments"] == AWKWARD and driver["sparkSubmit"]["entryPoint"] in uploads
    check_properties(conf_values(shlex.split(driver["sparkSubmit"]["sparkSubmitParameters"])))


def gcloud_request(command):
    """As `gcloud topic escaping` describes lists."""
    given = flags(command[: command.index("--")])
    _, delimiter, properties = given.pop("properties").split("^", 2)
    job = {"main_python_file_uri": command[5], "args": command[command.index("--") + 1 :]}
    return (
        job | {"python_file_uris": given.pop("py-files").split(",")},
        dict(p.split("=", 1) for p in properties.split(delimiter)),
        given,
    )


def test_dataproc():
    uploads, command = planned("dataproc", "--cluster", "c1")
    job, properties, given = gcloud_request(command)
    request = dataproc_v1.SubmitJobRequest(
        region=given.pop("region"),
        job={"placement": {"cluster_name": given.pop("cluster")}, "pyspark_job": job | {"properties": properties}},
    )
    assert command[:5] == ["gcloud", "dataproc", "jobs", "submit", "pyspark"] and not given
    assert list(request.job.pyspark_job.args) == AWKWARD and {
        job["main_python_file_uri"],
        *job["python_file_uris"],
    } == set(uploads)
    check_properties(request.job.pyspark_job.properties)
    assert properties["spark.driver.maxResultSize"] == "0" and not any("Overhead" in key for key in properties)


def test_dataproc_serverless():
    _, command = planned(
        "dataproc-serverless",
        "--role",
        "a@b.example",
        "--image",
        "registry.example/xgboost",
        "--platform-flag=--subnet=private",
    )
    job, properties, given = gcloud_request(command)
    batch = dataproc_v1.Batch(
        pyspark_batch=job,
        runtime_config={
            "version": given.pop("version"),
            "container_image": given.pop("container-image"),
            "properties": properties,
        },
        environment_config={
            "execution_config": {"service_account": given.pop("service-account"), "subnetwork_uri": given.pop("subnet")}
        },
    )
    assert given.pop("ttl") == "24h"
    assert list(batch.pyspark_batch.args) == AWKWARD and given == {"region": "r-1"}
    assert not [key for key in properties if "yarn" in key or "shuffle" in key or key == "spark.master"]
    check_properties(batch.runtime_config.properties)


def test_a_recipe_file_is_staged_and_only_trees_fix_the_executors(small):
    (*uploads, command), _ = commands(
        [
            "--target=dataproc",
            "--cluster=c",
            "--region=r",
            "--staging=b",
            "run_recipe",
            "--recipe",
            str(small.recipe),
            *AWKWARD,
        ]
    )
    assert [upload[-1] for upload in uploads if upload[-2] == str(small.recipe)] == command[-1:]
    assert "dynamicAllocation" not in " ".join(command)


def test_an_update_is_submitted_like_any_job():
    job = ["update", "--model", "s3://b/monday", "--train", "s3://b/log", "--output", "s3://b/tuesday"]
    (*uploads, command), _ = commands(["--target=emr", "--cluster=j-1", "--staging=b", *job, "--table=ads=s3://b/ads"])
    assert (
        str(ROOT / "spark_jobs/update.py") in [upload[-2] for upload in uploads]
        and "dynamicAllocation" not in command[-1]
    )
    with pytest.raises(FeatureError, match="ads.csv is a path on this machine"):
        commands(["--target=emr", "--cluster=j-1", "--staging=b", *job, "--table=ads=ads.csv"])


def test_the_heap_follows_a_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert memory_bytes(tmp_path) == psutil.virtual_memory().total
    (tmp_path / "memory.max").write_text(f"{2**29}\n")
    assert memory_bytes(tmp_path) == 2**29


@pytest.mark.only_on("spark")
def test_an_old_xgboost_is_refused_before_any_work(run, small, monkeypatch, capfd):
    monkeypatch.setattr("xgboost.__version__", "2.1.4")
    with pytest.raises(FeatureError, match="XGBoost 2.1.4 cannot train.*xgboost-cpu>=3"):
        run("run", "--recipe", small.recipe, "--train", small.log, "--set=trees.count=2")
    assert "count" not in capfd.readouterr().err


@pytest.mark.only_on("spark")
@pytest.mark.parametrize(("scheme", "remedy"), [("s3", "hadoop-aws"), ("s3a", "hadoop-aws"), ("gs", "gcs-connector")])
def test_a_missing_connector_is_named(run, small, scheme, remedy):
    if any(spark_home().glob("jars/*aws*")) or any(spark_home().glob("jars/*gc[sp]*")):
        pytest.skip("this Spark has a connector, and would reach for the network")
    with pytest.raises(FeatureError, match=remedy):
        run("run", "--recipe", small.recipe, "--train", f"{scheme}://no-bucket/log")


def test_a_missing_flag_is_named():
    with pytest.raises(FeatureError, match="emr-serverless needs --role"):
        planned("emr-serverless", "--cluster", "00abc")


def test_a_dry_run_prints_what_a_shell_would_run():
    argv = ["--target=emr", "--cluster=j-1", "--staging=b", "--dry-run", "avazu_wide_deep", *AWKWARD]
    printed = subprocess.check_output(
        [ROOT / "submit.sh", *argv], env=os.environ | {"CTR_FEATURES_VENV": sys.prefix}, text=True
    )
    assert [shlex.split(line) for line in printed.splitlines()] == commands(argv)[0]


def fake_java(home, version):
    (home / "bin").mkdir(parents=True)
    (home / "bin/java").write_text(
        f"#!/bin/sh\necho '  java.home = {home}\n  java.specification.version = {version}' >&2"
    )
    (home / "bin/java").chmod(0o755)
    return home


@pytest.fixture
def no_java(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java(tmp_path / "old", "1.8")))
    monkeypatch.setenv("PATH", str(tmp_path / "old/bin"))
    monkeypatch.setattr(java, "_USUAL_PLACES", [f"{tmp_path}/jvm/*"])
    monkeypatch.setattr(java, "own_folder", lambda: tmp_path / ".jdk")


def test_an_unsupported_java_is_passed_over(no_java, tmp_path):
    home = fake_java(tmp_path / "jvm/17", "17")
    assert java.use_java() == home and os.environ["JAVA_HOME"] == str(home)


def test_a_failed_fetch_names_the_command(no_java, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(FeatureError, match="could not be fetched.*Install it with: .*17"):
        java.use_java()


def test_the_zip_is_the_same_bytes_at_any_time(tmp_path, monkeypatch):
    first = build_zip(tmp_path).read_bytes()
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert build_zip(tmp_path).read_bytes() == first


@pytest.mark.parametrize(("flag", "path"), [("--output", "out"), ("--output", "file:///out"), ("--valid", "/no/log")])
def test_a_cloud_target_refuses_a_bare_path(flag, path):
    with pytest.raises(FeatureError, match=f"{path} is a path on this machine.*s3://"):
        commands(["--target=emr", "--cluster=j-1", "--staging=b", "criteo_ffm", *AWKWARD, flag, path])
