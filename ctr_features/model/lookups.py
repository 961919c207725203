"""Steps that read the model's Parquet tables. A step owns the rows whose `slot` is its own.

The table `values` has the columns slot, value, count, clicks and code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ctr_features.model.steps import Coded, Function, Step, as_text


@dataclass(frozen=True)
class Lookup(Step):
    slot: int
    table: ClassVar[str] = "values"

    def reading(self, entries: Mapping[str, Any]) -> Function:
        """The step as a function, given the table's entry for each value."""
        raise NotImplementedError


@dataclass(frozen=True)
class Dictionary(Lookup, Coded):
    """Codes: 0 rare or unseen; 1 missing, if reserved; one for each count in `folded`; values by falling count."""

    reserves_missing: bool
    folded: list[int]
    kept: int
    type = "code"

    def reading(self, entries: Mapping[str, Any]) -> Function:
        get = entries.get
        return lambda value: get(value if type(value) is str else as_text(value), 0)

    @property
    def first_value(self) -> int:
        return 1 + self.reserves_missing + len(self.folded)

    @property
    def size(self) -> int:
        return self.first_value + self.kept

    def key(self, field: str, code: int) -> str:
        """Only for codes below `first_value`: a value's key is `{field}-{value}`."""
        if code > self.reserves_missing:
            return f"{field}less{self.folded[code - self.first_value]}"
        return f"{field}-" if code else f"{field}less"

    def meaning(self, code: int) -> str:
        if code > self.reserves_missing:
            return f"a value seen {self.folded[code - self.first_value]} times in training"
        return "missing" if code else "rare or unseen"
