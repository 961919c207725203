"""A fit on one day and then an update a day, each timed: `python -m benchmarks.updates EVENTS_LOG FOLDER ENGINE`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

RECIPE = """
updatable = true
input.time = "time"
columns = { time = "time", user = "text", ad = "text" }
features.ids = { kind = "category", columns = ["user", "ad"], min_frequency = 5 }
features.rates = { kind = "click_rate", columns = ["ad"] }
features.user = { kind = "history", columns = ["user"], windows = ["1d", "all"] }
output.format = "indices"
"""


def main(log: str, target: str, engine: str) -> None:
    (folder := Path(target)).mkdir()
    (recipe := folder / "recipe.toml").write_text(RECIPE)
    command, seconds = ["run", "--recipe", recipe], []
    for (day,), rows in pl.read_csv(log, separator="\t", infer_schema=False).group_by(
        pl.col("time").str.head(10), maintain_order=True
    ):
        rows.write_csv(file := folder / f"{day}.csv")
        started = time.perf_counter()
        options = ["--train", file, "--output", folder / day, f"--engine={engine}"]
        subprocess.run([sys.executable, "-m", "ctr_features", *command, *options], check=True, capture_output=True)
        seconds.append(round(time.perf_counter() - started, 1))
        command = ["update", "--model", folder / day]
    print(json.dumps({"seconds by day": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
