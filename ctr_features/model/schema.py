"""The columns of a log, and how its files are laid out."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from ctr_features.model.durations import ALL_TIME, seconds

ColumnType = Literal["text", "integer", "big_integer", "number", "time", "list"]
Quotes = bool | Literal["doubled", "backslash"]  # true is either, as each file shows
SAVED_TYPES = {
    "text": "STRING",
    "big_integer": "STRING",
    "integer": "BIGINT",
    "time": "BIGINT",
    "number": "DOUBLE",
    "list": "ARRAY<STRING>",
}  # as Spark's SQL spells them
NO_LABEL = "\0"  # the label of a joined table, which no column is named


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType = "text"
    required: bool = False
    format: str = "iso"  # of a time
    separator: str = "|"  # of a list
    # In models of format 1, the JSON number 7.0 is not the text 7, and -1.0 is not the null marker -1.
    numbers_as_written: bool = False


@dataclass(frozen=True)
class Input:
    """The `[input]` table of a recipe."""

    label: str = "label"
    label_threshold: float | None = None  # a number from this up is a click
    ids: list[str] = field(default_factory=list)
    time: str | None = None
    time_zone: str = "UTC"  # of hours, weekdays and periods
    null_values: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # the cells of a file with no header, in order
    header: Literal["auto", "none", "ignore"] = "auto"
    separator: str | None = None
    quotes: Quotes = True
    decimal: Literal[".", ","] = "."
    thousands: Literal[",", ".", " ", "'"] | None = None
    empty_rows: Literal["skip", "keep"] | None = None  # lines of nothing but separators
    max_bad_share: float = field(default=0.01, metadata={"range": (0, 1)})


@dataclass(frozen=True)
class Split:
    """Which rows of the training log are held out for validation, and which are dropped from the output."""

    valid_fraction: float | None = field(default=None, metadata={"range": (1e-6, 0.99)})
    valid_from: str | None = None
    negative_rate: float = field(default=1.0, metadata={"range": (1e-6, 1)})

    @property
    def holds_out(self) -> bool:
        return self.valid_fraction is not None or self.valid_from is not None


@dataclass(frozen=True)
class CrossFitting:
    """Which rows a count or a click rate comes from: those of other folds, or of earlier periods."""

    folds: int = field(default=10, metadata={"range": (2, 50)})
    period: Literal["hour", "day", "week"] | None = None
    ids: list[str] = field(default_factory=list)  # in place of input.ids

    @property
    def period_seconds(self) -> int | None:
        return self.period and {"hour": 3600, "day": 86400, "week": 604800}[self.period]


@dataclass(frozen=True)
class HistorySettings:
    """The `[history]` table. The defaults are what a model that is refreshed at midnight can serve."""

    every: str = "1d"
    delay: str = "0s"
    keep: str = "1d"

    @property
    def keep_seconds(self) -> int | None:
        return None if self.keep == ALL_TIME else seconds(self.keep)


class Spec(Protocol):
    """What a recipe and a model have in common."""

    @property
    def input(self) -> Input: ...
    @property
    def columns(self) -> list[Column]: ...
    @property
    def seed(self) -> int: ...
    @property
    def split(self) -> Split: ...
    @property
    def cross_fitting(self) -> CrossFitting: ...
    @property
    def history(self) -> HistorySettings: ...
    @property
    def updatable(self) -> bool: ...


def id_columns(spec: Spec) -> list[Column]:
    named = {column.name: column for column in spec.columns}
    return [named[name] for name in spec.input.ids]


def fold_name(name: str) -> str:
    """The spelling under which two column names count as the same."""
    return name.strip().casefold()
