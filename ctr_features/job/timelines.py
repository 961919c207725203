"""Decides which events the rows of a run see: the model's, the logs' own, or both."""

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


def follow_after_fit(model: Model, follower: Follower, training: Any, others: Sequence[Any]) -> list[str]:
    """Training rows see training rows alone, so that no held-out label reaches them. Returns any warning."""
    assert model.span
    follower.follow([training], Start())
    early = _joined(follower.span(part, model.span.last - 1) for part in others)
    if early and _is_too_old(early, model):
        follower.follow([training, *others], Start())
    elif others:
        follower.follow(others, Start(has_saved=True))
    if not early or model.horizon is None:
        return []
    return [
        f"{early.rows:,} held-out rows, from {shown_time(early.first)} on, come before the last training row. A model "
        "that was trained on later rows scores too well on them. Split the logs by time."
    ]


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
    if are_new or not old or old.first == span.last:
        return follower.follow(parts, Start(has_saved=True))
    note(
        f"{old.rows:,} rows are no later than the model's last event, {shown_time(span.last)}, so its history is taken "
        "to hold them already. If it was fitted on none of them, give them as new rows."
    )
    return follower.follow(parts, Start(True, span.last + 1))


def _is_too_old(rows: Span, model: Model) -> bool:
    return model.horizon is not None and rows.first < model.horizon


def _joined(spans: Iterable[Span | None]) -> Span | None:
    found = list(filter(None, spans))
    return reduce(Span.joined, found) if found else None
