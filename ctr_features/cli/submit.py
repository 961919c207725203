"""What `submit.sh` does, once its environment exists."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from ctr_features.cli import arguments
from ctr_features.errors import FeatureError, WrongCommand
from ctr_features.job.options import TABLE_PREFIX, Options, is_local
from ctr_features.launch.chatter import unusual_lines
from ctr_features.launch.class_sharing import archive_classes, spark_home
from ctr_features.launch.java import CHECKOUT, use_java
from ctr_features.launch.local import local_settings
from ctr_features.launch.package import build_zip
from ctr_features.launch.platforms import PLATFORMS, Command, Submission, conf_arguments
from ctr_features.recipe import built_in_names, is_uri, load_recipe

JOBS = ["criteo_ffm", "avazu_wide_deep", "run_recipe", "update"]
_FLAGS = {
    "cluster": "the EMR cluster's id, the EMR Serverless application's id, or the Dataproc cluster's name",
    "region": "the cloud's region",
    "role": "the EMR execution role's ARN, or the Dataproc Serverless service account",
    "staging": "a bucket, or a folder in one, for the zip, the script and the recipe",
    "project": "the Google Cloud project",
    "runtime": "the Dataproc Serverless runtime (default: 2.3)",
    "image": "a Dataproc Serverless container image that has XGBoost",
    "environment": "an archive of a Python environment that has XGBoost",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./submit.sh",
        usage=f"%(prog)s [options] {{{','.join(JOBS)}}} --train P --output DIR [job options]\n       %(prog)s test",
        description="Run a job on this machine or on a cluster. `./submit.sh JOB --help` lists the job's options.",
        allow_abbrev=False,
        add_help=False,
    )
    parser.add_argument("--target", choices=["local", *PLATFORMS], default="local")
    parser.add_argument("--master", help="any Spark master, in place of this machine's cores")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    parser.add_argument("--executors", type=int, metavar="N", help="how many to ask for")
    parser.add_argument("--conf", action="append", default=[], metavar="KEY=VALUE", help="a Spark setting, over conf/")
    parser.add_argument(
        "--hours", type=int, default=24, metavar="N", help="when a serverless job is ended (default: 24)"
    )
    parser.add_argument(
        "--platform-flag", action="append", default=[], metavar="=--FLAG=VALUE", help="passed on to aws or gcloud"
    )
    for flag, meaning in _FLAGS.items():
        parser.add_argument(f"--{flag}", help=meaning)
    return parser


def commands(argv: Sequence[str]) -> tuple[list[Command], bool]:
    """What to run, and whether only to print it."""
    parser = _parser()
    given, rest = parser.parse_known_args(argv)
    if not rest or rest[0] in ("-h", "--help"):
        parser.print_help()
        parser.exit(0 if rest else 2)
    job, *job_arguments = rest
    if job not in JOBS:
        parser.error(f"{job!r} is not a job. Choose from {', '.join(JOBS)}")
    if bad := [setting for setting in given.conf if "=" not in setting]:
        parser.error(f"--conf {bad[0]} must look like spark.executor.memory=8g")
    if given.hours < 1:
        parser.error("--hours must be 1 or more")
    if given.platform_flag and given.target == "local":
        parser.error("--platform-flag is for a cloud's --target. For a Spark setting, use --conf")
    job_parser = arguments.parser()
    job_recipe = job if job in built_in_names() else None
    run = arguments.run_options(
        job_parser, job_parser.parse_args(["update" if job == "update" else "run", *job_arguments]), job_recipe
    )
    if run.engine == "local":
        parser.error("./submit.sh always uses Spark. For the local engine, use `ctr-features run`")
    recipe = load_recipe(run.recipe, run.overrides) if run.recipe and not is_uri(run.recipe) else None
    run, trains_trees = run.with_tables_of(recipe), bool(recipe.trees if recipe else run.recipe)
    recipe_file = (
        Path(run.recipe) if run.recipe and not is_uri(run.recipe) and run.recipe not in built_in_names() else None
    )

    overrides = dict(setting.split("=", 1) for setting in given.conf)
    overrides |= {"spark.executor.instances": str(given.executors)} if given.executors else {}
    script, package = CHECKOUT / "spark_jobs" / f"{job}.py", build_zip(CHECKOUT / "build")
    flags = {flag: getattr(given, flag) for flag in _FLAGS}
    submission = Submission(
        given.target,
        script,
        package,
        job_arguments,
        {},
        overrides,
        recipe_file,
        flags,
        given.hours,
        given.platform_flag,
    )
    if given.target == "local":
        return [_spark_submit(submission, given.master or "local[*]", run, trains_trees)], given.dry_run
    if given.master:
        parser.error(f"--target {given.target} chooses the master itself, so leave out --master")
    _refuse_local_paths(run)
    submission.settings = read_conf("cluster") | read_conf(given.target) | (read_conf("trees") if trains_trees else {})
    submit = PLATFORMS[given.target](submission)
    return [*submission.uploads, submit], given.dry_run


def _refuse_local_paths(run: Options) -> None:
    """On a cloud a bare path means the cluster's own disks, which the machines may not share, and which go with it."""
    inputs = [path for path in run.sources if not path.startswith(TABLE_PREFIX)]
    for path in [*inputs, *filter(None, [run.model]), run.output]:
        if not is_uri(path) or path.startswith("file:"):
            raise WrongCommand(
                f"{path} is a path on this machine, which the cluster cannot reach. Give a URI, such as "
                "s3://bucket/folder, gs://bucket/folder or hdfs:///folder, and upload any input there."
            )


def _spark_submit(job: Submission, master: str, run: Options, trains_trees: bool) -> Command:
    shipping = []
    if is_local(master):
        job.settings = read_conf("local")
        job.settings |= local_settings(run, job.settings | job.overrides)
    else:
        use_java()
        os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
        job.settings = read_conf("cluster") | (read_conf("trees") if trains_trees else {})
        if master.startswith(("spark://", "local-cluster")):  # they give a job every free core unless told otherwise
            job.settings.pop("spark.executor.instances", None)
        shipping = ["--py-files", str(job.package)]
    if archive := job.flags["environment"]:
        job.settings |= {"spark.archives": f"{archive}#environment", "spark.pyspark.python": "./environment/bin/python"}
        job.settings["spark.pyspark.driver.python"] = sys.executable
    os.environ["SPARK_HOME"] = str(spark_home())
    submit = [
        str(spark_home() / "bin" / "spark-submit"),
        "--master",
        master,
        *conf_arguments(job.settings | job.overrides),
    ]
    return [*submit, *shipping, str(job.script), *job.arguments]


def read_conf(name: str) -> dict[str, str]:
    lines = [line.strip() for line in (CHECKOUT / "conf" / f"{name}.conf").read_text().splitlines()]
    pairs = (line.split(None, 1) for line in lines if line and not line.startswith("#"))
    return {key: "".join(value) for key, *value in pairs}


def _run(command: Command) -> int:
    """Runs a command. A local spark-submit's standard error is held back, as the job prints on its output."""
    is_quiet = Path(command[0]).name == "spark-submit" and command[2].startswith("local") and "--verbose" not in command
    with TemporaryFile() as held:
        if status := subprocess.run(command, stderr=held if is_quiet else None).returncode:
            sys.stderr.writelines(f"{line}\n" for line in unusual_lines(held))
    return status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        planned, is_dry_run = commands(sys.argv[1:] if argv is None else argv)
        for command in planned:
            if is_dry_run:
                print(shlex.join(command))
            elif not shutil.which(command[0]):
                raise FeatureError(f"`{command[0]}` is not installed. Install it, or see the commands with --dry-run.")
            elif status := _run(command):
                return status
    except (FeatureError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        return 130
    if not is_dry_run:
        archive_classes()
    return 0


if __name__ == "__main__":
    sys.exit(main())
