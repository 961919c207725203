"""Steps that read the model's tables. A step owns the rows whose `slot` is its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ctr_features.model.steps import Coded, Function, Step, as_text

RARE, MISSING = 0, 1


@dataclass(frozen=True)
class Lookup(Step):
    slot: int
    table: ClassVar[str] = "values"

    def reading(self, entries: Mapping[str, Any]) -> Function:
        """The step as a function, given the table's entry for each value."""
        raise NotImplementedError


class DictionaryCodes(NamedTuple):
    """`RARE`; `MISSING`, if it is reserved; a code for each count in `folded`; then the values by falling count."""

    reserves_missing: bool
    folded: Sequence[int]

    @property
    def first_folded(self) -> int:
        return 1 + self.reserves_missing

    @property
    def first_value(self) -> int:
        return self.first_folded + len(self.folded)


@dataclass(frozen=True)
class Dictionary(Lookup, Coded):
    reserves_missing: bool
    folded: list[int]
    kept: int

    def reading(self, entries: Mapping[str, Any]) -> Function:
        get = entries.get
        return lambda value: get(value if type(value) is str else as_text(value), RARE)

    @cached_property
    def codes(self) -> DictionaryCodes:
        return DictionaryCodes(self.reserves_missing, self.folded)

    @property
    def first_value(self) -> int:
        return self.codes.first_value

    @property
    def size(self) -> int:
        return self.first_value + self.kept

    def key(self, field: str, code: int) -> str:
        """Only for codes below `first_value`: a value's key is `{field}-{value}`."""
        if code >= self.codes.first_folded:
            return f"{field}less{self.folded[code - self.codes.first_folded]}"
        return f"{field}-" if code == MISSING else f"{field}less"

    def meaning(self, code: int) -> str:
        if code >= self.codes.first_folded:
            return f"a value seen {self.folded[code - self.codes.first_folded]} times in training"
        return "missing" if code == MISSING else "rare or unseen"
