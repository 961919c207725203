"""Each field's distribution in training, which the model keeps, and how far a later log has moved from it."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from typing import Any, NamedTuple

from ctr_features.model.cross_fitting import CrossFitted
from ctr_features.model.fields import Field
from ctr_features.model.forest import Forest
from ctr_features.model.history import Timeline
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model, ancestors
from ctr_features.model.steps import Bins, LogSquared, TimePart
from ctr_features.report.sample import FEWEST_ROWS, RARE_MARK, Sample

# `shares` are by bucket, `edges` divide an amount into buckets, and `rows` is the size of the sample.
Distribution = dict[str, Any]
LARGE_PSI, LARGE_RISE = 0.25, 0.15
_MISSING, _OTHER = "missing", "other"
_KEPT_VALUES, _OWN_BUCKET_SHARE = 100, 0.05  # rarer values are taken together, as they come and go on any day
_LEAST_SHARE = 0.001  # so that an empty bucket has a logarithm
_MOVES_WITH_TIME = TimePart, Timeline, CrossFitted, Forest


class Drift(NamedTuple):
    """One field in one set. `expected_rare` is what new rows would have if they were like the training rows."""

    psi: float
    missing: float
    training_missing: float
    rare: float | None
    expected_rare: float | None
    warning: str | None


def training_distributions(model: Model, sample: Sample, earlier_share: float = 0) -> dict[str, Distribution]:
    """In an update the model has its parent's, which stand for `earlier_share` of all the rows."""
    moving = {step.name for step in model.steps if isinstance(step, _MOVES_WITH_TIME)}
    distributions = {}
    for field in model.fields if sample.size else ():
        if moving.isdisjoint(ancestors(model.steps, field.inputs)):
            earlier = model.training.get("distributions", {}).get(field.name)
            edges = earlier["edges"] if earlier else _deciles(sample, field)
            shares, rows = _shares(sample, field, edges, model.split.negative_rate), sample.size
            if earlier:
                mixed = Counter({bucket: share * (1 - earlier_share) for bucket, share in shares.items()})
                mixed.update({bucket: share * earlier_share for bucket, share in earlier["shares"].items()})
                shares, rows = mixed, rows + earlier["rows"]
            kept = {bucket: round(share, 6) for bucket, share in shares.most_common(_KEPT_VALUES)}
            distributions[field.name] = {
                "edges": edges,
                "shares": kept | {_MISSING: round(shares[_MISSING], 6)},
                "rows": rows,
            }
    return distributions


def drifts(model: Model, sample: Sample, name: str) -> dict[str, Drift]:
    """By field, for the set of this name."""
    distributions, found = model.training.get("distributions", {}), {}
    for position, field in enumerate(model.fields):
        if (training := distributions.get(field.name)) and sample.size:
            shares = _shares(sample, field, training["edges"], model.split.negative_rate if name == "train" else 1)
            before, after = _bucketed(Counter(training["shares"]), shares, is_amount=training["edges"] is not None)
            psi = sum((after[k] - before[k]) * math.log(after[k] / before[k]) for k in before)
            missing = shares[_MISSING], training["shares"][_MISSING]
            drift = Drift(round(psi, 4), *missing, _rare(model, sample, position), _expected_rare(model, field), None)
            by_chance = len(before) * (1 / sample.size + 1 / training["rows"])  # the PSI of two samples of one log
            has_moved = psi > LARGE_PSI + 2 * by_chance
            if min(sample.size, training["rows"]) >= FEWEST_ROWS:
                drift = drift._replace(warning=_warning(drift, has_moved, name, _direction(before, after, training)))
            found[field.name] = drift
    return found


def _warning(drift: Drift, has_moved: bool, name: str, direction: str) -> str | None:
    if abs(drift.missing - drift.training_missing) > LARGE_RISE:
        return (
            f"it is missing in {drift.training_missing:.0%} of train rows, but in {drift.missing:.0%} of "
            f"{_rows(name)}. Check that both logs fill it alike."
        )
    if drift.rare is not None and drift.expected_rare is not None and drift.rare - drift.expected_rare > LARGE_RISE:
        return (
            f"it is rare or unseen in {drift.rare:.0%} of {_rows(name)}, where {drift.expected_rare:.0%} is expected. "
            "Check that both logs spell it alike. "
            "If so, its values are short-lived: update more often, or use its history."
        )
    if has_moved:
        return f"{direction} in {_rows(name)} than in training (PSI {drift.psi:.2f}). Check how the log fills it."
    return None


def _rows(name: str) -> str:
    return "the new rows" if name in ("train", "data") else f"{name} rows"


def _direction(before: dict[str, float], after: dict[str, float], training: Distribution) -> str:
    if training["edges"] is None:
        return "other values are common"
    rise = sum(int(bucket) * (after[bucket] - before[bucket]) for bucket in before.keys() - {_MISSING})
    return "it is " + ("higher" if rise > 1 else "lower" if rise < -1 else "otherwise spread")


def _rare(model: Model, sample: Sample, position: int) -> float | None:
    """An update's rows are judged by the parent's dictionary, as their own has taken their values in."""
    share, step = sample.rare_share(position), model.coded_step(model.fields[position])
    if share is None or not isinstance(step, Dictionary) or sample.model.training["rows"] == model.training["rows"]:
        return share
    old, new = (each.training["slots"][str(step.slot)] for each in (model, sample.model))
    return 1 - (new["coded_before"] - (old["total"] - old["rare"])) / (new["total"] - old["total"])


def _expected_rare(model: Model, field: Field) -> float | None:
    """The share of training rows whose value would be rare if that row were left out (Good and Turing)."""
    if field.is_bag or not isinstance(step := model.coded_step(field), Dictionary):
        return None
    counted = model.training["slots"][str(step.slot)]
    return (counted["rare"] + counted["borderline"]) / counted["total"]


def _deciles(sample: Sample, field: Field) -> list[float] | None:
    """None for a field whose values have no order."""
    if not (field.has_values or isinstance(sample.model.coded_step(field), Bins | LogSquared)):
        return None
    cells, missing = sample.cells[field.name], sample.missing_cell(field)
    numbers = {cell: _number(cell) for cell in set(cells) - {missing}}
    ordered = sorted(map(numbers.__getitem__, filter(numbers.__contains__, cells)))
    return sorted({ordered[len(ordered) * tenth // 10] for tenth in range(1, 10)}) if ordered else []


def _number(cell: str) -> float:
    return float(f"{float(cell):.9g}")  # the engines' logarithms can differ in the last digit


def _shares(sample: Sample, field: Field, edges: list[float] | None, negative_rate: float) -> Counter[str]:
    """An amount that equals an edge has a bucket of its own, as it may be a large share of the rows."""
    missing, (rows, clicks) = sample.missing_cell(field), sample.tallies(field)
    weights = (
        rows
        if negative_rate == 1
        else Counter({c: clicks[c] + (n - clicks[c]) / negative_rate for c, n in rows.items()})
    )
    shares, total = Counter[str](), weights.total()
    for cell, weight in weights.items():
        if cell == missing or edges is None:
            bucket = _MISSING if cell == missing else cell.removeprefix(RARE_MARK)
        else:
            bucket = str(bisect_left(edges, number := _number(cell)) + bisect_right(edges, number))
        shares[bucket] += weight / total  # type: ignore[assignment]
    return shares


def _bucketed(before: Counter[str], after: Counter[str], is_amount: bool) -> list[dict[str, float]]:
    buckets = {k for k in before | after if is_amount or k == _MISSING or max(before[k], after[k]) >= _OWN_BUCKET_SHARE}
    found: list[dict[str, float]] = [
        {bucket: shares[bucket] for bucket in sorted(buckets)} for shares in (before, after)
    ]
    for shares in found if not is_amount else ():
        shares[_OTHER] = 1 - sum(shares.values())
    return [{bucket: max(share, _LEAST_SHARE) for bucket, share in shares.items()} for shares in found]
