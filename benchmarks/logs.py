"""Large generated logs, for timing only. Cardinalities are those of the full public data sets."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

CHUNK = 500_000
CRITEO = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194]
CRITEO += [27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
AVAZU_IDS = {"site_id": 4737, "site_domain": 7745, "site_category": 26, "app_id": 8552, "app_domain": 559}
AVAZU_IDS |= {"app_category": 36, "device_id": 2686408, "device_ip": 6729486, "device_model": 8251}
AVAZU_CODES = {"device_type": 5, "device_conn_type": 4, "C14": 2626, "C15": 8, "C16": 9, "C17": 435, "C18": 4}
AVAZU_CODES |= {"C19": 68, "C20": 172, "C21": 60}

WIDE_RECIPE = """
input.label = "Label"
columns = { "I1..I70" = "integer", "C1..C130" = "text" }
features.integers = { kind = "log_squared", columns = ["I1..I70"] }
features.categories = { kind = "category", columns = ["C1..C130"], min_frequency = 10 }
trees = { count = 100, missing = -10 }
output.indexing = "md5"
"""
HISTORY_RECIPE = """
input.time = "time"
columns = { time = "time", user = "text", ad = "text" }
history.every = "1m"
features.user = { kind = "history", columns = ["user"], windows = ["1h", "1d", "all"] }
features.ad = { kind = "history", columns = ["ad"], windows = ["1h", "1d", "all"] }
features.pair = { kind = "history", columns = ["user", "ad"] }
output.format = "indices"
"""
SEQUENCE_RECIPE = """
input.time = "time"
columns = { time = "time", user = "text", ad = "text" }
history.every = "1m"
features.ads = { kind = "category", columns = ["ad"] }
features.clicked = { kind = "sequence", columns = ["ad"], clicked_by = ["user"], length = 50, dictionary = "ads" }
features.again = { kind = "contains", columns = ["clicked", "ad"] }
output.format = "indices"
"""


class Chunk:
    """Makes columns, each of which adds to the rows' log-odds of a click."""

    def __init__(self, draw: np.random.Generator, start: int, rows: int, total: int) -> None:
        self.draw, self.start, self.rows, self.total = draw, start, rows, total
        self.log_odds = np.full(rows, -1.4)

    def ranks(self, cardinality: int) -> np.ndarray:
        """A bounded power law, by inverting its distribution."""
        tail = 0.15 if cardinality > 1000 else 0.6
        uniform = self.draw.uniform((cardinality + 1) ** -tail, 1, self.rows)
        ranks = (uniform ** (-1 / tail)).astype(np.int64) - 1
        self.log_odds += np.sin(ranks * 12.9898 + cardinality) / 5
        return ranks

    def hex(self, numbers: np.ndarray) -> pl.Series:
        scrambled = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B1)
        return pl.Series(np.frombuffer(scrambled.astype(">u4").tobytes().hex().encode(), "S8")).cast(pl.String)

    def category(self, cardinality: int) -> pl.Series:
        ranks = self.ranks(cardinality)
        return self.hex(ranks).scatter(np.flatnonzero(ranks == 1 - cardinality % 4 * 2), None)

    def integer(self, number: int) -> pl.Series:
        logs = self.draw.normal(number % 5 + 0.5, 1.8, self.rows)
        self.log_odds += np.tanh(logs - number % 5) * 0.25 * (-1) ** number
        missing = np.flatnonzero(self.draw.random(self.rows) < number % 3 * 0.2)
        return pl.Series(np.exp(logs).astype(np.int64) - (number == 2)).scatter(missing, None)

    def clicks(self) -> np.ndarray:
        return (self.draw.logistic(size=self.rows) < self.log_odds).astype(np.int8)


def _criteo_like(chunk: Chunk, numbers: int, cardinalities: list[int]) -> dict:
    columns = {f"I{j}": chunk.integer(j) for j in range(1, numbers + 1)}
    columns |= {f"C{j}": chunk.category(size) for j, size in enumerate(cardinalities, 1)}
    return {"Label": chunk.clicks(), **columns}


def _avazu(chunk: Chunk) -> dict:
    hours = np.arange(chunk.start, chunk.start + chunk.rows) * 240 // chunk.total
    columns = {
        "hour": 14102100 + hours // 24 * 100 + hours % 24,
        "C1": 1000 + chunk.ranks(7),
        "banner_pos": chunk.ranks(7),
    }
    columns |= {name: chunk.hex(chunk.ranks(size)) for name, size in AVAZU_IDS.items()}
    columns |= {name: chunk.ranks(size) + size * (size > 5) * 7 for name, size in AVAZU_CODES.items()}
    return {"id": chunk.draw.integers(0, 2**64, chunk.rows, np.uint64), "click": chunk.clicks(), **columns}


def _vocabulary(chunk: Chunk) -> dict:
    """A column that is different in every row."""
    rows = np.arange(chunk.start, chunk.start + chunk.rows)
    return {"label": chunk.clicks(), "unique": chunk.hex(rows)}


def _events(chunk: Chunk) -> dict:
    """Two weeks, in order of time. One user has half of the rows."""
    seconds = np.arange(chunk.start, chunk.start + chunk.rows) * 14 * 86400 // chunk.total
    users = chunk.draw.integers(1, chunk.total // 20, chunk.rows) * (chunk.draw.random(chunk.rows) < 0.5)
    ads = chunk.hex(chunk.ranks(20_000))
    times = pl.from_epoch(pl.Series(seconds + 1_740_787_200), "s").dt.strftime("%Y-%m-%dT%H:%M:%S")
    return {"label": chunk.clicks(), "time": times, "user": chunk.hex(users), "ad": ads}


LOGS: dict[str, Callable[[Chunk], dict]] = {
    "criteo": lambda chunk: _criteo_like(chunk, 13, CRITEO),
    "wide": lambda chunk: _criteo_like(chunk, 70, CRITEO * 5),
    "avazu": _avazu,
    "vocabulary": _vocabulary,
    "events": _events,
}


def write_log(kind: str, rows: int, seed: int, path: Path) -> None:
    draw = np.random.default_rng(seed)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            frame = pl.DataFrame(LOGS[kind](Chunk(draw, start, min(CHUNK, rows - start), rows)))
            frame.write_csv(
                file, separator="," if kind == "avazu" else "\t", include_header=kind != "criteo" and not start
            )
