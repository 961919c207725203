"""Decides which events the rows of a run see: the model's, the logs' own, or both."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol

from ctr_features.model.durations import shown_time
from ctr_features.model.history import Span, too_old
from ctr_features.model.model import Model

_NEVER = 2**62


class Start(NamedTuple):
    """What a timeline holds beside the rows that follow it."""

    has_saved: bool = False  # the model's entries
    new_from: int | None = None  # rows before this time are no events, as those entries hold them already


class Follower(Protocol):
    """Each of the `parts` is some rows, as an engine holds them."""

    def span(self, part: Any, until: int) -> Span | None:
        """Of the rows up to and including a time."""

    def follow(self, parts: Sequence[Any], start: Start) -> None:
        """Makes the parts one timeline, and gives its history to the rows of each part that has none yet."""


def follow_after_fit(model: Model, follower: Follower, parts: Sequence[Any], parent: Model | None) -> list[str]:
    """Training rows, which are the first part, see no others, so that no held-out label reaches them.

    In an update the follower has the parent's entries. Returns any warnings.
    """
    assert model.span
    follower.follow(parts[:1], Start(has_saved=bool(parent)))
    early = _joined(follower.span(part, model.span.last - 1) for part in parts[1:])
    if early and parent and _is_too_old(early, parent):
        raise too_old("The held-out rows begin at", early.first, parent.horizon or 0, "Hold out later rows")
    if parent or (early and _is_too_old(early, model)):
        follower.follow(parts, Start(has_saved=bool(parent)))
    elif parts[1:]:
        follower.follow(parts[1:], Start(has_saved=True))
    warnings = []
    if early and model.horizon is not None:
        warnings.append(
            f"{early.rows:,} held-out rows, from {shown_time(early.first)} on, come before the last training row. A "
            "model that was trained on later rows scores too well on them. Split the logs by time."
        )
    if model.horizon is not None and model.horizon > time.time():
        warnings.append(
            f"the last training row is dated {shown_time(model.span.last)}, so the model cannot give the history of "
            "today's rows. If that date is wrong, correct it or leave the row out."
        )
    return warnings


def follow_saved(
    model: Model, follower: Follower, parts: Sequence[Any], are_new: bool, subject: str, note: Callable[[str], None]
) -> None:
    """A log that begins after the model's events goes on from them, and one that covers them takes their place."""
    if not (span := model.span):
        return follower.follow(parts, Start(True, _NEVER))
    old = _joined(follower.span(part, span.last) for part in parts)
    if old and model.horizon is not None and old.first <= span.first and old.rows >= span.rows:
        return follower.follow(parts, Start())
    if old and _is_too_old(old, model):
        remedy = f"Give the whole log from {shown_time(span.first)} on, or use the model of that day"
        raise too_old(f"{subject} begins at", old.first, model.horizon or 0, remedy)
    if are_new or not old:
        return follower.follow(parts, Start(has_saved=True))
    new_from, last = span.first_new(old.first), f"the model's last event, {shown_time(span.last)}"
    if new_from > span.last:
        note(
            f"{old.rows:,} rows are no later than {last}, so its history is taken to hold them already. "
            "If it was fitted on none of them, give them as new rows."
        )
    else:
        note(
            f"{old.rows:,} rows have the time of {last}, and are taken as new events. "
            "If it was fitted on them, leave them out."
        )
    return follower.follow(parts, Start(True, new_from))


def _is_too_old(rows: Span, model: Model) -> bool:
    return model.horizon is not None and rows.first < model.horizon


def _joined(spans: Iterable[Span | None]) -> Span | None:
    found = list(filter(None, spans))
    return reduce(Span.joined, found) if found else None
