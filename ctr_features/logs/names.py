"""Finds a recipe's columns among a file's or a row's names, which may be nested."""

from collections.abc import Iterable, Mapping
from typing import Any

from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.schema import NO_LABEL, Input, fold_name

_LABEL_NAMES = {"label", "labels", "click", "clicked", "is_click", "target", "y"}

Path = tuple[Any, ...]  # the keys that lead to a nested value


def find_paths(shape: Mapping[str, Any], source: str, settings: Input, wanted: Iterable[str]) -> dict[str, Path]:
    """Where each column is among nested names, with the label if it is there."""
    paths = {name: path for name in (settings.label, *wanted) if (path := find_path(shape, name, source))}
    for name in wanted:
        if name not in paths:
            raise FeatureError(f"{source} has no column {name!r}. {suggestion(name, dotted_names(shape))}")
    if settings.label not in (*paths, NO_LABEL):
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
