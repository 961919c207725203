"""An archive of Spark's classes, ready parsed, which saves every later local run several seconds.

The first run lists the classes that it loads, and the archive is made from that list.
"""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_LIST_VARIABLE = "CTR_FEATURES_CLASS_LIST"


def spark_home() -> Path:
    spec = find_spec("pyspark")
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin or "").parent if spec else "")


def _archive() -> Path:
    """The archive's path. It differs by JVM and by jars, as an archive suits only one set of them."""
    files = [Path(os.environ["JAVA_HOME"], "lib", "modules"), spark_home() / "jars"]
    identity = repr([(str(file), file.stat().st_mtime) for file in files])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ctr-features")
    return cache / f"spark-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.jsa"


def class_sharing_options() -> list[str]:
    given = " ".join(
        os.environ.get(name, "") for name in ("SPARK_SUBMIT_OPTS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
    )
    if "agent" in given or "FlightRecord" in given:  # with both, Java 17 can crash
        return []
    with suppress(OSError):  # the cache may be read-only
        archive = _archive()
        archive.parent.mkdir(parents=True, exist_ok=True)
        if not any(character in str(archive) for character in " '\"\\"):
            if archive.exists():
                return [f"-XX:SharedArchiveFile={archive}", "-Xlog:cds=off"]
            os.environ[_LIST_VARIABLE] = str(archive.with_suffix(f".{os.getpid()}.classes"))
            return [f"-XX:DumpLoadedClassList={os.environ[_LIST_VARIABLE]}"]
    return []


def note_class_path(class_path: str) -> None:
    """Records the JVM's class path, as an archive is only used with the very one that it was made with."""
    if listed := os.environ.get(_LIST_VARIABLE):
        Path(listed).with_suffix(".path").write_text(class_path)


def archive_classes() -> None:
    """Makes the archive, unless it exists. Call it after a run that succeeded."""
    if not (listed := os.environ.pop(_LIST_VARIABLE, None)):
        return
    print("Archiving Spark's classes, once, so that later runs start sooner.", file=sys.stderr)
    with suppress(OSError):
        archive, classes = _archive(), Path(listed)
        partial, whole_lines = classes.with_suffix(".partial"), classes.with_suffix(".lines")
        whole_lines.write_text(classes.read_text().rpartition("\n")[0])  # the JVM may still be writing
        command = [f"{os.environ['JAVA_HOME']}/bin/java", "-Xshare:dump", f"-XX:SharedClassListFile={whole_lines}"]
        command += [f"-XX:SharedArchiveFile={partial}", "-cp", classes.with_suffix(".path").read_text()]
        done = subprocess.run(command, capture_output=True)
        if done.returncode == 0:
            partial.replace(archive)
        else:
            archive.touch()  # the JVM ignores an empty one, and the attempt is not repeated
        for leftover in archive.parent.glob(f"{archive.stem}.*.*"):
            leftover.unlink()
