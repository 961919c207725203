"""JSON lines. Each line is read by its own keys, so no value is lost to a spelling that the first lines lack."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import repeat
from typing import Any, NamedTuple

from ctr_features.logs.names import Path, dotted_names, find_path, find_paths
from ctr_features.model.schema import Input, fold_name

NOT_JSON = "is not a JSON object. Write one object to a line"
_DECODERS = {False: json.JSONDecoder(strict=False), True: json.JSONDecoder(strict=False, parse_float=str)}


class JsonLayout(NamedTuple):
    paths: tuple[tuple[str, tuple[Path, ...]], ...]  # for each column, where it may be. The first with a value counts.


def is_json(line: str) -> bool:
    return bool(re.match(r'\s*\{\s*["}]', line))


def json_objects(lines: Iterable[str]) -> list[dict[str, Any]]:
    return [found for line in lines if (found := json_object(line)) is not None]


def json_object(line: str, numbers_as_written: bool = False) -> dict[str, Any] | None:
    try:
        found = _DECODERS[numbers_as_written].decode(line)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def json_shape(lines: Iterable[str]) -> dict[str, Any]:
    """The nested keys of all the lines."""
    shape: dict[str, Any] = {}
    for found in json_objects(lines):
        _merge_keys(shape, found)
    return shape


def json_layout(lines: Sequence[str], source: str, settings: Input, wanted: Sequence[str]) -> JsonLayout:
    shape = json_shape(lines)
    names = settings.label, *wanted
    # Writers leave out null keys, so a key may be absent from the first lines. A near miss is taken for a mistake.
    absent = [name for name in names if not find_path(shape, name, source)]
    spare = [name for name in dotted_names(shape) if fold_name(name) not in map(fold_name, names)]
    sparse = [name for name in absent if not get_close_matches(name, spare, cutoff=0.8)]
    if 2 * len(absent) > len(wanted) + 1:
        sparse = []
    seen = find_paths(shape, source, settings, [name for name in wanted if name not in sparse])

    def places(name: str) -> tuple[Path, ...]:
        flat, nested = (name,), tuple(name.split("."))
        partly_nested = [seen[name]] if 1 < len(seen.get(name, ())) < len(nested) else []
        return tuple(dict.fromkeys([flat, *partly_nested, nested]))

    return JsonLayout(tuple((name, places(name)) for name in names))


def json_columns(objects: Sequence[dict[str, Any]], layout: JsonLayout) -> dict[str, Sequence[Any]]:
    spellings: dict[str, set[str]] = defaultdict(set)
    for key in set().union(*objects):
        spellings[fold_name(key)].add(key)
    columns: dict[str, Sequence[Any]] = {}
    for name, paths in layout.paths:
        if paths == ((name,),) and len(keys := spellings[fold_name(name)] or {name}) == 1:
            columns[name] = list(map(dict.get, objects, repeat(*keys)))  # the usual case, several times as fast
        else:
            columns[name] = [_cell(found, paths) for found in objects]
    return columns


def _cell(found: dict[str, Any], paths: Iterable[Path]) -> Any:
    for path in paths:
        value: Any = found
        for key in path:
            value = _member(value, key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _member(found: dict[str, Any], key: str) -> Any:
    """By the key as it is spelled, or else by the last in any letter case."""
    if key in found:
        return found[key]
    folded = fold_name(key)
    return next((found[other] for other in reversed(found) if fold_name(other) == folded), None)


def _merge_keys(shape: dict[str, Any], found: dict[str, Any]) -> None:
    spellings = {fold_name(key): key for key in shape}
    for spelled, value in found.items():
        key = spellings.setdefault(fold_name(spelled), spelled)
        if isinstance(value, dict):
            shape[key] = shape.get(key) or {}
            _merge_keys(shape[key], value)
        else:
            shape.setdefault(key, None)
