"""A TOML table, checked against the dataclass that it fills."""

import dataclasses
import math
import re
import tomllib
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ctr_features import limits
from ctr_features.errors import FeatureError, suggestion

Settings = TypeVar("Settings")
_TYPE_NAMES = {int: "a whole number", float: "a number", str: "a text in quotes", bool: "true or false"}


def read_table(kind: type[Settings], table: Any, place: str, **given: Any) -> Settings:
    """Fills a dataclass from a TOML table, whose dotted key is `place`. `given` are settings from elsewhere."""
    fields = {field.name: field for field in dataclasses.fields(kind) if field.name not in given}  # type: ignore[arg-type]
    check_keys(table, fields, place)
    hints = get_type_hints(kind)
    for name, field in fields.items():
        key = f"{place}.{name}"
        if name not in table:
            if field.default is field.default_factory is dataclasses.MISSING:
                raise FeatureError(f"{key} is missing. Set it to {_describe(hints[name])}.")
            continue
        value = table[name]
        if not _fits(value, hints[name]):
            choices = get_args(hints[name]) if get_origin(hints[name]) is Literal else ()
            remedy = suggestion(str(value), choices) if choices else f"It must be {_describe(hints[name])}."
            raise FeatureError(f"{key} cannot be {value!r:.80}. {remedy}")
        low, high = field.metadata.get("range", (-math.inf, math.inf))
        if isinstance(value, int | float) and not low <= value <= high:
            span = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise FeatureError(f"{key} cannot be {value!r}. It must be {span}.")
    return kind(**table, **given)


def check_keys(table: Any, valid: Iterable[str] | None, place: str) -> None:
    if not isinstance(table, dict):
        raise FeatureError(f"{place} must be a table, headed [{place}].")
    for key in table:
        if valid is not None and key not in valid:
            raise FeatureError(f"{f'{place}.' if place else ''}{key} is not a setting. {suggestion(key, valid)}")


def expand(names: Iterable[str]) -> list[str]:
    """Spell out ranges such as "C1..C26"."""
    expanded = []
    for name in names:
        if match := re.fullmatch(r"(.*?)([0-9]{1,9})\.\.\1([0-9]{1,9})", name):
            first, last = int(match[2]), int(match[3])
            if not 0 <= last - first < limits.COLUMNS:
                raise FeatureError(f"The range {name!r} must rise, and hold {limits.COLUMNS:,} names at most.")
            expanded += [f"{match[1]}{number:0{len(match[2])}}" for number in range(first, last + 1)]
        else:
            expanded.append(name)
    return expanded


def with_overrides(document: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Apply `key=value` texts. A value that is not TOML is taken as text."""
    for override in overrides:
        key, equals, value = override.partition("=")
        quoted = "".join(f"\\U{ord(character):08X}" for character in value)
        change = _toml(f"{key} = {value}") or _toml(f'{key} = "{quoted}"')
        if not equals or not change:
            raise FeatureError(f"--set {override!r} must look like trees.count=10.")
        document = _merged(document, change)
    return document


def _toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return None


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, arguments[1]) for item in value.values())
    if hint is Any:
        return any(_fits(value, plain) for plain in _TYPE_NAMES)
    return type(value) in (int, float) and abs(value) < 1e308 if hint is float else type(value) is hint


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not NoneType)
    if origin is Literal:
        return " or ".join(f'"{choice}"' for choice in arguments)
    if origin in (list, dict):
        return f"a {'list' if origin is list else 'table'}, each item {_describe(arguments[-1])}"
    return _TYPE_NAMES.get(hint, "a number or a text")
