"""Finds a Java that the installed Spark supports, or fetches one."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from glob import glob
from importlib import metadata
from pathlib import Path

from ctr_features.errors import FeatureError

CHECKOUT = Path(__file__).resolve().parents[2]
_USUAL_PLACES = ["/usr/lib/jvm/*", "/Library/Java/JavaVirtualMachines/*/Contents/Home", "/opt/homebrew/opt/openjdk*"]


def own_folder() -> Path:
    """Where a fetched Java is kept: in the checkout or, for an installed wheel, in its environment."""
    return (CHECKOUT if (CHECKOUT / "submit.sh").exists() else Path(sys.prefix)) / ".jdk"


def supported_versions(spark_version: str) -> set[int]:
    return {11, 17} if spark_version.startswith("3.") else {17, 21}


def use_java() -> Path:
    """Point JAVA_HOME at a Java that will do."""
    supported = supported_versions(metadata.version("pyspark"))
    home = _find(supported)
    if not home:
        _fetch()
        home = _find(supported)
    if not home:
        raise _no_java("The fetched one does not run")
    os.environ["JAVA_HOME"] = str(home)
    return home


def _find(supported: set[int]) -> Path | None:
    homes = [os.environ.get("JAVA_HOME"), own_folder() / "lib/jvm", own_folder()]
    programs = [shutil.which("java", path=f"{home}/bin") for home in homes if home]
    programs.insert(len(programs) - 2, shutil.which("java"))
    programs += [f"{home}/bin/java" for pattern in _USUAL_PLACES for home in sorted(glob(pattern))]
    for program in filter(None, programs):
        try:
            answer = subprocess.run([program, "-XshowSettings:properties", "-version"], capture_output=True, text=True)
        except OSError:
            continue
        settings = dict(
            re.findall(r"^ +(java\.home|java\.specification\.version) = (.*)$", answer.stderr, re.MULTILINE)
        )
        if settings.get("java.specification.version") in set(map(str, supported)):
            return Path(settings["java.home"])
    return None


def _fetch() -> None:
    print(
        f"No Java that Spark supports was found. Fetching OpenJDK 17 from conda-forge into {own_folder()}",
        file=sys.stderr,
    )

    async def install() -> None:
        import rattler

        packages = await rattler.solve(
            ["conda-forge"], ["openjdk 17.*"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, own_folder(), show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:
        raise _no_java(f"It could not be fetched ({str(error).strip().splitlines()[0]:.200})") from None


def _no_java(cause: str) -> FeatureError:
    commands = {
        "apt-get": "sudo apt-get install openjdk-17-jre-headless",
        "dnf": "sudo dnf install java-17-openjdk-headless",
        "brew": "brew install openjdk@17",
    }
    command = next((c for tool, c in commands.items() if shutil.which(tool)), "conda install -c conda-forge openjdk=17")
    return FeatureError(f"Spark needs Java 17. {cause}. Install it with: {command}")
