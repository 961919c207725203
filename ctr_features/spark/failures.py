"""Spark's exceptions as short messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JNetworkError
from pyspark.errors import PySparkException

from ctr_features.errors import FeatureError

REFUSED = "ctr-features refused "  # starts a message that our own SQL raises
MORE_MEMORY = "Give it more, as with SPARK_DRIVER_MEMORY=8g or `spark-submit --driver-memory 8g`"
_KNOWN = {
    "No space left on device|Disk quota exceeded|DSQuotaExceeded|File too large": (
        "A disk is full. Free some space under the output folder and spark.local.dir, then run the same command again."
    ),
    "OutOfMemory|Not enough memory|GC overhead|maxResultSize": (
        f"Spark ran out of memory. {MORE_MEMORY}, or raise min_frequency to keep fewer values."
    ),
    r'No FileSystem for scheme "?s3|Class \S*S3AFileSystem not found': (
        "This Spark has no S3 connector. Write the paths as s3a://, and run through ./submit.sh with "
        "--conf spark.jars.packages=org.apache.hadoop:hadoop-aws:VERSION, the version of its hadoop-client jars. "
        "Or submit the job to EMR: see docs/clusters.md."
    ),
    r'No FileSystem for scheme "?gs|Class \S*GoogleHadoopFileSystem not found': (
        "This Spark has no Cloud Storage connector. Run through ./submit.sh with --conf spark.jars=PATH of Google's "
        "shaded gcs-connector jar, and its --conf spark.hadoop.fs.gs.impl. "
        "Or submit the job to Dataproc: see docs/clusters.md."
    ),
    "No module named '(xgboost|pandas|pyarrow|sklearn|scipy)'": (
        "The executors' Python lacks XGBoost or a package that it needs. Ship them as docs/clusters.md describes."
    ),
}


def java_trace(error: BaseException) -> str:
    return f"{error}\n{getattr(error, 'getStackTrace', str)() or getattr(error, '_stackTrace', '')}"


def is_from_spark(error: BaseException) -> bool:
    return isinstance(error, Py4JError | PySparkException)


def refusal(error: BaseException) -> str | None:
    """What our own SQL has said, if that is why Spark failed."""
    found = is_from_spark(error) and re.search(f"{REFUSED}(.*?)(?: SQLSTATE|$)", java_trace(error), re.MULTILINE)
    return found[1] if found else None


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (ConnectionError, Py4JNetworkError) as error:
        raise FeatureError(f"Spark's JVM has ended, most often for lack of memory. {MORE_MEMORY}.") from error
    except (Py4JError, PySparkException) as error:
        trace = java_trace(error)
        message = next((message for signs, message in _KNOWN.items() if re.search(signs, trace)), None)
        causes = re.findall(r"^(?:Caused by)?: (.*)", trace, re.MULTILINE) or trace.strip().splitlines()[:1]
        raise FeatureError(message or f"Spark failed: {causes[-1]:.600} (--verbose shows its log)") from error
