"""A table whose columns are joined to the log's rows."""

from dataclasses import dataclass, replace
from typing import Any

from ctr_features.features.base import NUMERIC, Feature, Fit, FitContext, FittedFeature
from ctr_features.model.joins import Join, Joined
from ctr_features.model.schema import Column, Input, Spec


@dataclass(frozen=True)
class JoinedTable:
    name: str
    slot: int
    paths: list[str]
    input: Input
    keys: list[Column]
    valid_from: Column | None
    values: list[Column]

    @property
    def columns(self) -> list[Column]:
        """All that are read."""
        return list(dict.fromkeys([*self.keys, *filter(None, [self.valid_from]), *self.values]))

    def read_by(self, spec: Any) -> Spec:
        """A recipe or a model, changed to read the table in place of its log."""
        return replace(spec, input=self.input, columns=self.columns)


@dataclass(frozen=True, kw_only=True)
class TableColumn(Feature):
    """To other features it is a column. Its inputs are those of the table's `Join`."""

    table: JoinedTable
    position: int

    @property
    def gives(self) -> str:
        return self.table.values[self.position].type

    @property
    def is_number_to_trees(self) -> bool:  # type: ignore[override]
        return self.gives in NUMERIC

    def fit(self, context: FitContext) -> Fit:
        yield []
        table, column = self.table, self.table.values[self.position]
        types = [each.type for each in table.values]
        join = context.share(Join, context.inputs, table.slot, table.name, types, table.valid_from is not None)
        value = context.add(Joined, [join], self.position, column.name, column.type)
        return [FittedFeature(value, "key", ("number" if self.is_number_to_trees else "category", value))]
