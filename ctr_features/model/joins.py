"""Steps that read a joined table. It is saved with the model, under the hash of its key."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctr_features.model.schema import SAVED_TYPES, ColumnType
from ctr_features.model.steps import Step


def joined_table_name(slot: int) -> str:
    return f"joined_{slot}"


@dataclass(frozen=True)
class Join(Step):
    """Finds a row of the table, or none. Its inputs are the key and, with `is_as_of`, then the row's time."""

    slot: int
    source: str  # the table's name in the recipe
    types: list[ColumnType]
    is_as_of: bool  # it finds the key's last row whose `valid_from` is not after that time

    @property
    def keys(self) -> list[str]:
        return self.inputs[:-1] if self.is_as_of else self.inputs

    @property
    def schema(self) -> dict[str, str]:
        return joined_schema(self.types)


def joined_schema(types: list[ColumnType]) -> dict[str, str]:
    """`valid_from` is 0 in a table that has none."""
    return {"key": "BIGINT", "valid_from": "BIGINT"} | {f"c{k}": SAVED_TYPES[kind] for k, kind in enumerate(types)}


def joined_table_names(steps: Iterable[Step]) -> list[str]:
    return [joined_table_name(step.slot) for step in steps if isinstance(step, Join)]


@dataclass(frozen=True)
class Joined(Step):
    """A column of the row that a `Join` found. It is missing where that found none."""

    position: int
    column: str
    type: ColumnType

    @property
    def is_list(self) -> bool:  # type: ignore[override]
        return self.type == "list"
