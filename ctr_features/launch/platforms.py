"""The commands that submit a job to each managed Spark. Each is a list of arguments, and no shell ever sees it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ctr_features.errors import FeatureError

Command = list[str]
_ARCHIVE_PYTHON = "./environment/bin/python"


@dataclass
class Submission:
    target: str
    script: Path
    package: Path
    arguments: list[str]
    settings: dict[str, str]  # from conf/
    overrides: dict[str, str]  # from the command line
    recipe: Path | None  # a local file, which must be staged
    flags: dict[str, str | None]
    hours: int = 0  # after which a serverless job is ended
    platform_flags: list[str] = field(default_factory=list)
    uploads: list[Command] = field(default_factory=list)

    def need(self, flag: str) -> str:
        if not (value := self.flags[flag]):
            raise FeatureError(f"--target {self.target} needs --{flag}. See ./submit.sh --help.")
        return value

    def optional(self, flag: str, spelled: str | None = None) -> Command:
        return [f"--{spelled or flag}={self.flags[flag]}"] if self.flags[flag] else []

    def staged(self, file: Path) -> str:
        is_aws = self.target.startswith("emr")
        scheme, bucket = "s3://" if is_aws else "gs://", self.need("staging").rstrip("/")
        if "://" in bucket and not bucket.startswith(scheme):
            raise FeatureError(f"--staging must be a bucket like {scheme}my-bucket/folder for --target {self.target}.")
        digest = hashlib.sha256(file.read_bytes()).hexdigest()[:12]
        uri = f"{scheme}{bucket.removeprefix(scheme)}/ctr-features/{digest}/{file.name}"
        copy = ["aws", "s3", "cp", *self.optional("region")] if is_aws else ["gcloud", "storage", "cp"]
        self.uploads.append([*copy, str(file), uri])
        return uri

    def job_arguments(self) -> list[str]:
        return [*self.arguments, *(["--recipe", self.staged(self.recipe)] if self.recipe else [])]

    def properties(self, *python_keys: str, **with_archive: str) -> dict[str, str]:
        """With --environment, `python_keys` point into that archive."""
        shipped = {}
        if archive := self.flags["environment"]:
            uri = archive if "://" in archive else self.staged(Path(archive))
            shipped = {
                "spark.archives": f"{uri}#environment",
                **dict.fromkeys(python_keys, _ARCHIVE_PYTHON),
                **with_archive,
            }
        return self.settings | shipped | self.overrides


def conf_arguments(properties: dict[str, str]) -> Command:
    return [argument for key, value in properties.items() for argument in ("--conf", f"{key}={value}")]


def emr(job: Submission) -> Command:
    submit = ["spark-submit", "--deploy-mode", "cluster", *conf_arguments(job.properties("spark.pyspark.python"))]
    submit += ["--py-files", job.staged(job.package), job.staged(job.script), *job.job_arguments()]
    step = {"Type": "CUSTOM_JAR", "Name": f"ctr-features {job.script.stem}", "ActionOnFailure": "CONTINUE"}
    steps = json.dumps([step | {"Jar": "command-runner.jar", "Args": submit}])  # the shorthand would split on commas
    flags = [
        f"--cluster-id={job.need('cluster')}",
        *job.optional("region"),
        *job.optional("role", "execution-role-arn"),
    ]
    return ["aws", "emr", "add-steps", *flags, *job.platform_flags, "--steps", steps]


def emr_serverless(job: Submission) -> Command:
    if not all(argument.strip() for argument in job.arguments):
        raise FeatureError("EMR Serverless refuses a blank argument. Remove it.")
    driver_keys = [f"spark.emr-serverless.driverEnv.{name}" for name in ("PYSPARK_DRIVER_PYTHON", "PYSPARK_PYTHON")]
    properties = job.properties(*driver_keys, "spark.executorEnv.PYSPARK_PYTHON")
    parameters = [*conf_arguments(properties), "--py-files", job.staged(job.package)]
    driver = {
        "entryPoint": job.staged(job.script),
        "entryPointArguments": job.job_arguments(),
        "sparkSubmitParameters": " ".join(
            json.dumps(p, ensure_ascii=False) if set(p) & set(" \"'") else p for p in parameters
        ),
    }
    flags = [
        f"--application-id={job.need('cluster')}",
        f"--execution-role-arn={job.need('role')}",
        *job.optional("region"),
        f"--execution-timeout-minutes={job.hours * 60}",
        *job.platform_flags,
    ]
    name = f"--name=ctr-features {job.script.stem}"
    return ["aws", "emr-serverless", "start-job-run", *flags, name, "--job-driver", json.dumps({"sparkSubmit": driver})]


def dataproc(job: Submission) -> Command:
    # An archive is only unpacked for a driver that runs inside YARN.
    properties = job.properties("spark.pyspark.python", **{"spark.submit.deployMode": "cluster"})
    return _gcloud(job, "jobs", properties, [f"--cluster={job.need('cluster')}"])


def dataproc_serverless(job: Submission) -> Command:
    if job.flags["environment"]:
        raise FeatureError(
            "Dataproc Serverless takes its packages from a container image. Use --image, not --environment."
        )
    flags = [
        f"--version={job.flags['runtime'] or '2.3'}",
        f"--ttl={job.hours}h",
        *job.optional("role", "service-account"),
    ]
    return _gcloud(job, "batches", job.properties(), [*flags, *job.optional("image", "container-image")])


def _gcloud(job: Submission, kind: str, properties: dict[str, str], flags: Command) -> Command:
    flags = [*flags, f"--region={job.need('region')}", *job.optional("project"), *job.platform_flags]
    flags.append(f"--py-files={_gcloud_list([job.staged(job.package)])}")
    flags.append(f"--properties={_gcloud_list([f'{key}={value}' for key, value in properties.items()])}")
    return ["gcloud", "dataproc", kind, "submit", "pyspark", job.staged(job.script), *flags, "--", *job.job_arguments()]


def _gcloud_list(items: list[str]) -> str:
    """gcloud splits on commas, unless the list begins by naming another delimiter."""
    delimiter = ","
    while any(delimiter in item for item in items):
        delimiter = f"~{len(delimiter) * '|'}~"
    return ("" if delimiter == "," else f"^{delimiter}^") + delimiter.join(items)


PLATFORMS: dict[str, Callable[[Submission], Command]] = {
    "emr": emr,
    "emr-serverless": emr_serverless,
    "dataproc": dataproc,
    "dataproc-serverless": dataproc_serverless,
}
