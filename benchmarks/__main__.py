"""Times whole processes, with their peak memory and their stages. With no pattern it runs every case."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import psutil

from benchmarks.cases import ROOT, Bench, Command, cases


def measure(command: Command, bench: Bench) -> str:
    """A table row's figures. Memory is the resident total of the process and all its children."""
    printed, errors = bench.folder / "stdout", bench.folder / "stderr"
    os.sync()  # so that no case pays for the writes of the one before
    with printed.open("w") as stdout, errors.open("w") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, stderr=stderr, stdin=subprocess.DEVNULL, cwd=ROOT
        )
        peak = python_peak = 0
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                first = psutil.Process(process.pid)
                sizes = [each.memory_info().rss for each in (first, *first.children(recursive=True))]
                peak, python_peak = max(peak, sum(sizes)), max(python_peak, sizes[0])
                process.wait(0.25)
        seconds = time.perf_counter() - started
    if process.wait():
        return f"failed | | | {errors.read_text().strip().splitlines()[-1]:.200}"
    details = printed.read_text().strip() if printed.read_text().startswith("{") else ""
    if (manifest := bench.output / "manifest.json").is_file():
        details = ", ".join(f"{name} {time:.1f}" for name, time in json.loads(manifest.read_text())["seconds"].items())
    return f"{seconds:.1f} | {peak / 2**30:.1f} | {python_peak / 2**30:.1f} | {details}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'criteo/10m*'")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--seed", type=int, default=0, help="of the generated logs")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "ctr-features-benchmarks"))
    parser.add_argument("--python-3-5", metavar="PYTHON", help="an interpreter that has pyspark 3.5")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.folder.resolve(), given.seed, given.python_3_5)
    chosen = {name: case for pattern in given.patterns for name, case in cases(bench).items() if fnmatch(name, pattern)}
    if given.list:
        print("\n".join(chosen))
        return
    bench.warm_up()
    print("| Case | Seconds | Peak GB | Of it, the first process | Stages |\n| --- | ---: | ---: | ---: | --- |")
    for name, case in chosen.items():
        command = case()
        shutil.rmtree(bench.output) if bench.output.is_dir() else bench.output.unlink(missing_ok=True)
        print(f"| {name} | {measure(command, bench)} |", flush=True)


if __name__ == "__main__":
    main()
