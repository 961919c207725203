"""A generated click log for any recipe's columns, with real signal: effects of single values, and of pairs."""

import math
import random
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate

from ctr_features.model.schema import Column, Input
from ctr_features.model.times import NUMERIC_FORMATS

ROWS, VALID_ROWS = 20_000, 4_000
_START = 1413849600  # 2014-10-21
_DAYS = 10
_CARDINALITIES = [8, 300, 20, 5_000, 4, 60, 1_000]


def logs(
    settings: Input, columns: Sequence[Column], with_valid: bool, rows: int = ROWS, seed: int = 0
) -> dict[str, str]:
    """The text of each set's file."""
    draw = random.Random(seed)
    cells, effects = {}, []
    for position, column in enumerate(columns):
        cells[column.name], effect = _column(draw, column, position, rows)
        effects.append(effect)
    strength = 1.6 / math.sqrt(len(columns))
    pairs = [(first, (first + 2) % len(effects)) for first in range(0, min(len(effects), 12), 3)]
    log_odds = [
        strength * sum(row) + sum(row[a] * row[b] for a, b in pairs) / 2 - 1.4 for row in zip(*effects, strict=True)
    ]
    click = 1 if settings.label_threshold is None else math.ceil(settings.label_threshold)
    cells[settings.label] = [str(click - (draw.random() >= 1 / (1 + math.exp(-each)))) for each in log_odds]
    for column in columns:
        if column.type == "number":
            cells[column.name] = [cell.replace(".", settings.decimal) for cell in cells[column.name]]

    names = settings.names if settings.header != "auto" else [settings.label, *(column.name for column in columns)]
    table = list(zip(*(cells.get(name, [""] * rows) for name in names), strict=True))
    cut = rows - rows * VALID_ROWS // ROWS
    texts = {}
    for name, part in ({"train": table[:cut], "valid": table[cut:]} if with_valid else {"train": table}).items():
        header = [] if settings.header == "none" else [names]
        texts[name] = "".join(_line(row, settings.separator or "\t") for row in [*header, *part])
    return texts


def _line(cells: Sequence[str], separator: str) -> str:
    quoted = ('"{}"'.format(cell.replace('"', '""')) if separator in cell or '"' in cell else cell for cell in cells)
    return separator.join(quoted) + "\n"


def _column(draw: random.Random, column: Column, position: int, rows: int) -> tuple[list[str], list[float]]:
    """The cells, and each one's effect on the log-odds of a click, from -1 to 1."""
    if column.type == "time":
        times = [_START + row * _DAYS * 24 // rows * 3600 for row in range(rows)]
        spelled = {time: _spelled(time, column.format) for time in set(times)}
        return [spelled[time] for time in times], [math.sin(time / 86400 * math.tau) for time in times]
    if column.name.lower() == "id":
        return [str(draw.getrandbits(62)) for _ in range(rows)], [0.0] * rows
    size = 400 if column.type in ("integer", "number") else _CARDINALITIES[position % len(_CARDINALITIES)]
    effects = [draw.uniform(-1, 1) for _ in range(size)]
    if column.type in ("text", "list"):
        values = [f"{draw.getrandbits(32):08x}" for _ in range(size)]
    else:
        values = [f"{rank * 1.25:.2f}" if column.type == "number" else str(rank) for rank in range(size)]
        effects = [math.tanh(math.log1p(rank) - 2) * (-1) ** position for rank in range(size)]
    if column.type == "list":
        values = [column.separator.join([value, *draw.sample(values, 2)]) for value in values]
    if position % 3 == 0 and not column.required:
        values[2] = ""
    ranks = draw.choices(range(size), cum_weights=list(accumulate(1 / rank for rank in range(1, size + 1))), k=rows)
    return [values[rank] for rank in ranks], [effects[rank] for rank in ranks]


def _spelled(time: int, time_format: str) -> str:
    if units := NUMERIC_FORMATS.get(time_format):
        return f"{(time + 0.5 - units.shift if units.shift else time) * units.per_second:f}".removesuffix(".000000")
    pattern = {"iso": "%Y-%m-%dT%H:%M:%SZ", "YYMMDDHH": "%y%m%d%H"}.get(time_format, time_format)
    return datetime.fromtimestamp(time, UTC).strftime(pattern)
