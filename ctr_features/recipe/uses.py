"""A recipe's features, each with the columns and earlier features that it uses."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ctr_features import limits
from ctr_features.errors import FeatureError, suggestion
from ctr_features.features import KINDS, xgboost_settings
from ctr_features.features.base import NUMERIC, Feature
from ctr_features.features.joins import TableColumn
from ctr_features.features.sequence import Sequence
from ctr_features.features.trees import Trees
from ctr_features.model.schema import Column, Input, fold_name
from ctr_features.recipe.settings import check_keys, expand, read_table
from ctr_features.recipe.tables import join_columns, read_joined_table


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


def without_dead_ends(uses: list[Use]) -> list[Use]:
    """Leave out each feature that neither is a field nor leads to one."""
    needed = {use.reference for use in uses if use.feature.field}
    for use in reversed(uses):
        if use.reference in needed:
            needed.update(use.inputs)
    return [use for use in uses if use.reference in needed]


class UseReader:
    """Reads features in order, so that each can refer to columns and to those above it."""

    def __init__(self, columns: list[Column], settings: Input) -> None:
        self.settings, self.label = settings, settings.label
        self.types: dict[str, str] = {column.name: column.type for column in columns}
        self.references = {name: name for name in self.types}  # by every accepted spelling
        self.uses: list[Use] = []

    def read(self, document: dict[str, Any]) -> list[Use]:
        check_keys(tables := document.get("tables", {}), None, "tables")
        for slot, (name, table) in enumerate(tables.items()):
            self._add_table(name, slot, table)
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
        sequences = [use.feature for use in self.uses if isinstance(use.feature, Sequence) and use.feature.field]
        if (places := sum(sequence.length for sequence in sequences)) > limits.SEQUENCE_PLACES:
            raise FeatureError(
                f"The sequences' lengths add up to {places:,}, and the limit is {limits.SEQUENCE_PLACES}. Shorten them."
            )
        return self.uses

    def _add_table(self, name: str, slot: int, settings: Any) -> None:
        on = [
            self._resolve(each, f"tables.{name}.{'on' if 'on' in settings else 'key'}")
            for each in join_columns(name, settings)
        ]
        table = read_joined_table(name, slot, settings, self.settings, [self.types[each] for each in on])
        inputs = [*on, self.settings.time or ""] if table.valid_from else on
        for position, column in enumerate(table.values):
            feature, reference = (
                TableColumn(columns=[], field=False, table=table, position=position),
                f"{name}.{column.name}",
            )
            self._register(Use(feature, reference, reference, inputs), column.name)

    def _add(self, feature: Feature, name: str, place: str) -> None:
        inputs, fewest = self._checked_inputs(feature, place), feature.fewest_columns
        if len(inputs) < (fewest or 1):
            raise FeatureError(f"{place}.columns must name {'two' if fewest == 2 else 'one'} or more.")
        if feature.follows_time and not self.settings.time:
            raise FeatureError(f"{place} needs the rows' times. Name their column in input.time.")
        others = [
            self._resolve(each, f"{place}.{key}") for key, names in feature.other_inputs().items() for each in names
        ]
        makers = {use.reference: use.feature for use in self.uses}
        for own in [inputs] if fewest else [[each] for each in inputs]:
            if problem := feature.input_problem(
                [self.types[n] for n in own + others], [*map(makers.get, own + others)]
            ):
                raise FeatureError(f"{place}.{problem}.")
        if parts := feature.parts():
            for part_name, part in parts.items():
                reference = f"{name}.{part_name}"
                self._register(Use(part, reference, reference, inputs), name if len(parts) == 1 else None)
            return
        if fewest:
            self._register(Use(feature, f"{name}.*", name, inputs), name)
            return
        for spelled, reference in zip(expand(feature.columns), inputs, strict=True):
            # The field takes the first of these names that is free.
            choices = [spelled] if feature.takes_column_name else []
            choices += [name, f"{name}.{spelled}"] if len(inputs) == 1 else [f"{name}.{spelled}"]
            taken = {use.name for use in self.uses if use.feature.field}
            field_name = next((choice for choice in choices if choice not in taken), choices[-1])
            self._register(
                Use(feature, choices[-1], field_name, [reference, *others]), name if len(inputs) == 1 else None
            )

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
            if (
                use and not isinstance(use.feature, TableColumn) and use.feature.accepts == NUMERIC
            ):  # the trees see its input, and not its bins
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
                remedy = "Change its type in [columns], or bucket it first"
                if any(use.reference == name and hasattr(use.feature, "output") for use in self.uses):
                    remedy = "Change that feature's output"
                raise FeatureError(
                    f"{place}.columns: {name!r} is of type {self.types[name]}, but this kind takes "
                    f"{' or '.join(sorted(feature.accepts))}. {remedy}."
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
