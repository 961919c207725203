"""What a feature is.

A feature's `fit` is a generator. It yields the figures that it needs and is sent the answers,
so that the needs of all features can share one pass over the log. It never sees Spark.
"""

import dataclasses
import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ctr_features import limits
from ctr_features.model.lookups import DictionaryCodes
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.model.zones import LocalTime, offset_changes

NUMERIC = frozenset({"integer", "number"})
KEYS = frozenset({"text", "integer", "big_integer", "bins"})
DEFAULT_GROUP = "features"
_COMMONEST = 100
QUANTILE_ROWS, TYPICAL_ROWS = 200_000, 10_000  # the sizes of a `Summary`'s samples


def bounded(default: Any, low: float, high: float = float("inf")) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class FittedFeature:
    value: str  # the step or column that other features see
    form: Literal["code", "key", "number"]
    tree_input: tuple[Literal["number", "category"], str]
    size: int = 1  # of a key's own range
    parts: list[str] | None = None  # what a dense field indexes, if not `value`
    field_name: str | None = None  # for a feature that makes several fields


Fit = Generator[list[Any], list[Any], list[FittedFeature]]


@dataclass(frozen=True)
class FitContext:
    """One use of a feature: its inputs, and the model so far."""

    name: str
    inputs: list[str]
    can_be_missing: bool
    is_dense: bool
    steps: list[Step]
    fitted: dict[str, FittedFeature]  # the columns and earlier features, by the names that a recipe uses
    spec: Spec

    @property
    def input(self) -> str:
        return self.inputs[0]

    @property
    def time(self) -> str:
        return self.spec.input.time or ""

    def add(self, kind: type[Step], inputs: list[str], *settings: Any) -> str:
        self.steps.append(step := kind(f"{self.name}#{len(self.steps)}", inputs, *settings))
        return step.name

    def share(self, kind: type[Step], inputs: list[str], *settings: Any) -> str:
        """As `add`, unless the model has that very step already."""
        same = (step.name for step in self.steps if step == kind(step.name, inputs, *settings))
        return next(same, None) or self.add(kind, inputs, *settings)

    def local_time(self, time: str) -> str:
        zone = self.spec.input.time_zone
        return time if zone == "UTC" else self.share(LocalTime, [time], zone, *offset_changes(zone))


@dataclass(frozen=True, kw_only=True)
class Feature:
    """The settings of a `[features.NAME]` table. It is used once for each column, unless it combines them."""

    columns: list[str]
    group: str = DEFAULT_GROUP
    field: bool = True
    accepts: ClassVar[frozenset[str]]
    fewest_columns: ClassVar[int | None] = None  # of a feature that combines them
    takes_column_name: ClassVar[bool] = True
    is_number_to_trees: ClassVar[bool] = False

    @property
    def gives(self) -> str:
        return "bins"

    @property
    def has_values(self) -> bool:
        return self.gives in ("number", "bag", "list")

    @property
    def follows_time(self) -> bool:
        return False

    def parts(self) -> dict[str, "Feature"]:
        """Where one table makes several features from the same columns, each by its name in the table."""
        return {}

    def other_inputs(self) -> dict[str, list[str]]:
        """By setting, the columns or features that it uses beside `columns`. They follow those among its inputs."""
        return {}

    def input_problem(self, types: list[str], makers: list["Feature | None"]) -> str | None:
        """As `problem`, given each input's type and the feature that makes it."""
        return None

    def problem(self) -> str | None:
        """What is wrong with the settings taken together, starting with the key to change."""
        return None

    def fit(self, context: FitContext) -> Fit:
        raise NotImplementedError


class CountValues(NamedTuple):
    """Count an input's values, and give codes to those kept, as `Dictionary` lays them out."""

    input: str
    min_frequency: int
    floor: int  # values seen this often, but less than `min_frequency`, share a code by count
    limit: int = limits.VOCABULARY + 1
    reserves_missing: bool = False
    lists_values: bool = False

    @property
    def codes(self) -> DictionaryCodes:
        return DictionaryCodes(self.reserves_missing, range(self.floor, self.min_frequency))

    @property
    def most_listed(self) -> int:
        return self.limit if self.lists_values else min(self.limit, _COMMONEST)


class Counted(NamedTuple):
    slot: int
    kept: int
    distinct: int
    total: int
    rare: int  # rows, as are `total` and `missing`
    missing: int
    commonest: list[tuple[str, int]]  # with `lists_values`, all that are kept, by code
    borderline: int = 0  # rows whose value would be rare without them
    coded_before: int = 0  # in an update, the rows whose value had a code in the parent


class FindCommon(NamedTuple):
    """Answered by the values that fill at least this share of the rows, by falling count, with ties by value."""

    input: str
    share: float


class Summarise(NamedTuple):
    """With `buckets`, only the least value and the quantiles are found."""

    input: str
    buckets: int = 0


class Summary(NamedTuple):
    low: float
    high: float
    mean: float
    deviation: float
    quantiles: list[float]
    typical: float  # the median size of the distinct values other than 0, in a sample. 0 if there are none.


def steady(number: float | None) -> float:
    """A mean or a deviation without its last digits, which depend on the order of summing."""
    return float(f"{number:.12g}") if number is not None and math.isfinite(number) else 0.0


class FindSpan(NamedTuple):
    """Answered by the `Span` of the training rows. Any feature with a timeline asks for it."""


class CountClicks(NamedTuple):
    """Count the rows and clicks of an input's values in each fold. A row's fold follows from its `identity`."""

    input: str
    part: str
    identity: str
    min_frequency: int


class Clicks(NamedTuple):
    slot: int
    totals: list[list[int]]  # the `Tally` of all rows
    most: int  # rows with any one value
    is_undivided: bool  # each value has a single identity, though some have rows that differ in their labels


class Boost(NamedTuple):
    """Answered by XGBoost's model, parsed from its JSON."""

    inputs: list[str]
    missing: float | None
    max_rows: int | None
    workers: int | None
    count: int  # type: ignore[assignment]
    settings: dict[str, Any]
