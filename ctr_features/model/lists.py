"""Steps on a list whose order counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctr_features.model.lookups import RARE, Dictionary
from ctr_features.model.steps import Function, Step, as_text

PADDING = 0


@dataclass(frozen=True)
class Cut(Step):
    """The first or the last items of a list."""

    length: int
    keeps_last: bool

    is_list = True

    def function(self) -> Function:
        kept = slice(-self.length, None) if self.keeps_last else slice(self.length)
        return lambda items: items[kept]


@dataclass(frozen=True)
class Length(Step):
    def function(self) -> Function:
        return len


@dataclass(frozen=True)
class Occurrences(Step):
    """How often a list holds the second input's value."""

    def function(self) -> Function:
        return lambda items, value: items.count(as_text(value))


@dataclass(frozen=True)
class ItemCodes(Dictionary):
    """The code of each item of a list, which has up to `length`. Its slot may be that of another dictionary too."""

    length: int

    def reading(self, entries: Mapping[str, Any]) -> Function:
        get = entries.get
        return lambda items: tuple([get(item, RARE) for item in items])
