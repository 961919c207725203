"""The `[input]` and `[columns]` of a recipe."""

import dataclasses
from typing import Any

from ctr_features import limits
from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.schema import Column, CrossFitting, Input, fold_name
from ctr_features.model.times import NAMED_FORMATS, NUMERIC_FORMATS, time_pattern
from ctr_features.recipe.settings import check_keys, expand, read_table


def read_input(table: Any, place: str = "input") -> Input:
    settings = read_table(Input, table, place)
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(settings.separator or "", settings.separator)
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise FeatureError(f'{place}.separator must be a text with no quote or line break, such as ",", "::" or "tab".')
    if settings.thousands == settings.decimal:
        raise FeatureError(f"{place}.thousands and {place}.decimal are both {settings.decimal!r}. Change one.")
    return dataclasses.replace(settings, names=expand(settings.names), separator=separator)


def declared_columns(table: Any, place: str, label: str) -> dict[str, Column]:
    """By their folded names."""
    check_keys(table, None, place)
    columns: dict[str, Column] = {}
    for key, entry in table.items():
        if isinstance(entry, dict) and entry and not entry.keys() & Column.__dataclass_fields__.keys():
            dotted = f"{key}.{next(iter(entry))}"
            raise FeatureError(f'{place}.{dotted} is not a setting. If it is a name with a dot, quote it: "{dotted}".')
        for name in expand([key]):
            spelled_out = {"type": entry} if isinstance(entry, str) else entry
            column = read_table(Column, spelled_out, f"{place}.{key}", name=name, numbers_as_written=False)
            if fold_name(name) == fold_name(label):
                raise FeatureError(f"{place}.{key} is the label, which no feature may see. Remove it from [{place}].")
            if columns.setdefault(fold_name(name), column) is not column:
                raise FeatureError(f"{place}.{name} is declared twice (letter case does not count). Keep one.")
            _check_column(column, f"{place}.{key}")
    return columns


def read_columns(table: Any, settings: Input, cross_fitting: CrossFitting) -> list[Column]:
    columns = declared_columns(table, "columns", settings.label)
    for key, names in ("input.ids", settings.ids), ("cross_fitting.ids", cross_fitting.ids):
        for name in names:
            if fold_name(name) == fold_name(settings.label):
                raise FeatureError(f"{key}: {name!r} is the label, which cannot tell a row's identity. Remove it.")
            if (declared := columns.setdefault(fold_name(name), Column(name)).name) != name:
                raise FeatureError(f"{key}: {name!r} is not a column. Did you mean {declared!r}?")
    if not 0 < len(columns) <= limits.COLUMNS:
        raise FeatureError(f'[columns] must declare from 1 to {limits.COLUMNS:,} columns, such as site = "text".')
    times = [column.name for column in columns.values() if column.type == "time"]
    if settings.time is not None and settings.time not in times:
        remedy = suggestion(settings.time, times) if times else 'Declare it in [columns] as "time".'
        raise FeatureError(f"input.time: {settings.time!r} is not a time column. {remedy}")
    # A row with no time could be placed neither in a split nor in a period.
    return [dataclasses.replace(c, required=True) if c.name == settings.time else c for c in columns.values()]


def _check_column(column: Column, place: str) -> None:
    if not column.separator:
        raise FeatureError(f"{place}.separator cannot be empty.")
    if column.format not in NUMERIC_FORMATS:
        try:
            time_pattern(column.format)
        except ValueError as error:
            remedy = f"{error}." if "%" in column.format else suggestion(column.format, NAMED_FORMATS)
            raise FeatureError(f"{place}.format cannot be {column.format!r}: {remedy}") from None
