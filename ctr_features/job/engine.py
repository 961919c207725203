"""What a job needs of an engine. A `log` that is passed to one is always of its own making."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ctr_features.features.base import Boost, Clicks, CountClicks, Counted, CountValues, Summarise, Summary
from ctr_features.features.joins import JoinedTable
from ctr_features.job.conditions import Condition, Draw, Part
from ctr_features.job.log import Log
from ctr_features.job.repeats import HourMark
from ctr_features.job.saving import Saved
from ctr_features.job.storage import File, Storage
from ctr_features.job.timelines import Follower
from ctr_features.model.cross_fitting import Digest
from ctr_features.model.history import Span
from ctr_features.model.model import Model
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.report.collisions import Loads
from ctr_features.report.sample import Sample


class Passes(Protocol):
    """Passes over a log's training rows. `steps` are the model so far, and requests come by their tables' slots.

    In an update, each count adds to the parent's, and each timeline goes on from the parent's.
    """

    def count_values(self, steps: list[Step], requests: dict[int, CountValues]) -> dict[int, Counted]: ...
    def summarise(self, steps: list[Step], requests: Sequence[Summarise], rows: int) -> list[Summary]: ...
    def write_tables(self, model: Model, folder: str) -> dict[str, list[File]]: ...
    def release(self) -> None: ...
    def span(self) -> Span: ...
    def hour_marks(self, digest: Digest) -> list[HourMark]: ...
    def add_table(self, table: JoinedTable, log: Any) -> None: ...

    def totals(self) -> tuple[int, int]:
        """The training rows and their clicks."""

    def count_clicks(self, steps: list[Step], requests: dict[int, CountClicks]) -> tuple[list[Clicks], int]:
        """The answers, and how many entries they add to the table."""

    def train(self, steps: list[Step], request: Boost, sample: "TreeSample") -> tuple[Any, int]:
        """XGBoost's booster, and how many workers trained it. `request.settings` are complete."""


class TreeSample(NamedTuple):
    conditions: list[Condition]
    expected_rows: float


class Written(NamedTuple):
    rows: int
    labelled: int
    clicks: int
    sample: Sample
    parts: list[File]  # in the input's order
    absent: dict[str, int]  # by joined table, the rows that found no row in it


class Writer(Follower, Protocol):
    """Encodes with one model, in its format. If that has timelines, a `Part` must follow them first."""

    @property
    def overlaps_sets(self) -> bool:
        """Whether it gains by writing several sets at the same time."""

    def write_set(self, part: Part, conditions: list[Condition], report: Draw, folder: str | None) -> Written:
        """`report` draws the report's sample. With no folder, only the figures are gathered."""

    def write_ids(self, part: Part, conditions: list[Condition], folder: str) -> list[File]:
        """As JSON lines: an id stays exact text, and one with a line break still takes one line."""

    def count_collisions(self, group: str, fixed: list[int]) -> Loads:
        """Among some indices and those of the values that a hashed group's dictionaries keep."""

    def write_counts(self, folder: str) -> list[File]:
        """The rows of `job/counts_csv.py`."""


class Engine(Protocol):
    name: str

    @property
    def storage(self) -> Storage: ...
    @property
    def spark_version(self) -> str | None: ...
    def log(self, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool) -> Log: ...
    def passes(self, spec: Spec, log: Any, parent: Saved | None) -> Passes: ...

    def writer(self, saved: Saved, past: Saved | None) -> Writer:
        """`past` is the model whose timelines the rows go on from, if that is another."""

    def prepare(self, spec: Spec, logs: Sequence[Any]) -> None:
        """Called once the logs are open. Refuses a recipe that it cannot fit."""
