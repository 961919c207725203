"""Works out, from a text file's first lines, where each column is. Spark and `encode` both go by this."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any

from ctr_features import limits
from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.schema import Input, fold_name
from ctr_features.model.values import LABELS

HEAD_LINES = 60
SEPARATORS = "\t,;|\x01"
NOT_UTF8 = "is not UTF-8 text. Save the file as UTF-8"
TOO_LONG = f"is longer than the limit of {limits.LINE_BYTES:,} bytes. Check that the file has line breaks"
NOT_JSON = "is not a JSON object. Write one object to a line"
CELLS_ADVICE = "Quote any cell that holds the separator, and keep each row on one line"
_MAGIC = {"gzip": rb"\x1f\x8b", "bzip2": rb"BZh[1-9]", "parquet": rb"PAR1[\x00-\x1f]", "orc": rb"ORC[\x00-\x1f]"}
_LABEL_SPELLINGS = {spelling for spellings in LABELS.values() for spelling in spellings}
_LABEL_NAMES = {"label", "labels", "click", "clicked", "is_click", "target", "y"}
_ENOUGH_ROWS = 5  # to tell a column of labels or of ids by its values

Path = tuple[Any, ...]  # a cell's position, or the keys that lead to a nested value


@dataclass(frozen=True)
class Layout:
    separator: str | None  # None for JSON lines
    width: int
    paths: tuple[tuple[str, Path], ...]  # the label is left out if the file has none
    headings: frozenset[str] = field(default=frozenset(), compare=False)  # the header, and lines above it


def blank_pattern(separator: str | None) -> str:
    """Spreadsheets save an empty row as its separators."""
    return f'[ \\t"\\u{ord(separator or " "):04x}]*'


def cell_pattern(separator: str) -> str:
    """A quoted cell (group 1) or a bare one (group 2), and the separator after it."""
    mark = f"\\u{ord(separator):04x}"
    padding = "" if separator == " " else " *+"
    return f'{padding}"((?:[^"]++|"")*+)"{padding}{mark}|([^{mark}]*+){mark}'


def split_cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    return [bare or quoted.replace('""', '"') for quoted, bare in _cell_finder(separator)(line + separator)]


@cache
def _cell_finder(separator: str) -> Any:
    return re.compile(cell_pattern(separator)).findall


def file_kind(start: bytes) -> str:
    """By its first bytes, whatever its name."""
    return next((kind for kind, pattern in _MAGIC.items() if re.match(pattern, start)), "text")


def head_lines(head: bytes, is_whole: bool, source: str, most: int = HEAD_LINES) -> list[str]:
    """The first lines that are not empty. A line that is not UTF-8 is a bad row, and is reported as one later."""
    if head[:2] in (b"\xff\xfe", b"\xfe\xff") or head[:4096].count(0) > 8:
        raise FeatureError(f"{source} is UTF-16, a spreadsheet or other binary data. Save it as CSV in UTF-8.")
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()
    if not is_whole and len(lines) == 1:
        raise FeatureError(f"{source}, line 1 {TOO_LONG}.")
    lines = lines if is_whole else lines[:-1]
    return [line.decode(errors="replace") for line in lines if line.strip(b' \t,;"')][:most]


def is_json(lines: Sequence[str]) -> bool:
    return bool(re.match(r'\s*\{\s*["}]', lines[0]))


def json_objects(lines: Iterable[str]) -> list[dict[str, Any]]:
    return [found for line in lines if (found := json_object(line)) is not None]


def json_object(line: str) -> dict[str, Any] | None:
    try:
        found = json.loads(line, parse_float=str)  # as Spark reads it
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def find_layout(lines: Sequence[str], source: str, settings: Input, wanted: Sequence[str]) -> Layout:
    if is_json(lines):
        return _json_layout(json_objects(lines), source, settings, wanted)
    if lines[0].strip() == "[" or lines[0].lstrip().startswith("[{"):
        raise FeatureError(f"{source} is one JSON array. Write one object to a line, as `jq -c '.[]'` does.")
    separators = settings.separator or SEPARATORS
    if settings.header == "auto":
        known = {fold_name(name) for name in (settings.label, *wanted)}
        found, _, top, separator = max(
            (len(known.intersection(map(fold_name, cells))), len(cells), -number, separator)
            for separator in separators
            for number, line in enumerate(lines[:20])
            if (cells := split_cells(line, separator))
        )
        if found and (2 * found >= len(known) or not settings.names):
            return _headed_layout(lines, -top, separator, source, settings, wanted)
    if not settings.names:
        raise FeatureError(
            f"{source} has no header that names the recipe's columns, such as {(*wanted, settings.label)[0]!r}. "
            "Add one, set input.separator if it is unusual, or list the file's columns in input.names."
        )
    separator = max(separators, key=lambda separator: usual_width(lines, separator))
    return _unheaded_layout(lines, separator, source, settings, wanted)


def usual_width(lines: Sequence[str], separator: str) -> int:
    widths = Counter(len(split_cells(line, separator)) for line in lines)
    return max(widths, key=lambda width: (widths[width], width))


def find_paths(shape: Mapping[str, Any], source: str, settings: Input, wanted: Iterable[str]) -> dict[str, Path]:
    """Where each column is among nested names, with the label if it is there."""
    paths = {name: path for name in (settings.label, *wanted) if (path := find_path(shape, name, source))}
    for name in wanted:
        if name not in paths:
            raise FeatureError(f"{source} has no column {name!r}. {suggestion(name, dotted_names(shape))}")
    if settings.label not in paths:
        for name in set(shape) - {path[0] for path in paths.values()}:
            if fold_name(name) in _LABEL_NAMES:
                raise FeatureError(
                    f"{source} has no column {settings.label!r}, but has {name!r}. "
                    f"If that is the label, add --set input.label={name}; if not, rename it."
                )
    return paths


def find_path(shape: Mapping[Any, Any], name: str, source: str) -> Path:
    """A dot in a name is a plain dot if such a column exists, and otherwise leads into a nested one."""
    if name in shape:
        return (name,)
    same = [key for key in shape if fold_name(str(key)) == fold_name(name)]
    if len(same) > 1:
        raise FeatureError(f"{source} has {len(same)} columns named {name!r}. Rename all but one.")
    if same:
        return (same[0],)
    for key, inner in shape.items():
        if isinstance(inner, Mapping) and is_inside(name, key):
            rest = find_path(inner, fold_name(name)[len(fold_name(str(key))) + 1 :], source)
            if rest:
                return key, *rest
    return ()


def is_inside(name: str, outer: Any) -> bool:
    return fold_name(name).startswith(f"{fold_name(str(outer))}.")


def dotted_names(shape: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, inner in shape.items():
        nested = isinstance(inner, Mapping)
        flat |= {f"{key}.{name}": value for name, value in dotted_names(inner).items()} if nested else {key: inner}
    return flat


def _json_layout(objects: list[dict[str, Any]], source: str, settings: Input, wanted: Sequence[str]) -> Layout:
    shape: dict[str, Any] = {}
    for found in objects:
        _merge_keys(shape, found)
    # Writers leave out null keys, so a key may be absent from the first lines. A near miss is taken for a mistake.
    absent = [name for name in (settings.label, *wanted) if not find_path(shape, name, source)]
    spare = [name for name in dotted_names(shape) if fold_name(name) not in map(fold_name, (settings.label, *wanted))]
    sparse = [name for name in absent if not get_close_matches(name, spare, cutoff=0.8)]
    if 2 * len(absent) > len(wanted) + 1:
        sparse = []
    paths = find_paths(shape, source, settings, [name for name in wanted if name not in sparse])
    return Layout(None, 0, tuple(({name: tuple(name.split(".")) for name in sparse} | paths).items()))


def _merge_keys(shape: dict[str, Any], found: dict[str, Any]) -> None:
    for key, value in found.items():
        if isinstance(value, dict):
            shape[key] = shape.get(key) or {}
            _merge_keys(shape[key], value)
        else:
            shape.setdefault(key, None)


def _headed_layout(
    lines: Sequence[str], top: int, separator: str, source: str, settings: Input, wanted: Sequence[str]
) -> Layout:
    names = split_cells(lines[top], separator)
    if len(names) > limits.COLUMNS:
        raise FeatureError(f"{source} has {len(names):,} columns, past the limit of {limits.COLUMNS:,}. Drop some.")
    if "\ufffd" in "".join(lines[: top + 1]):
        raise FeatureError(f"{source}: the header, or a line above it, {NOT_UTF8}.")
    repeats = Counter(map(fold_name, names))
    for name in (settings.label, *wanted):
        if repeats[fold_name(name)] > 1:
            raise FeatureError(f"{source} has {repeats[fold_name(name)]} columns named {name!r}. Rename all but one.")
    paths = find_paths(dict.fromkeys(names), source, settings, wanted)
    rows = [split_cells(line, separator) for line in lines[top + 1 :]]
    width = len(names)
    if len(rows) >= _ENOUGH_ROWS and all(len(row) == width + 1 and not row[-1] for row in rows):
        width += 1  # every row ends in a separator
    positions = tuple((name, (names.index(path[0]),)) for name, path in paths.items())
    return Layout(separator, width, positions, frozenset(lines[: top + 1]))


def _unheaded_layout(
    lines: Sequence[str], separator: str, source: str, settings: Input, wanted: Sequence[str]
) -> Layout:
    rows = [split_cells(line, separator) for line in lines]
    width, top = usual_width(lines, separator), 0
    while top < len(rows) - 1 and width > 2 and not any(rows[top][2:]) and _is_prose(lines[top]):
        top += 1
    top += settings.header == "ignore"
    names = _cell_names([row for row in rows[top:] if len(row) == width], width, source, settings)
    paths = find_paths(dict.fromkeys(names), source, settings, wanted)
    positions = tuple((name, (names.index(path[0]),)) for name, path in paths.items())
    return Layout(separator, width, positions, frozenset(lines[:top]))


def _is_prose(line: str) -> bool:
    return bool(re.match(r'[#"\s]*[^\W\d_]{2}', line))


def _cell_names(rows: list[list[str]], width: int, source: str, settings: Input) -> list[str]:
    """Allows for a missing label, and for an id in front, where the values leave no doubt."""
    names = settings.names
    unlabelled = [name for name in names if fold_name(name) != fold_name(settings.label)]
    label = next((position for position, name in enumerate(names) if name not in unlabelled), None)
    is_sure = len(rows) >= _ENOUGH_ROWS

    def holds_labels(position: int | None) -> bool:
        return position is not None and all(row[position].strip().lower() in _LABEL_SPELLINGS for row in rows)

    has_id = is_sure and len({row[0] for row in rows}) == len(rows) and all(row[0].isdigit() for row in rows)
    if width == len(names):
        return ["", *unlabelled] if has_id and label == 0 else names
    if width == len(unlabelled) and not (is_sure and label != width and holds_labels(label)):
        return unlabelled
    if width == len(names) + 1 and label is not None:
        if has_id and holds_labels(label + 1) and not holds_labels(label):
            return ["", *names]
        if is_sure and holds_labels(label) and not any(row[-1] for row in rows):
            return names
    doubt = ", and one of them looks like the label" if width == len(unlabelled) else ""
    raise FeatureError(
        f"{source} has no header and {width} cells to a row{doubt}, but the recipe lists {len(names)}. "
        "Add a header, or name the file's columns in order with --set input.names=[...]. "
        "If the separator is unusual, set input.separator."
    )
