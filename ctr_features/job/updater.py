"""Advances a model's tables by new rows. Bins, scales and trees stay, and no value's code changes."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ctr_features.errors import WrongCommand
from ctr_features.features.base import CountClicks, Counted, CountValues, FindSpan
from ctr_features.job.fitter import Fitter
from ctr_features.job.repeats import check_is_new
from ctr_features.model.cross_fitting import ClickRate, CrossFitted
from ctr_features.model.fields import Field
from ctr_features.model.history import too_old
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model, ancestors
from ctr_features.model.steps import Step, Tags
from ctr_features.recipe.fitting import check_width, hashed_codes

Counting = Dictionary | Tags | CrossFitted


def check_is_updatable(model: Model, folder: str) -> None:
    if not model.updatable:
        cause = "was saved by an encoder, which leaves out the counts of rare values. Update the model that it loaded"
        if not model.recipe.get("updatable"):
            cause = (
                "has not kept the counts of rare values. Set updatable = true at the top of its recipe, and fit anew"
            )
        raise WrongCommand(f"The model in {folder} cannot be updated: it {cause}.")


def updated(parent: Model, fitter: Fitter, origin: dict[str, str], are_new: bool) -> Model:
    """`fitter` has the parent's tables and the new rows. `origin` names the parent."""
    marks, known = fitter.marks(), parent.training["marks"]
    if not are_new:
        check_is_new(known, marks, parent, fitter.source)
    span = parent.span
    if span:
        [own] = fitter.answer([], [FindSpan()])
        if parent.horizon is not None and own.first < parent.horizon:
            remedy = "Leave out the rows before that, or update the model from before them"
            raise too_old(f"{fitter.source} begins at", own.first, parent.horizon, remedy)
        span = span.joined(own)
    model = replace(parent, steps=_counted_again(parent, fitter), span=span)
    model = replace(model, fields=_resized(model))
    check_width(sum(model.widths.values()))
    added = {new.name: new.size - old.size for old, new in zip(parent.fields, model.fields, strict=True)}
    added = {name: count for name, count in added.items() if count}
    figures = fitter.figures()
    figures["marks"] = {kind: [*known[kind], *marks[kind]] for kind in marks}
    lineage = {"parent": origin, "updates": parent.training.get("updates", 0) + 1}
    training = parent.training | figures | lineage | {"slots": parent.training["slots"] | figures["slots"]}
    return replace(model, growth=[*parent.growth, added] if added else parent.growth, training=training)


def _counted_again(parent: Model, fitter: Fitter) -> list[Step]:
    """A table whose key comes from another's codes is counted in a later pass."""
    steps, waiting = parent.steps, {s.slot: _request(s, parent) for s in parent.steps if isinstance(s, Counting)}
    while waiting:
        stale = {step.name for step in steps if isinstance(step, Counting) and step.slot in waiting}
        ready = {slot: each for slot, each in waiting.items() if stale.isdisjoint(ancestors(steps, _inputs(each)))}
        for kind in CountValues, CountClicks:
            if requests := {slot: each for slot, each in ready.items() if isinstance(each, kind)}:
                needed = ancestors(steps, (name for each in requests.values() for name in _inputs(each)))
                answers = fitter.count_again([step for step in steps if step.name in needed], requests)
                steps = [
                    _advanced(s, answers[s.slot]) if isinstance(s, Counting) and s.slot in answers else s for s in steps
                ]
        waiting = {slot: each for slot, each in waiting.items() if slot not in ready}
    return steps


def _request(step: Counting, model: Model) -> CountValues | CountClicks:
    if isinstance(step, CrossFitted):
        key, fold = step.inputs
        return CountClicks(key, fold, fold, step.min_frequency)
    return CountValues(*model.training["slots"][str(step.slot)]["request"])


def _inputs(request: CountValues | CountClicks) -> list[str]:
    return [request.input, request.part] if isinstance(request, CountClicks) else [request.input]


def _advanced(step: Step, answer: Any) -> Step:
    match step:
        case Dictionary():
            return replace(step, kept=answer.kept)
        case Tags():
            assert isinstance(answer, Counted)
            return replace(step, values=[value for value, _ in answer.commonest])
        case ClickRate():
            return replace(step, totals=_summed(step.totals, answer.totals))
    return step


def _summed(*tallies: list[list[int]]) -> list[list[int]]:
    sums: list[Counter[int]] = [Counter(), Counter()]
    for folds, *lists in tallies:
        for by_fold, running in zip(sums, lists, strict=True):
            by_fold.update(
                {fold: total - before for fold, total, before in zip(folds, running, [0, *running], strict=False)}
            )
    folds = sorted(sums[0])
    return [folds, *(list(accumulate(by_fold[fold] for fold in folds)) for by_fold in sums)]


def _resized(model: Model) -> list[Field]:
    fields, ends = [], Counter[str]()
    for field in model.fields:
        step = model.coded_step(field)
        if field.indexing == "dense":
            field = replace(field, size=step.size if step else field.size, offset=ends[field.group])
            ends[field.group] += field.size
        elif isinstance(step, Tags):
            field = replace(field, hashed_codes=hashed_codes(field.name, step, field.indexing, field.size))
        fields.append(field)
    return fields
