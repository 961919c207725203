"""Errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class FeatureError(ValueError):
    """A problem with a recipe, a log, a model or an output. The message names the place and the remedy."""


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to a wrong one, or else lists the valid names."""
    names = {name.lower(): name for name in valid}
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    shown = list(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}."
