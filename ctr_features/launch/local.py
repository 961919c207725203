"""Settings for a Spark that runs on this machine. They must be known before its JVM starts."""

import os
import sys
from pathlib import Path

from ctr_features.launch.java import use_java

_QUIET_LOG = Path(__file__).with_name("quiet.log4j2.properties")


def local_settings(verbose: bool) -> dict[str, str]:
    """Also sets the environment that Spark's scripts read."""
    use_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    megabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    heap = min(megabytes // 2, max(4096, 1024 * (os.cpu_count() or 1)))
    options = ["-XX:+UseParallelGC"]  # the best throughput, and pauses do not matter
    if not verbose:
        options.append(f"-Dlog4j2.configurationFile={_QUIET_LOG.as_uri()}")
    return {
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", f"{heap}m"),
        "spark.driver.extraJavaOptions": " ".join(options),
    }
