"""The first rows of a local log, read with no recipe and no Spark."""

import bz2
import gzip
import re
import zlib
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.cells import SEPARATORS, Dialect
from ctr_features.logs.heads import HEAD_LINES, file_kind, head_lines, is_filled
from ctr_features.logs.json_lines import is_json, json_objects
from ctr_features.logs.layout import usual_width
from ctr_features.logs.names import dotted_names
from ctr_features.model.values import DECIMAL

_ROWS = 10_000
_BYTES = 8 << 20


class LogSample(NamedTuple):
    columns: dict[str, list[Any]]
    rows: int
    has_header: bool


def sample_log(log: str) -> LogSample:
    roots = [Path(log)] if Path(log).exists() else [Path(path) for path in glob(log)]
    files = sorted(
        file for root in roots for file in (root.rglob("[!._]*") if root.is_dir() else [root]) if file.is_file()
    )
    if not (file := next((file for file in files if file.stat().st_size), None)):
        raise FeatureError(f"{log} is empty, or is not a local file or folder. Copy some of the log here first.")
    try:
        rows, has_header = _rows(file)
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise FeatureError(f"{file} cannot be read: {error}") from None
    if not rows:
        raise FeatureError(f"{file} is empty: it has no rows.")
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {
        name: [row.get(name) for row in rows]
        for name in names
        if not any(other.startswith(f"{name}.") for other in names) or any(row.get(name) is not None for row in rows)
    }
    for folder in file.parent.parts if file not in roots else ():
        if "=" in folder:
            name, value = map(unquote, folder.split("=", 1))
            columns[name] = [value] * len(rows)
    if len(columns) > limits.COLUMNS:
        raise FeatureError(f"{file} has {len(columns):,} columns, past the limit of {limits.COLUMNS:,}. Drop some.")
    return LogSample(columns, len(rows), has_header)


def _rows(file: Path) -> tuple[list[dict[str, Any]], bool]:
    with file.open("rb") as raw:
        kind = file_kind(raw.read(8))
    if kind in ("parquet", "orc"):
        return list(map(dotted_names, pyarrow.dataset.dataset(file, format=kind).head(_ROWS).to_pylist())), True
    with {"gzip": gzip.open, "bzip2": bz2.open}.get(kind, open)(file, "rb") as stream:  # type: ignore[operator]
        head = stream.read(_BYTES)
    if not (lines := list(filter(is_filled, head_lines(head, len(head) < _BYTES, str(file), _ROWS)))):
        return [], True
    if is_json(lines[0]):
        return list(map(dotted_names, json_objects(lines))), True

    first = lines[:HEAD_LINES]
    dialect = max(map(Dialect, SEPARATORS), key=lambda dialect: usual_width(first, dialect))
    width = usual_width(first, dialect)
    rows = [cells for line in lines if len(cells := dialect.split(line)) == width]
    while len(rows) > 1 and width > 2 and not any(rows[0][1:]):  # a title, padded by a spreadsheet
        rows.pop(0)
    has_header = not any(re.fullmatch(DECIMAL, cell.strip()) or cell.lower() in ("true", "false") for cell in rows[0])
    names = [name.strip() for name in rows.pop(0)] if has_header else [f"column{n}" for n in range(1, width + 1)]
    return [dict(zip(names, row, strict=True)) for row in rows], has_header
