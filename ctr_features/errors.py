"""Errors that a user can act on. Each kind has an exit code, by which a scheduler can tell them apart."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

WARNED = 6  # the exit code of --fail-on-warning


class FeatureError(ValueError):
    """A problem with a recipe, a log, a model or an output. The message names the place and the remedy."""

    exit_code = 1


class WrongCommand(FeatureError):
    exit_code = 2  # as argparse has it


class NoInput(FeatureError):
    exit_code = 3


class BadInput(FeatureError):
    exit_code = 4


class ResultExists(FeatureError):
    exit_code = 5


class RepeatedInput(FeatureError):
    exit_code = 7


@contextmanager
def failing_as(kind: type[FeatureError]) -> Iterator[None]:
    """Gives a kind to any error inside that has none."""
    try:
        yield
    except FeatureError as error:
        if type(error) is not FeatureError:
            raise
        raise kind(*error.args).with_traceback(error.__traceback__) from error.__cause__


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to a wrong one, or else lists the valid names."""
    names = {name.lower(): name for name in valid}
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    shown = list(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}."
