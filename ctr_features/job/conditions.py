"""Which of a log's rows go into a fit, a set or a sample."""

from typing import Any, NamedTuple

from ctr_features.model.schema import Spec
from ctr_features.model.times import parse_time


class Draw(NamedTuple):
    """Keeps a share of the rows, by a hash of the seed, the purpose and the row's number among the good rows."""

    seed: int
    purpose: str
    share: float
    keeps_the_rest: bool = False
    keeps_clicks: bool = False


class TimeCut(NamedTuple):
    """Keeps the rows from a time on."""

    column: str
    time: int
    keeps_the_rest: bool = False


Condition = Draw | TimeCut


class Part(NamedTuple):
    """The rows of a log that belong to one set, before any are dropped by a sample."""

    log: Any
    conditions: tuple[Condition, ...] = ()


def held_out_rows(spec: Spec) -> list[Condition]:
    if spec.split.valid_from:
        return [TimeCut(spec.input.time or "", parse_time(spec.split.valid_from, "iso"))]
    return [Draw(spec.seed, "valid", spec.split.valid_fraction)] if spec.split.valid_fraction else []


def training_rows(spec: Spec) -> list[Condition]:
    return [condition._replace(keeps_the_rest=True) for condition in held_out_rows(spec)]


def downsampled(spec: Spec) -> list[Condition]:
    rate = spec.split.negative_rate
    return [Draw(spec.seed, "negatives", rate, keeps_clicks=True)] if rate < 1 else []


def sampled(seed: int, purpose: str, share: float) -> list[Condition]:
    return [Draw(seed, purpose, share)] if share < 1 else []
