"""The `[tables.NAME]` of a recipe."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctr_features.errors import FeatureError, WrongCommand, suggestion
from ctr_features.features.base import KEYS
from ctr_features.features.joins import JoinedTable
from ctr_features.model.joins import Joined
from ctr_features.model.model import Model
from ctr_features.model.schema import NO_LABEL, Column, Input, fold_name
from ctr_features.recipe.columns import declared_columns, read_input
from ctr_features.recipe.settings import check_keys, read_table

_OWN_INPUT = ["null_values", "names", "header", "separator", "quotes", "decimal", "thousands"]
_AS_THE_LOG = ["null_values", "decimal", "thousands"]


@dataclass(frozen=True)
class _Table:
    path: str | list[str]
    key: str | list[str]
    on: str | list[str] | None = None  # the log's columns, if they are named otherwise than the key
    valid_from: str | None = None


def join_columns(name: str, table: Any) -> list[str]:
    """The columns that a table is joined on, as the recipe spells them."""
    settings = _settings(name, table)
    return _listed(settings.on or settings.key)


def read_joined_table(name: str, slot: int, table: Any, log: Input, on_types: Sequence[str]) -> JoinedTable:
    place, settings = f"tables.{name}", _settings(name, table)
    if len(keys := _listed(settings.key)) != len(on_types) or not keys:
        raise FeatureError(f"{place}.key must name one or more columns, and {place}.on as many.")
    if wrong := set(on_types) - (KEYS - {"bins"}):
        raise FeatureError(f"{place} is joined on a column of type {min(wrong)}. A key must be a text or an integer.")
    if settings.valid_from and not log.time:
        raise FeatureError(f"{place}.valid_from needs the rows' times. Name their column in input.time.")
    if not (declared := declared_columns(table.get("columns", {}), f"{place}.columns", log.label)):
        raise FeatureError(f'{place}.columns must declare the table\'s columns, such as category = "text".')
    # A key is read as the log's is, so that 7 and 7.0 match where that is an integer.
    key_columns = [Column(key, kind, required=True) for key, kind in zip(keys, on_types, strict=True)]  # type: ignore[arg-type]
    values = {folded: column for folded, column in declared.items() if folded not in map(fold_name, keys)}
    valid_from = None
    if settings.valid_from:
        valid_from = values.get(folded := fold_name(settings.valid_from), Column(settings.valid_from, "time"))
        if valid_from.type != "time":
            raise FeatureError(f'{place}.valid_from: {valid_from.name!r} must be a time. Declare it as "time".')
        valid_from = dataclasses.replace(valid_from, required=True)
        values |= {folded: valid_from} if folded in values else {}
    check_keys(own := table.get("input", {}), _OWN_INPUT, f"{place}.input")
    reading = read_input({key: getattr(log, key) for key in _AS_THE_LOG} | own | {"label": NO_LABEL}, f"{place}.input")
    return JoinedTable(name, slot, _listed(settings.path), reading, key_columns, valid_from, list(values.values()))


def replacing_tables(model: Model, paths: Mapping[str, list[str]]) -> list[JoinedTable]:
    """Some of a model's joined tables, to be read from other paths."""
    joins, tables = {join.source: join for join in model.joins}, []
    types = {column.name: column.type for column in model.columns}
    types |= {step.name: step.type for step in model.steps if isinstance(step, Joined)}
    for name, new in paths.items():
        if name not in joins:
            remedy = suggestion(name, joins) if joins else "It has none, so leave out --table."
            raise WrongCommand(f"--table: the model joins no table {name!r}. {remedy}")
        settings, on_types = model.recipe["tables"][name] | {"path": new}, [types[key] for key in joins[name].keys]
        tables.append(read_joined_table(name, joins[name].slot, settings, model.input, on_types))
    return tables


def _settings(name: str, table: Mapping[str, Any]) -> _Table:
    place = f"tables.{name}"
    if not re.fullmatch(r"[\w-]+", name):
        raise FeatureError(f"{place} must be named with letters, digits, _ and - alone.")
    check_keys(table, [*_Table.__dataclass_fields__, "columns", "input"], place)
    settings = read_table(_Table, {key: table[key] for key in table.keys() - {"columns", "input"}}, place)
    if not settings.path:
        raise FeatureError(f"{place}.path must name a file, a folder or a table.")
    return settings


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names
