"""A recipe, checked as a whole."""

import dataclasses
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.features.base import bounded
from ctr_features.features.joins import JoinedTable, TableColumn
from ctr_features.features.trees import Trees
from ctr_features.formats import FORMATS, FormatName
from ctr_features.model.durations import ALL_TIME, duration_problem
from ctr_features.model.fields import Indexing
from ctr_features.model.schema import Column, CrossFitting, HistorySettings, Input, Split
from ctr_features.model.times import parse_time
from ctr_features.model.zones import check_time_zone
from ctr_features.recipe.columns import read_columns, read_input
from ctr_features.recipe.settings import check_keys, read_table
from ctr_features.recipe.uses import Use, UseReader, without_dead_ends

_TOP_LEVEL = [
    "seed",
    "updatable",
    "input",
    "columns",
    "tables",
    "features",
    "trees",
    "split",
    "cross_fitting",
    "history",
    "output",
]


@dataclass(frozen=True)
class Output:
    format: FormatName = "libffm"
    compression: Literal["none", "gzip", "bzip2"] = "none"
    indexing: Indexing = "dense"
    bins: int = bounded(1_000_000, 2, limits.WIDTH)


@dataclass(frozen=True)
class Recipe:
    seed: int
    input: Input
    columns: list[Column]
    uses: list[Use]
    split: Split
    cross_fitting: CrossFitting
    history: HistorySettings
    updatable: bool
    output: Output
    document: dict[str, Any]

    @property
    def trees(self) -> Trees | None:
        return next((use.feature for use in self.uses if isinstance(use.feature, Trees)), None)

    @property
    def tables(self) -> list[JoinedTable]:
        """Those that any feature uses."""
        tables = (use.feature.table for use in self.uses if isinstance(use.feature, TableColumn))
        return list({table.name: table for table in tables}.values())

    def check_has_no_split(self) -> None:
        if self.split.holds_out or self.split.negative_rate < 1:
            raise FeatureError("A recipe's [split] is for the command line. Remove it, and split the frame yourself.")

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Recipe":
        check_keys(document, _TOP_LEVEL, "")
        if type(seed := document.get("seed", 0)) is not int or not 0 <= seed < 2**31:
            raise FeatureError(f"seed must be a whole number from 0 to {2**31 - 1:,}.")
        if type(updatable := document.get("updatable", False)) is not bool:
            raise FeatureError("updatable must be true or false.")
        settings = read_input(document.get("input", {}))
        check_time_zone(settings.time_zone)
        split = _read_split(document.get("split", {}))
        cross_fitting = read_table(CrossFitting, document.get("cross_fitting", {}), "cross_fitting")
        columns = read_columns(document.get("columns", {}), settings, cross_fitting)
        for key, value in ("split.valid_from", split.valid_from), ("cross_fitting.period", cross_fitting.period):
            if value and not settings.time:
                raise FeatureError(f"{key} needs the rows' times. Name their column in input.time.")
        uses = UseReader(columns, settings).read(document)
        used = {settings.time, *settings.ids, *cross_fitting.ids, *(name for use in uses for name in use.inputs)}
        columns = [column for column in columns if column.name in used]
        uses = without_dead_ends(uses)
        output = read_table(Output, document.get("output", {}), "output")
        _check_uses(uses, split, output)
        history = _read_history(document.get("history", {}))
        FORMATS[output.format].check([use for use in uses if use.feature.field], settings.ids)
        document = document | {"split": {k: v for k, v in dataclasses.asdict(split).items() if v is not None}}
        return cls(seed, settings, columns, uses, split, cross_fitting, history, updatable, output, document)


def _read_split(table: Any) -> Split:
    if isinstance(table, dict) and isinstance(table.get("valid_from"), date):
        table = table | {"valid_from": table["valid_from"].isoformat()}
    split = read_table(Split, table, "split")
    if split.valid_from is not None:
        if split.valid_fraction:
            raise FeatureError("split.valid_from and split.valid_fraction are both set. Keep one.")
        try:
            parse_time(split.valid_from, "iso")
        except ValueError:
            raise FeatureError('split.valid_from must be an ISO time, such as "2014-10-30T00:00Z".') from None
    return split


def _read_history(table: Any) -> HistorySettings:
    history = read_table(HistorySettings, table, "history")
    keep = None if history.keep == ALL_TIME else history.keep
    for key, duration, least in ("every", history.every, 1), ("delay", history.delay, 0), ("keep", keep, 0):
        if problem := duration_problem(key, duration, least):
            raise FeatureError(f"history.{problem}.")
    return history


def _check_uses(uses: list[Use], split: Split, output: Output) -> None:
    for use in uses:
        if use.feature.follows_time and split.valid_fraction:
            raise FeatureError(
                f"split.valid_fraction is a random split, but {use.name!r} is a history: it would put training rows "
                "after the rows that judge them. Split by time instead, with split.valid_from or --valid."
            )
        if use.feature.field and use.feature.gives == "list" and output.indexing != "dense":
            raise FeatureError(f'The sequence {use.name!r} needs indices of its own. Set output.indexing = "dense".')
