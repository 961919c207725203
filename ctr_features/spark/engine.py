"""Answers the requests of a recipe's features from training rows in Spark."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import Any

from pyspark.sql import DataFrame

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.features.base import (
    Boost,
    Clicks,
    CountClicks,
    Counted,
    CountValues,
    FindCommon,
    Summarise,
    Summary,
)
from ctr_features.model.lookups import Lookup
from ctr_features.model.model import Model
from ctr_features.model.steps import Step, Tags
from ctr_features.progress import Progress
from ctr_features.recipe import Recipe
from ctr_features.spark import boosting
from ctr_features.spark.counting import count_clicks, count_values
from ctr_features.spark.rows import Rows
from ctr_features.spark.steps import Values
from ctr_features.spark.summaries import summarise
from ctr_features.spark.survey import Rider

_NOTES = -1
_TABLE_COLUMNS = {
    "values": ["slot", "value", "count", "clicks", "code"],
    "tallies": ["slot", "value", "parts", "counts", "clicks"],
}


class SparkEngine:
    """Implements `recipe.fitting.Engine`. A `rider` supplies the rows of the first pass, and shares that pass."""

    def __init__(
        self, recipe: Recipe, rows: Callable[[], Rows], source: str, progress: Progress, rider: Rider | None = None
    ) -> None:
        self.recipe, self.rows, self.source, self.progress, self.rider = recipe, rows, source, progress, rider
        self.steps: list[Step] = []
        self.slots = count()
        self.table_parts: dict[str, list[DataFrame]] = defaultdict(list)
        self.counted: dict[str, list[tuple[CountValues, Counted]]] = defaultdict(list)  # by input
        self.facts: dict[str, Any] = {"slots": {}}
        self.table_rows = 0
        self.booster: dict[str, Any] | None = None

    def answer(self, steps: list[Step], requests: Sequence[Any]) -> list[Any]:
        self.steps = steps
        if isinstance(requests[0], CountValues):
            return self._count(requests)
        self._count([])
        answers: dict[type, Callable[[Any], list[Any]]] = {
            FindCommon: self._find_common,
            Summarise: self._summarise,
            CountClicks: self._count_clicks,
            Boost: self._boost,
        }
        return answers[type(requests[0])](requests)

    def figures(self) -> dict[str, Any]:
        self._count([])
        return self.facts

    def tables(self, model: Model | None = None) -> dict[str, DataFrame]:
        """With a model, only the rows that it uses."""
        tables = {}
        for name, parts in self.table_parts.items():
            steps = model.steps if model else self.steps
            slots = [s.slot for s in steps if isinstance(s, Lookup | Tags) and getattr(s, "table", "values") == name]
            if slots:
                table = reduce(DataFrame.union, parts).where("code IS NOT NULL" if name == "values" else "true")
                tables[name] = table.where(f"slot IN ({', '.join(map(str, slots))})").select(*_TABLE_COLUMNS[name])
        return tables

    def release(self) -> None:
        for parts in self.table_parts.values():
            for part in parts:
                part.unpersist()

    def _values(self, rows: Rows) -> Values:
        return Values(rows, self.recipe.columns, self.steps, self.tables())

    def _count(self, requests: Sequence[CountValues]) -> list[Counted]:
        """The first call also finds the totals, even with nothing else to count."""
        numbered = {next(self.slots): request for request in requests}
        lists = {column.name for column in self.recipe.columns if column.type == "list"}
        counted: dict[int, Counted] = {}
        for are_lists in False, True:
            batch = {slot: request for slot, request in numbered.items() if (request.input in lists) == are_lists}
            if batch or "rows" not in self.facts:
                with self.progress.stage("count"):
                    counted |= self._count_pass(batch, are_lists)
        for slot, request in numbered.items():
            self.counted[request.input].append((request, counted[slot]))
            briefly = {"commonest": counted[slot].commonest[:3], "limit": request.limit}
            self.facts["slots"][str(slot)] = counted[slot]._asdict() | briefly
        self._add_table_rows(sum(counted[slot].kept for slot in numbered))
        return [counted[slot] for slot in numbered]

    def _count_pass(self, requests: dict[int, CountValues], are_lists: bool) -> dict[int, Counted]:
        rider, self.rider = self.rider, None
        values = self._values(rider.rows if rider else self.rows())
        key = values.__getitem__ if are_lists else values.text
        keys = {slot: (key(request.input), request) for slot, request in requests.items()}
        if is_first := "rows" not in self.facts:
            keys[_NOTES] = rider.note if rider else "'rows'", CountValues("", 1, 1, lists_values=True)
        counts = count_values(values, keys, are_lists)
        self.table_parts["values"].append(counts.table)
        if rider and not rider.accept(counts.counted[_NOTES].commonest):
            self.table_parts["values"].pop().unpersist()
            return self._count_pass(requests, are_lists)
        if is_first:
            self._set_totals(counts.counted[_NOTES].total, counts.clicks)
        return counts.counted

    def _set_totals(self, rows: int, clicks: int) -> None:
        if not rows:
            raise FeatureError(f"{self.source} leaves no rows to train on. Check it, and the recipe's [split].")
        if clicks in (0, rows):
            raise FeatureError(
                f"{self.source} has one class only: {'all' if clicks else 'none'} of its {rows:,} training rows "
                f"are clicks. Check that {self.recipe.input.label!r} is the label, and that the log is whole."
            )
        self.facts |= {"rows": rows, "clicks": clicks}

    def _add_table_rows(self, rows: int) -> None:
        self.table_rows += rows
        if self.table_rows > limits.VOCABULARY:
            raise FeatureError(
                f"The model would keep over {limits.VOCABULARY:,} values, which is the limit. "
                'Raise min_frequency, set max_categories, or use kind = "hashed" for the largest columns.'
            )

    def _find_common(self, requests: Sequence[FindCommon]) -> list[list[str]]:
        least = {request.input: math.ceil(request.share * self.facts["rows"]) for request in requests}
        uncounted = [name for name, rows in least.items() if self._listing(name, rows) is None]
        self._count([CountValues(name, least[name], least[name], lists_values=True) for name in uncounted])
        return [self._listing(request.input, least[request.input]) or [] for request in requests]

    def _listing(self, name: str, least: int) -> list[str] | None:
        """The values seen this often, if any count so far has listed them all."""
        for request, counted in self.counted[name]:
            is_cut_short = len(counted.commonest) < counted.kept or counted.kept == request.limit
            if request.min_frequency <= least and not (is_cut_short and counted.commonest[-1][1] >= least):
                counts = dict(counted.commonest) | {"": counted.missing}
                common = [value for value, rows in counts.items() if rows >= least]
                return sorted(common, key=lambda value: (-counts[value], value))
        return None

    def _summarise(self, requests: Sequence[Summarise]) -> list[Summary]:
        with self.progress.stage("summarise"):
            return summarise(self._values(self.rows()), requests, self.facts["rows"], self.recipe.seed)

    def _count_clicks(self, requests: Sequence[CountClicks]) -> list[Clicks]:
        numbered = {next(self.slots): request for request in requests}
        with self.progress.stage("cross-fit"):
            table, size, answers = count_clicks(self._values(self.rows()), numbered)
        self.table_parts["tallies"].append(table)
        self._add_table_rows(size)
        return answers

    def _boost(self, requests: Sequence[Boost]) -> list[dict[str, Any]]:
        [request] = requests
        rows, clicks, seed = self.facts["rows"], self.facts["clicks"], self.recipe.seed
        share = boosting.sample_share(request.max_rows, rows)
        with self.progress.stage("train trees"):
            values = self._values(self.rows().sample(share, seed, "trees"))
            self.booster, settings = boosting.train(
                values, request, rows * share, clicks / rows, seed, self.progress.note
            )
        self.facts["trees"] = {"sample_share": share, "inputs": request.inputs, "settings": settings}
        self.facts["trees"]["xgboost"] = ".".join(map(str, self.booster["version"]))
        return [self.booster]
