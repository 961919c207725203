"""Steps that read the model's Parquet tables. A step owns the rows whose `slot` is its own.

values: slot, value, count, clicks, code
rates:  slot, value, count, clicks, part    (`part` is null for new rows; see `CrossFitting`)
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ctr_features.model.steps import Coded, Function, Step, as_text


@dataclass(frozen=True)
class Lookup(Step):
    slot: int
    table: ClassVar[str] = "values"
    columns: ClassVar[tuple[str, ...]]

    def reading(self, entries: Mapping[str, Any]) -> Function:
        """The step as a function, given its `columns` for each value (a tuple, where there are several)."""
        get = entries.get
        return lambda value: get(value if type(value) is str else as_text(value), 0)


@dataclass(frozen=True)
class Dictionary(Lookup, Coded):
    """Codes: 0 rare or unseen; 1 missing, if reserved; one for each count in `folded`; values by falling count."""

    reserves_missing: bool
    folded: list[int]
    kept: int
    type = "code"
    columns = ("code",)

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


@dataclass(frozen=True)
class Count(Lookup):
    """How often the value was seen in training, or 0 if too seldom to be kept."""

    type = "integer"
    columns = ("count",)


@dataclass(frozen=True)
class ClickRate(Lookup):
    """The smoothed click rate or, with `relative`, its ratio to the whole log's rate, which is 1 when unseen."""

    smoothing: float
    relative: bool
    prior: float
    part_priors: list[tuple[int, float]]
    type = "number"
    table = "rates"
    columns = ("count", "clicks")

    def reading(self, entries: Mapping[str, Any]) -> Function:
        def rate(value: str | int | None) -> float:
            count, clicks = entries.get(as_text(value), (0, 0))
            lift = (clicks + self.smoothing) / (count * self.prior + self.smoothing)
            return lift if self.relative else min(lift * self.prior, 1.0)

        return rate
