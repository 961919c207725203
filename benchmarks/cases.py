"""What is timed. Each case varies one thing from the Criteo job on a million tab-separated rows."""

import bz2
import gzip
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.orc

from benchmarks.logs import HISTORY_RECIPE, SEQUENCE_RECIPE, WIDE_RECIPE, write_log
from benchmarks.serving import NAMES

ROOT = Path(__file__).resolve().parent.parent
SIZES = {"10k": 10_000, "1m": 1_000_000, "10m": 10_000_000}
MILLION = SIZES["1m"]
Command = list[str | Path]


@dataclass
class Bench:
    """Makes each log and model when a case first asks for it."""

    folder: Path
    seed: int
    python_3_5: str | None
    output: Path = field(init=False)

    def __post_init__(self) -> None:
        self.output = self.folder / "output"

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / f"seed{self.seed}-{name}").exists():
            make(partial_path := self.folder / "partial")
            partial_path.rename(path)
        return path

    def warm_up(self) -> None:
        """An interpreter's first run also archives Spark's classes, which is no part of any case."""
        for number, python in enumerate(filter(None, [sys.executable, self.python_3_5])):
            demo = [python, *tool("run")[1:], "--engine=spark", "--recipe=criteo_ffm", "--demo", "--output"]
            self.made(f"first-run-{number}", partial(_run_quietly, *demo))

    def log(self, kind: str, rows: int) -> Path:
        return self.made(f"{kind}-{rows}.txt", partial(write_log, kind, rows, self.seed))

    def converted(self, form: str) -> Path:
        log = self.log("criteo", MILLION)

        def convert(path: Path) -> None:
            if codec := {"gz": gzip, "bz2": bz2}.get(form):
                with log.open("rb") as source, codec.open(path, "wb", 1) as target:
                    shutil.copyfileobj(source, target)
                return
            types = {name: pl.String if name.startswith("C") else pl.Int64 for name in NAMES}
            frame = pl.read_csv(log, separator="\t", has_header=False, schema=types)
            {
                "parquet": partial(frame.write_parquet, compression="snappy", row_group_size=100_000),
                "orc": lambda path: pyarrow.orc.write_table(frame.to_arrow(), path, stripe_size=16 << 20),
                "json": frame.write_ndjson,
                "quoted": partial(frame.write_csv, quote_style="always"),
            }[form](path)

        return self.made(f"criteo.{form}", convert)

    def model(self, *options: str | Path, name: str = "model") -> Path:
        arguments = options or ("--recipe", "criteo_ffm", "--train", self.log("criteo", MILLION))
        return self.made(name, partial(_run_quietly, *tool("fit"), *arguments, "--output")) / "model"

    def recipe(self, name: str, text: str) -> Path:
        (path := self.folder / f"{name}.toml").write_text(text)
        return path

    def job(self, recipe: str | Path, log: Path, *options: str) -> Command:
        return [*tool("run"), "--recipe", recipe, "--train", log, "--output", self.output, *options]

    def transform(self, log: Path, *options: str) -> Command:
        return [*tool("transform"), "--model", self.model(), "--input", log, "--output", self.output, *options]


def _run_quietly(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True, cwd=ROOT)


def module(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", name, *arguments]


def tool(command: str) -> Command:
    return module("ctr_features", command)


def _dictionary(least: int) -> str:
    return (
        f'columns.unique = "text"\nfeatures.f = {{ kind = "category", columns = ["unique"], min_frequency = {least} }}'
    )


def _pinned(bench: Bench, cores: int) -> Command:
    """Real executor processes, one to a core."""
    job = ["criteo_ffm", "--train", bench.log("criteo", 3 * MILLION), "--output", bench.output]
    settings = [
        "--master",
        f"local-cluster[{cores},1,4096]",
        "--conf=spark.executor.memory=4g",
        "--conf=spark.driver.memory=4g",
    ]
    settings += [f"--conf=spark.{role}.extraJavaOptions=-XX:+UseParallelGC" for role in ("driver", "executor")]
    variables = ["env", "SPARK_SCALA_VERSION=2.13", "SPARK_LOCAL_IP=127.0.0.1", f"PYSPARK_PYTHON={sys.executable}"]
    return [*variables, "taskset", "-c", f"0-{cores - 1}", *module("ctr_features.cli.submit", *settings, *job)]


def _spark_submit(bench: Bench, rows: int) -> Command:
    submit = [
        "env",
        f"PYSPARK_PYTHON={sys.executable}",
        Path(sys.executable).with_name("spark-submit"),
        "--driver-memory=4g",
    ]
    return [*submit, ROOT / "spark_jobs/criteo_ffm.py", "--train", bench.log("criteo", rows), "--output", bench.output]


def cases(bench: Bench) -> dict[str, Callable[[], Command]]:
    b, all_cases = bench, {}

    def add(name: str, command: Callable[..., Command], *arguments: object) -> None:
        all_cases[name] = partial(command, *arguments)

    def baseline(name: str, kind: str, rows: int) -> Command:
        return module(f"benchmarks.{name}_baseline", kind, b.log(kind, rows), b.output)

    def add_for_each_engine(name: str, command: Callable[..., Command], *arguments: object) -> None:
        for engine in "local", "spark":
            all_cases[f"{name}/{engine}"] = lambda engine=engine: [*command(*arguments), f"--engine={engine}"]

    def job(recipe: str, kind: str, rows: int) -> Command:
        written = {"wide": WIDE_RECIPE, "history": HISTORY_RECIPE, "sequence": SEQUENCE_RECIPE}
        return b.job(b.recipe(recipe, written[recipe]) if recipe in written else recipe, b.log(kind, rows))

    def history_baseline(library: str, rows: int) -> Command:
        return module("benchmarks.history_baselines", library, b.log("events", rows), b.output)

    def transform(*options: str) -> Command:
        return b.transform(b.log("criteo", MILLION), *options)

    add_for_each_engine("demo", lambda: [*tool("run"), "--recipe=criteo_ffm", "--demo", "--output", b.output])
    for size, rows in SIZES.items():
        for kind, recipe in ("criteo", "criteo_ffm"), ("avazu", "avazu_wide_deep"):
            add_for_each_engine(f"{kind}/{size}", job, recipe, kind, rows)
            add(f"{kind}/{size}/polars", baseline, "polars", kind, rows)
            if rows == MILLION:
                add(f"{kind}/{size}/spark-ml", baseline, "spark_ml", kind, rows)
                add_for_each_engine(f"{kind}/{size}/plus", job, f"{recipe}_plus", kind, rows)
        add_for_each_engine(f"history/{size}", job, "history", "events", rows)
        add(f"history/{size}/polars", history_baseline, "polars", rows)
        add(f"history/{size}/windows", history_baseline, "windows", rows)
        add_for_each_engine(f"sequence/{size}", job, "sequence", "events", rows)
    add_for_each_engine("wide/1m", job, "wide", "wide", MILLION)

    for engine, rows in ("local", 10 * MILLION), ("spark", MILLION):
        add(
            f"updates/{engine}",
            lambda e, n: module("benchmarks.updates", b.log("events", n), b.output, e),
            engine,
            rows,
        )
    add("interface/spark-submit", _spark_submit, b, MILLION)
    add("interface/estimator", lambda: module("benchmarks.estimator", b.log("criteo", MILLION), b.output))
    add_for_each_engine("interface/transform", transform)
    piped = ["sh", "-c", '"$0" -m ctr_features encode --model "$1" < "$2" > "$3"', sys.executable]
    add("interface/encode", lambda: [*piped, b.model(), b.log("criteo", MILLION), b.output])
    add(
        "interface/serving",
        lambda: ["taskset", "-c", "0", *module("benchmarks.serving", b.model(), b.log("criteo", MILLION))],
    )
    if b.python_3_5:
        add("spark-3.5", lambda: [b.python_3_5, *job("criteo_ffm", "criteo", MILLION)[1:], "--engine=spark"])
    for form in "gz", "bz2", "quoted", "json", "parquet", "orc":
        add_for_each_engine(f"input/{form}", lambda form: b.transform(b.converted(form)), form)
    for name in "libsvm", "paddle", "parquet", "indices":
        add_for_each_engine(f"output/{name}", transform, "--format", name)
    for name in "gzip", "bzip2":
        add_for_each_engine(f"output/{name}", transform, f"--set=output.compression={name}")

    for millions in 3, 30:
        add_for_each_engine(f"scale/{millions}m", job, "criteo_ffm", "criteo", millions * MILLION)
    for cores in 1, 2:
        add(f"executors/{cores}", _pinned, b, cores)

    def vocabulary(least: int, heap: str) -> Command:
        recipe = b.recipe("unique", _dictionary(least))
        return ["env", f"SPARK_DRIVER_MEMORY={heap}", *b.job(recipe, b.log("vocabulary", 20 * MILLION))]

    def load_a_million() -> Command:
        options = "--recipe", b.recipe("unique", _dictionary(1)), "--train", b.log("vocabulary", MILLION)
        model = b.model(*options, "--set=output.indexing=md5", name="million")
        return [sys.executable, "-c", "import sys, ctr_features; ctr_features.load(sys.argv[1])", model]

    add_for_each_engine("vocabulary/20m-kept", vocabulary, 1, "8g")
    add_for_each_engine("vocabulary/20m-unique", vocabulary, 2, "4g")
    add("vocabulary/load-1m", load_a_million)
    return all_cases
