"""Settings for a Spark that runs on this machine. They must be known before its JVM starts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ctr_features.job.options import Options
from ctr_features.launch.class_sharing import class_sharing_options
from ctr_features.launch.java import use_java

_QUIET_LOG = Path(__file__).with_name("quiet.log4j2.properties")
_SMALL_BYTES = 15 << 20
_NOT_FOR_ROWS = [  # parsing SQL, planning, compiling, and shipping tasks
    *(f"org.apache.spark.sql.catalyst.{name}." for name in ("trees", "plans", "analysis", "optimizer", "parser")),
    "org.antlr.",
    "org.codehaus.",
    "java.io.Object",
    "java.lang.invoke.",
    "jdk.internal.org.",
    "jdk.internal.loader.",
]
_JVM_OPTIONS = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseParallelGC",  # the best throughput, and pauses do not matter
    "-XX:+UseTransparentHugePages",
    "-XX:InitialRAMPercentage=100",  # start with the whole heap, as growing it costs collections
    "-XX:MetaspaceSize=512m",  # else loading Spark's classes sets off full collections
    "-XX:ReservedCodeCacheSize=256m",
    # Ten times the usual, so that the optimising compiler spends its time on the rows' code and not on the planner's.
    "-XX:Tier4InvocationThreshold=60000",
    "-XX:Tier4MinInvocationThreshold=10000",
    "-XX:Tier4CompileThreshold=200000",
    "-XX:Tier4BackEdgeThreshold=200000",
    # And with a limit of one node it gives up on these at once, which leaves them to the quick compiler.
    "-XX:CompileCommand=quiet",
    *(f"-XX:CompileCommand=MaxNodeLimit,{prefix}*::*,1" for prefix in _NOT_FOR_ROWS),
]


def local_settings(run: Options, chosen: Mapping[str, str]) -> dict[str, str]:
    """The heap and the JVM's options, given the user's `chosen` settings. It also sets Spark's environment."""
    use_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    megabytes = memory_bytes() >> 20
    usual = f"{min(megabytes // 2, max(4096, 1024 * (os.cpu_count() or 1)))}m"
    memory = chosen.get("spark.driver.memory") or os.environ.get("SPARK_DRIVER_MEMORY", usual)
    options = [*_JVM_OPTIONS, *class_sharing_options()]
    # A small nursery stays in the processor's caches, and spares the kernel a gigabyte of fresh pages.
    options.append(f"-XX:MaxNewSize={128 * (os.cpu_count() or 1)}m")
    if _is_small(run):
        options.append("-XX:TieredStopAtLevel=1")  # the run would end before the optimising compiler paid off
    if not run.verbose:
        options.append(f"-Dlog4j2.configurationFile={_QUIET_LOG.as_uri()}")
    return {
        "spark.driver.memory": memory,
        "spark.driver.extraJavaOptions": " ".join(options),
    }


def memory_bytes(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or its container's limit if that is less."""
    files = cgroups / "memory.max", cgroups / "memory/memory.limit_in_bytes"  # of cgroup versions 2 and 1
    limits = [int(text) for file in files if file.is_file() and (text := file.read_text().strip()).isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _is_small(run: Options) -> bool:
    paths = run.sources
    return all(map(os.path.isfile, paths)) and sum(map(os.path.getsize, paths)) < _SMALL_BYTES
