"""Answers the requests of a recipe's features through an engine's passes, and keeps the fit's figures."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import count
from typing import Any

from ctr_features import limits
from ctr_features.errors import BadInput, FeatureError, NoInput
from ctr_features.features.base import (
    Boost,
    Clicks,
    CountClicks,
    Counted,
    CountValues,
    FindCommon,
    FindSpan,
    Summarise,
    Summary,
)
from ctr_features.job import boosting
from ctr_features.job.conditions import sampled
from ctr_features.job.engine import Passes, TreeSample
from ctr_features.job.progress import Progress
from ctr_features.job.repeats import row_digest
from ctr_features.model.history import Span
from ctr_features.model.model import Model
from ctr_features.model.steps import Step
from ctr_features.recipe.fitting import fit_recipe
from ctr_features.recipe.recipe import Recipe


class Fitter:
    """`files` are the `file_marks` of the log. A model as `spec` is one that is being updated."""

    def __init__(
        self, spec: Recipe | Model, passes: Passes, source: str, progress: Progress, files: Sequence[str] = ()
    ) -> None:
        self.spec, self.passes, self.source, self.progress = spec, passes, source, progress
        self.marks = cache(partial(self._marks, list(files)))
        self.booster: dict[str, Any] | None = None
        self._steps: list[Step] = []
        self._slots = count()
        self._counted: dict[str, list[tuple[CountValues, Counted]]] = defaultdict(list)  # by input
        self._figures: dict[str, Any] = {"slots": {}}
        self._table_rows = 0
        self.span: Span | None = None

    def fit(self) -> Model:
        assert isinstance(self.spec, Recipe)
        return fit_recipe(self.spec, self)

    def answer(self, steps: list[Step], requests: Sequence[Any]) -> list[Any]:
        self._steps = steps
        answers: dict[type, Callable[[Any], list[Any]]] = {
            CountValues: self._count,
            FindSpan: self._find_span,
            FindCommon: self._find_common,
            Summarise: self._summarise,
            CountClicks: self._count_clicks,
            Boost: self._boost,
        }
        if not isinstance(requests[0], CountValues):
            self._count([])
        return answers[type(requests[0])](requests)

    def figures(self) -> dict[str, Any]:
        self._count([])
        return self._figures | ({"marks": self.marks()} if self.spec.updatable else {})

    def count_again(self, steps: list[Step], requests: dict[int, Any]) -> dict[int, Any]:
        """The answers to requests of one type, by the slots that the model has for them."""
        self._steps = steps
        answer = self._count if isinstance(next(iter(requests.values())), CountValues) else self._count_clicks
        return dict(zip(requests, answer(list(requests.values()), iter(requests)), strict=True))

    def _marks(self, files: list[str]) -> dict[str, list[Any]]:
        self._count([])
        with self.progress.stage("mark rows"):
            return {"hours": sorted(self.passes.hour_marks(row_digest(self.spec))), "files": files}

    def _count(self, requests: Sequence[CountValues], slots: Iterator[int] | None = None) -> list[Counted]:
        """The first call also finds the totals, even with nothing else to count."""
        if not requests and "rows" in self._figures:
            return []
        numbered = {next(slots or self._slots): request for request in requests}
        with self.progress.stage("count"):
            counted = self.passes.count_values(self._steps, numbered)
            self._set_totals(*self.passes.totals())
        for slot, request in numbered.items():
            self._counted[request.input].append((request, counted[slot]))
            briefly = {"commonest": counted[slot].commonest[:3], "limit": request.limit, "request": list(request)}
            self._figures["slots"][str(slot)] = counted[slot]._asdict() | briefly
        self._add_table_rows(sum(counted[slot].kept for slot in numbered))
        return [counted[slot] for slot in numbered]

    def _set_totals(self, rows: int, clicks: int) -> None:
        if isinstance(self.spec, Model):
            rows, clicks = rows + self.spec.training["rows"], clicks + self.spec.training["clicks"]
        if not rows:
            raise NoInput(f"{self.source} leaves no rows to train on. Check it, and the recipe's [split].")
        if clicks in (0, rows):
            raise BadInput(
                f"{self.source} has one class only: {'all' if clicks else 'none'} of its {rows:,} training rows "
                f"are clicks. Check that {self.spec.input.label!r} is the label, and that the log is whole."
            )
        self._figures |= {"rows": rows, "clicks": clicks}

    def _add_table_rows(self, rows: int) -> None:
        self._table_rows += rows
        if self._table_rows > limits.VOCABULARY:
            raise FeatureError(
                f"The model would keep over {limits.VOCABULARY:,} values, which is the limit. "
                'Raise min_frequency, set max_categories, or use kind = "hashed" for the largest columns.'
            )

    def _find_span(self, requests: Sequence[FindSpan]) -> list[Span]:
        if not self.span:
            with self.progress.stage("history"):
                self.span = self.passes.span()
        return [self.span] * len(requests)

    def _find_common(self, requests: Sequence[FindCommon]) -> list[list[str]]:
        least = {request.input: math.ceil(request.share * self._figures["rows"]) for request in requests}
        uncounted = [name for name, rows in least.items() if self._listing(name, rows) is None]
        self._count([CountValues(name, least[name], least[name], lists_values=True) for name in uncounted])
        return [self._listing(request.input, least[request.input]) or [] for request in requests]

    def _listing(self, name: str, least: int) -> list[str] | None:
        """The values seen this often, if any count so far has listed them all."""
        for request, counted in self._counted[name]:
            is_cut_short = len(counted.commonest) < counted.kept or counted.kept == request.limit
            if request.min_frequency <= least and not (is_cut_short and counted.commonest[-1][1] >= least):
                counts = dict(counted.commonest) | {"": counted.missing}
                common = [value for value, rows in counts.items() if rows >= least]
                return sorted(common, key=lambda value: (-counts[value], value))
        return None

    def _summarise(self, requests: Sequence[Summarise]) -> list[Summary]:
        with self.progress.stage("summarise"):
            return self.passes.summarise(self._steps, requests, self._figures["rows"])

    def _count_clicks(self, requests: Sequence[CountClicks], slots: Iterator[int] | None = None) -> list[Clicks]:
        with self.progress.stage("cross-fit"):
            answers, size = self.passes.count_clicks(
                self._steps, {next(slots or self._slots): each for each in requests}
            )
        self._add_table_rows(size)
        return answers

    def _boost(self, requests: Sequence[Boost]) -> list[dict[str, Any]]:
        [request] = requests
        if not request.inputs:
            raise FeatureError("The trees have nothing to see: no number, and no common value. Set trees.count = 0.")
        rows, clicks, seed = self._figures["rows"], self._figures["clicks"], self.spec.seed
        share = boosting.sample_share(request.max_rows, rows)
        settings = boosting.default_settings(rows * share, clicks / rows)
        settings |= {"random_state": seed, "n_estimators": request.count} | request.settings
        with self.progress.stage("train trees"):
            sample = TreeSample(sampled(seed, "trees", share), rows * share)
            trained, workers = self.passes.train(self._steps, request._replace(settings=settings), sample)
            self.booster = booster = json.loads(trained.save_raw("json"))
        self._figures["trees"] = {
            "sample_share": share,
            "inputs": request.inputs,
            "settings": settings | {"workers": workers},
            "xgboost": ".".join(map(str, booster["version"])),
        }
        return [booster]
