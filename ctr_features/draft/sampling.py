"""A sample of a local log, read with no recipe and no Spark."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from ctr_features import limits
from ctr_features.draft.headers import find_header, guess_dialect
from ctr_features.errors import FeatureError
from ctr_features.job.files import folder_cells
from ctr_features.job.storage import files_inside, local_matches
from ctr_features.logs.heads import head_lines
from ctr_features.logs.json_lines import NOT_JSON, json_object
from ctr_features.logs.kinds import START_BYTES, file_kind
from ctr_features.logs.layout import Layout, is_json_log
from ctr_features.logs.names import dotted_names
from ctr_features.logs.records import SEPARATORS
from ctr_features.logs.streams import text_chunks, text_lines
from ctr_features.logs.text_rows import delimited_rows, file_dialect
from ctr_features.model.schema import Input, fold_name
from ctr_features.serving.factors import python_values

_BYTES, _CELLS, _FILES = 16 << 20, 2_000_000, 24  # in all
_PLACES = 8  # in one large file


@dataclass
class Sample:
    """`settings` say how to read the files. Each column has a cell for each row, and None where a file lacks it."""

    settings: Input
    columns: dict[str, list[Any]] = field(default_factory=dict)
    rows: int = 0
    files: int = 0
    is_whole: bool = True
    bad_rows: list[str] = field(default_factory=list)  # the place and the problem of each
    heads: dict[str, list[str]] = field(default_factory=dict)  # of the text files
    folder_columns: set[str] = field(default_factory=set)
    unusable: dict[str, str] = field(default_factory=dict)  # why, by column

    def add(self, columns: dict[str, Sequence[Any]], rows: int) -> None:
        spellings = {fold_name(name): name for name in self.columns}
        for name, cells in columns.items():
            kept = self.columns.setdefault(spellings.setdefault(fold_name(name), name), [None] * self.rows)
            if len(kept) == self.rows:
                kept.extend(cells)
            else:  # JSON lines may spell one key in several ways
                kept[self.rows :] = (b if a is None else a for a, b in zip(kept[self.rows :], cells, strict=True))
        self.rows += rows
        for kept in self.columns.values():
            kept.extend([None] * (self.rows - len(kept)))
        if len(self.columns) > limits.COLUMNS:
            raise FeatureError(f"The log has over {limits.COLUMNS:,} columns, which is the limit. Drop some.")


def sample_log(paths: Sequence[str], separator: str | None) -> Sample:
    files = sorted({file for path in paths for file in _files(path)})
    chosen = [files[number] for number in _spread(len(files), _FILES)]
    sample = Sample(Input(separator=separator), files=len(chosen), is_whole=len(chosen) == len(files))
    for file in chosen:
        with file.open("rb") as stream:
            kind = file_kind(stream.read(START_BYTES), str(file))
        columns = (
            _typed_columns(sample, file, kind) if kind in ("parquet", "orc") else _text_columns(sample, file, kind)
        )
        rows = max(map(len, columns.values()), default=0)
        folders = folder_cells(file.parent.parts)
        sample.folder_columns |= folders.keys()
        columns |= {name: [value] * rows for name, value in folders.items()}
        if rows:
            _note_absent(sample, file, columns)
            sample.add(columns, rows)
    if not sample.rows:
        problem = sample.bad_rows[0] if sample.bad_rows else f"{chosen[0]} is empty: it has no rows"
        raise FeatureError(f"{problem}.")
    return sample


def _files(path: str) -> list[Path]:
    roots = [Path(path)] if Path(path).exists() else local_matches(path)
    if not (files := [file for root in roots for file in files_inside(root) if file.stat().st_size]):
        raise FeatureError(f"{path} is empty, or is not a local file or folder. Copy some of the log here first.")
    return files


def _spread(count: int, most: int) -> list[int]:
    """At most so many of the numbers below `count`, with the first and the last."""
    return sorted({round(step * (count - 1) / max(1, most - 1)) for step in range(most)}) if count else []


def _note_absent(sample: Sample, file: Path, columns: Iterable[str]) -> None:
    """A run needs a column in every file. Only JSON lines may leave one out."""
    is_json = str(file) in sample.heads and is_json_log(sample.heads[str(file)], str(file))
    if sample.rows and not is_json:
        here, before = ({fold_name(name): name for name in names} for names in (columns, sample.columns))
        sample.unusable |= {(here | before)[name]: "some files lack it" for name in here.keys() ^ before.keys()}


def _typed_columns(sample: Sample, file: Path, kind: str) -> dict[str, Sequence[Any]]:
    try:
        dataset = pyarrow.dataset.dataset(file, format=kind)
        total, most = dataset.count_rows(), max(100, _CELLS // sample.files // len(dataset.schema))
        sample.is_whole &= total <= most
        table = dataset.take(_spread(total, most)) if total <= 50 * most else dataset.head(most)
    except (OSError, pa.ArrowException) as error:
        raise FeatureError(f"{file} cannot be read: {str(error).splitlines()[0]:.200}. Export it again.") from None
    while any(pa.types.is_struct(each.type) for each in table.schema):
        table = table.flatten()
    columns: dict[str, Sequence[Any]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("s", column.type.tz and "UTC"), safe=False)
        if not (is_usable := _is_usable(column.type)):
            sample.unusable[name] = f"no feature takes its type, {column.type}"
        columns[name] = list(map(_hashable, python_values(column))) if is_usable else [None] * len(table)
    return columns


def _is_usable(kind: pa.DataType, may_be_list: bool = True) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_usable(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return may_be_list and _is_usable(kind.value_type, may_be_list=False)
    plain = "bool", "int", "uint", "float", "double", "decimal", "string", "large_string", "date", "timestamp", "null"
    return str(kind).startswith(plain)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, list):
        return tuple(json.dumps(item).encode() if isinstance(item, list | dict) else item for item in cell)
    return None if cell != cell else cell  # NaN is not even equal to itself


def _text_columns(sample: Sample, file: Path, kind: str) -> dict[str, Sequence[Any]]:
    source, share = str(file), _BYTES // sample.files
    is_spread = kind == "text" and file.stat().st_size > share
    start, is_whole = _start(file, share // _PLACES if is_spread else share)
    sample.is_whole &= is_whole
    if not (head := head_lines(start, True, source)):
        return {}
    sample.heads[source] = head
    is_json = is_json_log(head, source)
    # Inside a file that quotes, a line cannot be known to start a row.
    later = _later_lines(file, share // _PLACES) if is_spread and (is_json or b'"' not in start) else []
    lines = list(text_lines([start]))
    if is_json:
        return _json_columns(sample, source, lines, later)

    settings = sample.settings
    dialect = guess_dialect(head, settings.separator)
    header = find_header(head, dialect)
    if header.is_made_up:
        settings = replace(settings, names=header.names, header="ignore" if header.numbers_columns else "none")
    if dialect.separator not in SEPARATORS or header.is_made_up:
        settings = replace(settings, separator=dialect.separator)
    repeated = {name for name, times in Counter(map(fold_name, header.names)).items() if times > 1}
    sample.unusable |= {name: "two columns have this name" for name in header.names if fold_name(name) in repeated}
    positions = tuple((name, place) for place, name in enumerate(header.names) if name)
    layout = Layout(dialect, header.width, positions, "skip", header.top, header.headings, frozenset(), ())
    dialect = file_dialect(layout, lines)
    sample.settings = replace(settings, quotes="backslash") if dialect.quotes == "backslash" else settings

    rows = []
    try:
        for row in delimited_rows(chain(lines, (line for line in later if '"' not in line)), layout, dialect, source):
            if row.cells is not None:
                rows.append(row.cells)
            elif row.problem and row.number <= len(lines):
                sample.bad_rows.append(f"{source}, line {row.number}: {row.problem}")
    except FeatureError:
        if is_whole or not rows:  # otherwise the sample may have ended inside a quoted cell
            raise
    return dict(zip(layout.columns, zip(*rows, strict=True), strict=False))


def _start(file: Path, size: int) -> tuple[bytes, bool]:
    """About so many bytes of whole lines, and whether that is all of the file."""
    with file.open("rb") as stream:
        start = b""
        for chunk in text_chunks(stream, str(file)):
            start += chunk
            if (end := start.find(b"\n", size) + 1) and end < len(start):
                return start[:end], False
    return start, True


def _later_lines(file: Path, size: int) -> list[str]:
    """From the rest of a large file, as a log in order of time or of user starts unlike it goes on."""
    lines: list[str] = []
    with file.open("rb") as stream:
        for place in range(2, _PLACES + 1):
            stream.seek(file.stat().st_size * place // _PLACES - size)
            lines += list(text_lines([stream.read(size)]))[1:-1]
    return lines


def _json_columns(sample: Sample, source: str, lines: list[str], later: list[str]) -> dict[str, Sequence[Any]]:
    rows, objects = [], set[str]()
    for number, line in enumerate(chain(lines, later), 1):
        if (found := json_object(line)) is not None:
            rows.append(dotted_names(found))
            objects.update(_object_names(found))
        elif line.strip() and number <= len(lines):
            sample.bad_rows.append(f"{source}, line {number}: the line {NOT_JSON}")
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for number, row in enumerate(rows):
        for name, cell in row.items():
            if cell is not None:
                columns[name][number] = _hashable(cell)
        if len(columns) > limits.COLUMNS:
            break
    sample.unusable |= dict.fromkeys(objects & columns.keys(), "in some rows it is an object")
    return dict(columns)


def _object_names(found: dict[str, Any], outer: str = "") -> Iterator[str]:
    for key, value in found.items():
        if isinstance(value, dict):
            yield outer + key
            yield from _object_names(value, f"{outer}{key}.")
