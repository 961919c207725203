"""A fitted model and its JSON form."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from ctr_features.errors import FeatureError, NoInput
from ctr_features.model import format_1, format_2
from ctr_features.model.cross_fitting import ClickRate, Count, CrossFitted, Digest
from ctr_features.model.fields import Field, Pair
from ctr_features.model.forest import Forest, Leaf, Score, Tree
from ctr_features.model.growth import appended
from ctr_features.model.history import Figure, Frequent, LastClicks, Rate, Since, Span, Timeline, Totals
from ctr_features.model.joins import Join, Joined
from ctr_features.model.lists import Cut, ItemCodes, Length, Occurrences
from ctr_features.model.lookups import Dictionary
from ctr_features.model.schema import Column, CrossFitting, HistorySettings, Input, Split
from ctr_features.model.steps import Bins, Coded, Cross, Fallback, Flag, LogSquared, Modulo, Scale, Step, Tags, TimePart
from ctr_features.model.tables import RARE_TABLES
from ctr_features.model.zones import LocalTime

FORMAT_VERSION = 3
MODEL_FILE = "model.json"
# These names, and those of each step's fields, are the saved form. The fixtures in `tests/` hold them in place.
_STEP_KINDS: dict[str, type[Step]] = {
    "TimePart": TimePart,
    "LocalTime": LocalTime,
    "Cross": Cross,
    "Fallback": Fallback,
    "Flag": Flag,
    "Scale": Scale,
    "Bins": Bins,
    "Modulo": Modulo,
    "LogSquared": LogSquared,
    "Tags": Tags,
    "Digest": Digest,
    "Dictionary": Dictionary,
    "Count": Count,
    "ClickRate": ClickRate,
    "Totals": Totals,
    "LastClicks": LastClicks,
    "Figure": Figure,
    "Since": Since,
    "Frequent": Frequent,
    "Rate": Rate,
    "Cut": Cut,
    "Length": Length,
    "Occurrences": Occurrences,
    "ItemCodes": ItemCodes,
    "Join": Join,
    "Joined": Joined,
    "Forest": Forest,
    "Leaf": Leaf,
    "Score": Score,
}
_SAVED_NAMES = {kind: name for name, kind in _STEP_KINDS.items()}


@dataclass(frozen=True)
class Model:
    input: Input
    columns: list[Column]
    steps: list[Step]
    fields: list[Field]
    seed: int
    split: Split
    cross_fitting: CrossFitting
    output: dict[str, Any]  # the recipe's format and compression
    recipe: dict[str, Any]  # for the record: encoding never reads it
    training: dict[str, Any]  # figures from the fit, for the manifest and the report
    files: dict[str, int] = field(default_factory=dict)  # each file beside model.json, with its size
    checksums: dict[str, str] = field(default_factory=dict)  # their SHA-256, which format 1 did not keep
    fitted_format: int = FORMAT_VERSION  # saving the model again does not change it
    history: HistorySettings = HistorySettings()
    span: Span | None = None  # of the events in its timelines. With none, they take no new events.
    updatable: bool = False
    growth: list[dict[str, int]] = field(default_factory=list)  # for each update, the indices that it added to fields

    @cached_property
    def step_named(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps}

    @cached_property
    def widths(self) -> dict[str, int]:
        """The length of each group's vector."""
        widths: dict[str, int] = {}
        for each in self.fields:
            widths[each.group] = each.size + (widths.get(each.group, 0) if each.indexing == "dense" else 0)
        return widths

    @cached_property
    def by_group(self) -> "Model":
        """The model with its fields as formats with a range of indices for each group have them."""
        return replace(self, fields=appended(self.fields, self.growth, False), growth=[]) if self.growth else self

    @cached_property
    def by_row(self) -> "Model":
        """The same, for formats with one range for the whole row."""
        return replace(self, fields=appended(self.fields, self.growth, True), growth=[]) if self.growth else self

    @cached_property
    def group_starts(self) -> dict[str, int]:
        """Where each group begins in formats that have one range of indices for the whole row."""
        widths = list(self.widths.values())
        return {group: sum(widths[:position]) for position, group in enumerate(self.widths)}

    @cached_property
    def filler(self) -> Pair | None:
        """What the first field holds in a libffm row that would be all zeros. None if no row can be.

        libffm divides a row by its norm, so one such row would make its loss NaN. The value is one millionth.
        """
        if self.fitted_format == 1 or not all(each.has_values for each in self.fields):
            return None
        return (0 if self.fields[0].is_bag else self.fields[0].code_index(0)), 1

    @property
    def forest(self) -> Forest | None:
        return next((step for step in self.steps if isinstance(step, Forest)), None)

    @property
    def joins(self) -> list[Join]:
        return [step for step in self.steps if isinstance(step, Join)]

    @property
    def timelines(self) -> list[Timeline]:
        return [step for step in self.steps if isinstance(step, Timeline)]

    @property
    def timeline_tables(self) -> set[str]:
        return {step.table or "" for step in self.timelines}

    @property
    def horizon(self) -> int | None:
        """The time of the oldest row whose history the saved timelines can give. None if there is no such limit."""
        keeps = [step.keep for step in self.timelines if step.keep is not None]
        return self.span.last - min(keeps) if self.span and keeps else None

    @property
    def needs_new_rows(self) -> bool:
        """Whether a row that the model was fitted on would get a click rate that includes its own label."""
        return self.fitted_format == 1 and any(isinstance(step, ClickRate) for step in self.steps)

    @property
    def has_format_1_tables(self) -> bool:
        return any(isinstance(step, CrossFitted) for step in self.steps) and CrossFitted.table not in self.table_files

    @property
    def has_format_2_tables(self) -> bool:
        return self.fitted_format == 2 and bool(self.timelines) and Totals.table not in self.table_files

    @property
    def table_files(self) -> dict[str, list[str]]:
        tables: dict[str, list[str]] = {}
        for file in self.files:
            if file.endswith(".parquet"):
                tables.setdefault(file.partition("/")[0], []).append(file)
        return tables

    def coded_step(self, field: Field) -> Coded | None:
        """The step whose codes a field indexes, if it indexes codes."""
        step = self.step_named.get(field.inputs[0])
        return step if field.form == "code" and isinstance(step, Coded) else None

    def columns_behind(self, names: Iterable[str]) -> list[Column]:
        needed = ancestors(self.steps, names)
        return [column for column in self.columns if column.name in needed]

    @property
    def feature_columns(self) -> list[Column]:
        return self.columns_behind(name for each in self.fields for name in each.inputs)

    def to_json(self) -> str:
        body = asdict(self)
        for step, entry in zip(self.steps, body["steps"], strict=True):
            entry["kind"] = _SAVED_NAMES[type(step)]
        return json.dumps({"format_version": FORMAT_VERSION, "sha256": _digest(body), **body}, allow_nan=False)

    @classmethod
    def from_json(cls, text: bytes, folder: str) -> "Model":
        try:
            body = json.loads(text)
            version = int(body.pop("format_version"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise damaged(folder, f"{MODEL_FILE} cannot be read") from None
        if version > FORMAT_VERSION:
            raise FeatureError(
                f"The model in {folder} has format version {version}, newer than this release reads "
                f"({FORMAT_VERSION}). Upgrade ctr-features."
            )
        if body.pop("sha256", None) != _digest(body):
            raise damaged(folder, f"{MODEL_FILE} has changed since it was saved")
        if version == 1:
            body = format_1.upgraded(body)
        elif version == 2:
            body = format_2.upgraded(body)
        if unknown := {entry["kind"] for entry in body["steps"]} - _STEP_KINDS.keys():
            raise FeatureError(f"The model in {folder} has a step that this release lacks, {min(unknown)}. Upgrade it.")
        parts = {
            "input": Input(**body["input"]),
            "columns": [Column(**entry) for entry in body["columns"]],
            "steps": [_step(**entry) for entry in body["steps"]],
            "fields": [Field(**entry) for entry in body["fields"]],
            "split": Split(**body["split"]),
            "cross_fitting": CrossFitting(**body["cross_fitting"]),
            "history": HistorySettings(**body.get("history", {})),
            "span": Span(*body["span"]) if body.get("span") else None,
        }
        return cls(**body | parts)

    def for_encoding(self) -> "Model":
        """The model without the tables that only an update reads."""
        files = {name: size for name, size in self.files.items() if name.partition("/")[0] not in RARE_TABLES}
        return replace(self, files=files, updatable=False)

    def check_files(self, sizes: Mapping[str, int], sha256_of: Callable[[str], str], folder: str) -> None:
        for name, size in self.files.items():
            if sizes.get(name) != size:
                raise damaged(folder, f"{name} is missing or has changed size")
            if name in self.checksums and sha256_of(name) != self.checksums[name]:
                raise damaged(folder, f"{name} has changed since it was saved")


def ancestors(steps: list[Step], names: Iterable[str]) -> set[str]:
    """The given names, and those of every step and column that they depend on."""
    needed = set(names)
    for step in reversed(steps):
        if step.name in needed:
            needed.update(step.inputs)
    return needed


def list_names(columns: Iterable[Column], steps: Iterable[Step]) -> set[str]:
    """The columns and steps whose values are lists."""
    return {column.name for column in columns if column.type == "list"} | {step.name for step in steps if step.is_list}


def timeline_levels(steps: list[Step]) -> list[list[Timeline]]:
    """The timelines, in groups whose keys need only those of earlier groups."""
    depths: dict[str, int] = {}
    levels: dict[int, list[Timeline]] = {}
    for step in steps:
        depths[step.name] = max(depths.get(name, 0) for name in step.inputs) + isinstance(step, Timeline)
        if isinstance(step, Timeline):
            levels.setdefault(depths[step.name], []).append(step)
    return [levels[depth] for depth in sorted(levels)]


def damaged(folder: str, cause: str) -> FeatureError:
    return FeatureError(f"The model in {folder} is damaged: {cause}. Copy the whole folder again, or fit anew.")


def unsafe_click_rates(remedy: str) -> FeatureError:
    return FeatureError(
        "This model was fitted by release 1.1.0 or earlier, and would give a row that it was "
        f"fitted on a click rate that includes the row's own label. If these are all new rows, {remedy}. "
        "Or fit the model anew, which makes it safe for any row."
    )


def no_model(folder: str) -> FeatureError:
    return NoInput(f"{folder} holds no {MODEL_FILE}. Give the `model` folder of an earlier run's output.")


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _step(kind: str, **settings: Any) -> Step:
    if kind == "Forest":
        settings["trees"] = [Tree(**tree) for tree in settings["trees"]]
    return _STEP_KINDS[kind](**settings)
