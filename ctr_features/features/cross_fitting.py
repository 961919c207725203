"""Chooses how to divide the training rows, for a feature that must not see the row's own fold."""

from collections.abc import Generator
from typing import Any, NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.features.base import Clicks, CountClicks, FitContext
from ctr_features.model.cross_fitting import Digest
from ctr_features.model.steps import Modulo


class Divided(NamedTuple):
    inputs: list[str]  # of a `CrossFitted` step: the key and the fold
    folds: int
    clicks: Clicks


def count_by_fold(context: FitContext, min_frequency: int) -> Generator[list[Any], list[Any], Divided]:
    settings, time = context.spec.cross_fitting, context.time
    # The fold is a hash of what stays the same when a row comes back, so that it comes back to the same fold.
    ids = settings.ids or context.spec.input.ids
    choices = [columns for columns in ([time, context.input] if time else [], ids) if columns]
    for columns in choices or [[column.name for column in context.spec.columns]]:
        digest = context.share(Digest, columns, context.spec.seed)
        fold = context.share(Modulo, [digest], settings.folds, False)
        [clicks] = yield [CountClicks(context.input, fold, digest, min_frequency)]
        if not clicks.is_undivided:
            return Divided([context.input, fold], settings.folds, clicks)
    same = " and ".join(map(repr, filter(None, [time, *ids]))) or "cells in all the recipe's columns"
    remedy = "Set cross_fitting.ids to columns that tell its rows apart and never change, such as an impression's id"
    remedy += "" if time else ", or name the rows' time in input.time"
    raise FeatureError(
        f"features.{context.name}: the training rows of each value all have the same {same}. A row may not see the "
        f"rows that it cannot be told from, so this feature would be the same in every row. {remedy}."
    )
