"""A recipe, checked as a whole."""

import dataclasses
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from ctr_features import limits
from ctr_features.errors import FeatureError, suggestion
from ctr_features.features import KINDS, xgboost_settings
from ctr_features.features.base import NUMERIC, Feature, bounded
from ctr_features.features.trees import Trees
from ctr_features.formats import FORMATS, FormatName
from ctr_features.model.fields import Indexing
from ctr_features.model.schema import Column, CrossFitting, Input, Split, fold_name
from ctr_features.model.times import NAMED_FORMATS, NUMERIC_FORMATS, parse_time, time_pattern
from ctr_features.model.zones import check_time_zone
from ctr_features.recipe.settings import check_keys, expand, read_table

_TOP_LEVEL = ["seed", "input", "columns", "features", "trees", "split", "cross_fitting", "output"]


@dataclass(frozen=True)
class Output:
    format: FormatName = "libffm"
    compression: Literal["none", "gzip", "bzip2"] = "none"
    indexing: Indexing = "dense"
    bins: int = bounded(1_000_000, 2, limits.WIDTH)


@dataclass(frozen=True)
class Use:
    """A feature on one column, or on all that it combines."""

    feature: Feature
    reference: str
    name: str  # of its field
    inputs: list[str]

    @property
    def group(self) -> str:
        return self.feature.group

    @property
    def has_values(self) -> bool:
        return self.feature.has_values


@dataclass(frozen=True)
class Recipe:
    seed: int
    input: Input
    columns: list[Column]
    uses: list[Use]
    split: Split
    cross_fitting: CrossFitting
    output: Output
    document: dict[str, Any]

    @property
    def trees(self) -> Trees | None:
        return next((use.feature for use in self.uses if isinstance(use.feature, Trees)), None)

    def check_has_no_split(self) -> None:
        if self.split.holds_out or self.split.negative_rate < 1:
            raise FeatureError("A recipe's [split] is for the command line. Remove it, and split the frame yourself.")

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Recipe":
        check_keys(document, _TOP_LEVEL, "")
        if type(seed := document.get("seed", 0)) is not int or not 0 <= seed < 2**31:
            raise FeatureError(f"seed must be a whole number from 0 to {2**31 - 1:,}.")
        settings = read_input(document.get("input", {}))
        check_time_zone(settings.time_zone)
        split = _read_split(document.get("split", {}))
        cross_fitting = read_table(CrossFitting, document.get("cross_fitting", {}), "cross_fitting")
        columns = _read_columns(document.get("columns", {}), settings, cross_fitting)
        for key, value in ("split.valid_from", split.valid_from), ("cross_fitting.period", cross_fitting.period):
            if value and not settings.time:
                raise FeatureError(f"{key} needs the rows' times. Name their column in input.time.")
        uses = _Uses(columns, settings.label).read(document)
        used = {settings.time, *settings.ids, *cross_fitting.ids, *(name for use in uses for name in use.inputs)}
        columns = [column for column in columns if column.name in used]
        uses = _without_dead_ends(uses)
        output = read_table(Output, document.get("output", {}), "output")
        FORMATS[output.format].check([use for use in uses if use.feature.field], settings.ids)
        document = document | {"split": {k: v for k, v in dataclasses.asdict(split).items() if v is not None}}
        return cls(seed, settings, columns, uses, split, cross_fitting, output, document)


def read_input(table: Any) -> Input:
    settings = read_table(Input, table, "input")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(settings.separator or "", settings.separator)
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise FeatureError('input.separator must be a text with no quote or line break, such as ",", "::" or "tab".')
    if settings.thousands == settings.decimal:
        raise FeatureError(f"input.thousands and input.decimal are both {settings.decimal!r}. Change one.")
    return dataclasses.replace(settings, names=expand(settings.names), separator=separator)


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


def _without_dead_ends(uses: list[Use]) -> list[Use]:
    """Leave out each feature that neither is a field nor leads to one."""
    needed = {use.reference for use in uses if use.feature.field}
    for use in reversed(uses):
        if use.reference in needed:
            needed.update(use.inputs)
    return [use for use in uses if use.reference in needed]


def _read_columns(table: Any, settings: Input, cross_fitting: CrossFitting) -> list[Column]:
    check_keys(table, None, "columns")
    columns: dict[str, Column] = {}
    for key, entry in table.items():
        if isinstance(entry, dict) and entry and not entry.keys() & Column.__dataclass_fields__.keys():
            dotted = f"{key}.{next(iter(entry))}"
            raise FeatureError(f'columns.{dotted} is not a setting. If it is a name with a dot, quote it: "{dotted}".')
        for name in expand([key]):
            spelled_out = {"type": entry} if isinstance(entry, str) else entry
            column = read_table(Column, spelled_out, f"columns.{key}", name=name, numbers_as_written=False)
            if fold_name(name) == fold_name(settings.label):
                raise FeatureError(f"columns.{key} is the label, which no feature may see. Remove it from [columns].")
            if columns.setdefault(fold_name(name), column) is not column:
                raise FeatureError(f"columns.{name} is declared twice (letter case does not count). Keep one.")
            _check_column(column, f"columns.{key}")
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


class _Uses:
    """Reads features in order, so that each can refer to columns and to those above it."""

    def __init__(self, columns: list[Column], label: str) -> None:
        self.label = label
        self.types: dict[str, str] = {column.name: column.type for column in columns}
        self.references = {name: name for name in self.types}  # by every accepted spelling
        self.uses: list[Use] = []

    def read(self, document: dict[str, Any]) -> list[Use]:
        check_keys(features := document.get("features", {}), None, "features")
        for name, table in features.items():
            place = f"features.{name}"
            check_keys(table, None, place)
            if not isinstance(kind := table.get("kind"), str) or kind not in KINDS:
                found = "is missing" if kind is None else f"cannot be {kind!r}"
                raise FeatureError(f"{place}.kind {found}. {suggestion(str(kind), KINDS)}")
            settings = {key: value for key, value in table.items() if key != "kind"}
            self._add(read_table(KINDS[kind], settings, place), name, place)
        if "trees" in document:
            self._add_trees(read_table(Trees, document["trees"], "trees"))
        if not 0 < sum(use.feature.field for use in self.uses) <= limits.FIELDS:
            raise FeatureError(f"A recipe must make from 1 to {limits.FIELDS:,} fields, by [features.NAME] tables.")
        return self.uses

    def _add(self, feature: Feature, name: str, place: str) -> None:
        inputs = self._checked_inputs(feature, place)
        if len(inputs) < 1 + feature.combines:
            raise FeatureError(f"{place}.columns must name {'two' if feature.combines else 'one'} or more.")
        if feature.combines:
            self._register(Use(feature, f"{name}.*", name, inputs), name)
            return
        for spelled, reference in zip(expand(feature.columns), inputs, strict=True):
            # The field takes the first of these names that is free.
            choices = [spelled] if feature.takes_column_name else []
            choices += [name, f"{name}.{spelled}"] if len(inputs) == 1 else [f"{name}.{spelled}"]
            taken = {use.name for use in self.uses if use.feature.field}
            field_name = next((choice for choice in choices if choice not in taken), choices[-1])
            self._register(Use(feature, choices[-1], field_name, [reference]), name if len(inputs) == 1 else None)

    def _add_trees(self, trees: Trees) -> None:
        everything = [use.reference for use in self.uses if use.feature.field]
        inputs = self._checked_inputs(trees, "trees") or everything
        flags = trees.flags and {self._resolve(name, "trees.flags"): values for name, values in trees.flags.items()}
        for name in flags or ():
            if self.types[name] not in ("text", "integer", "big_integer", "list"):
                raise FeatureError(f"trees.flags: {name!r} must be a text, integer or list column.")
        if trees.count:
            if problem := xgboost_settings.problem(trees.xgboost, self._number_inputs(inputs)):
                raise FeatureError(f"trees.xgboost.{problem}.")
            trees = dataclasses.replace(trees, columns=inputs, flags=flags)
            self._register(Use(trees, "[trees]", "[trees]", [*inputs, *(flags or ())]), None)

    def _number_inputs(self, references: list[str]) -> int:
        """How many inputs the trees have before their flags, whose number only the log can tell."""
        uses, numbers = {use.reference: use for use in self.uses}, set()
        for name in references:
            use = uses.get(name)
            if use and use.feature.accepts == NUMERIC:  # the trees see its input, and not its bins
                numbers.add(use.inputs[0])
            elif use.feature.is_number_to_trees if use else self.types[name] in NUMERIC:
                numbers.add(name)
        return len(numbers)

    def _register(self, use: Use, short_name: str | None) -> None:
        if use.reference in self.types or (
            use.feature.field and any(use.name == u.name for u in self.uses if u.feature.field)
        ):
            raise FeatureError(f"Two features or columns are both named {use.name!r}. Rename the feature's table.")
        self.uses.append(use)
        self.types[use.reference] = use.feature.gives
        self.references.setdefault(short_name or use.reference, use.reference)
        self.references[use.reference] = use.reference

    def _checked_inputs(self, feature: Feature, place: str) -> list[str]:
        if problem := feature.problem():
            raise FeatureError(f"{place}.{problem}.")
        inputs = [self._resolve(name, f"{place}.columns") for name in expand(feature.columns)]
        for name in inputs:
            if self.types[name] not in feature.accepts:
                raise FeatureError(
                    f"{place}.columns: {name!r} is of type {self.types[name]}, but this kind takes "
                    f"{' or '.join(sorted(feature.accepts))}. Change its type in [columns], or bucket it first."
                )
        return inputs

    def _resolve(self, name: str, place: str) -> str:
        if fold_name(name) == fold_name(self.label):
            raise FeatureError(f"{place}: {name!r} is the label, which no feature may see. Remove it.")
        if name not in self.references:
            raise FeatureError(
                f"{place}: {name!r} is neither in [columns] nor an earlier feature. {suggestion(name, self.references)}"
            )
        return self.references[name]
