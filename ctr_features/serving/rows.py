"""Finds a column in a row, by the rules that find it in a file."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from ctr_features.errors import FeatureError, suggestion
from ctr_features.logs.names import dotted_names, find_path, is_inside


def find_cell(row: Mapping[str, Any], name: str, required: bool = True) -> Any:
    if path := find_path(row, name, "The row"):
        return reduce(getitem, path, row)
    if required:
        names = dotted_names(row)
        if not any(value is None and is_inside(name, outer) for outer, value in names.items()):
            raise no_column(name, names)
    return None


def no_column(name: str, names: Any) -> FeatureError:
    hint = suggestion(name, map(str, names))
    hint = f"{hint} " if hint.startswith("Did") else ""
    return FeatureError(f"column {name!r} is not there. {hint}Give None for a missing value.")
