"""Runs a recipe's features to a model, and asks for the figures that they need."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.features.base import NUMERIC, CountValues, Fit, FitContext, FittedFeature
from ctr_features.model.fields import Field, Indexing, hash_key
from ctr_features.model.history import Span
from ctr_features.model.lists import ItemCodes
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model, ancestors
from ctr_features.model.steps import Coded, LogSquared, Modulo, Step
from ctr_features.model.tables import slots_in
from ctr_features.recipe.recipe import Recipe
from ctr_features.recipe.uses import Use

# Codes past these are rare or endless, and are hashed row by row.
_HASHED_AHEAD = {LogSquared: 320, Modulo: 2048}


class Answerer(Protocol):
    def answer(self, steps: list[Step], requests: Sequence[Any]) -> list[Any]:
        """The answers to requests of one type, in one pass over the training rows."""

    @property
    def span(self) -> Span | None: ...

    def figures(self) -> dict[str, Any]:
        """What the manifest and the report say of the fit."""


def fit_recipe(recipe: Recipe, answerer: Answerer) -> Model:
    steps: list[Step] = []
    fitted = {
        c.name: FittedFeature(c.name, "key", ("number" if c.type in NUMERIC else "category", c.name))
        for c in recipe.columns
    }
    required = {column.name for column in recipe.columns if column.required}
    results: dict[str, list[FittedFeature]] = {}
    waiting = list(recipe.uses)
    asking: list[tuple[Use, Fit, list[Any]]] = []

    def advance(use: Use, fit: Fit, answers: Any) -> None:
        try:
            while not (requests := fit.send(answers)):
                answers = []
            asking.append((use, fit, requests))
        except StopIteration as finished:
            results[use.reference] = finished.value
            if len(finished.value) == 1:
                [fitted[use.reference]] = finished.value

    while waiting or asking:
        for use in list(waiting):
            if all(name in fitted for name in use.inputs):
                waiting.remove(use)
                inputs = [fitted[name].value for name in use.inputs]
                is_dense = recipe.output.indexing == "dense"
                context = FitContext(
                    use.reference, inputs, not required.issuperset(inputs), is_dense, steps, fitted, recipe
                )
                advance(use, use.feature.fit(context), None)
        level, asking = asking, []
        by_type: dict[type, list[Any]] = defaultdict(list, {CountValues: []})  # first: its pass also checks the log
        for *_, requests in level:
            for request in requests:
                by_type[type(request)].append(request)
        answered = {kind: iter(answerer.answer(steps, requests)) for kind, requests in by_type.items() if requests}
        for use, fit, requests in level:
            advance(use, fit, [next(answered[type(request)]) for request in requests])

    fields = _lay_out(recipe, results, {step.name: step for step in steps})
    needed, figures = ancestors(steps, (name for field in fields for name in field.inputs)), answerer.figures()
    if recipe.updatable:  # a shared dictionary may count a value that no field uses
        slots = slots_in("values", (step for step in steps if step.name in needed))
        needed |= ancestors(steps, (CountValues(*figures["slots"][str(slot)]["request"]).input for slot in slots))
    return Model(
        input=recipe.input,
        columns=recipe.columns,
        steps=[step for step in steps if step.name in needed],
        fields=fields,
        seed=recipe.seed,
        split=recipe.split,
        cross_fitting=recipe.cross_fitting,
        output=dataclasses.asdict(recipe.output),
        recipe=recipe.document,
        training=figures,
        updatable=recipe.updatable,
        history=recipe.history,
        span=answerer.span,
    )


def _lay_out(recipe: Recipe, results: dict[str, list[FittedFeature]], steps: dict[str, Step]) -> list[Field]:
    indexing, bins = recipe.output.indexing, recipe.output.bins
    fields = []
    widths: dict[str, int] = defaultdict(int)
    for use in recipe.uses:
        for fitted in results[use.reference] if use.feature.field else ():
            inputs = (indexing == "dense" and fitted.parts) or [fitted.value]
            name, step = fitted.field_name or use.name, steps.get(inputs[0])
            coded = step if fitted.form == "code" and isinstance(step, Coded) else None
            shape = fitted.form, use.feature.gives in ("bag", "list"), indexing
            if indexing == "dense":
                size, length = coded.size if coded else fitted.size, coded.length if isinstance(coded, ItemCodes) else 0
                fields.append(Field(name, use.group, inputs, *shape, size, widths[use.group], [], length))
                widths[use.group] += size
            else:
                hashed = [hash_key(name, indexing, bins)] if fitted.form == "number" else []
                hashed = hashed_codes(name, coded, indexing, bins) if coded else hashed
                fields.append(Field(name, use.group, inputs, *shape, bins, 0, hashed))
                widths[use.group] = bins
    check_width(sum(widths.values()))
    return fields


def check_width(width: int) -> None:
    if not 0 < width <= limits.WIDTH:
        raise FeatureError(
            f"The fields need {width:,} indices, but a row holds from 1 to {limits.WIDTH:,}. "
            "Change a feature's `size`, or output.bins."
        )


def hashed_codes(field: str, step: Coded, indexing: Indexing, bins: int) -> list[int]:
    count = step.first_value if isinstance(step, Dictionary) else _HASHED_AHEAD.get(type(step), step.size)
    return [hash_key(step.key(field, code), indexing, bins) for code in range(min(count, step.size))]
