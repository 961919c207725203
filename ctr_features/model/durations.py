"""Lengths of time, as a recipe writes them, and times as a message shows them."""

import re
from datetime import UTC, datetime, timedelta

from ctr_features import limits

DAY = 86400
ALL_TIME = "all"
_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1}


def seconds(duration: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,12}) ?([wdhms])|0", duration)):
        raise ValueError('must be a whole number with s, m, h, d or w after it, such as "90s" or "7d"')
    if (total := int(match[1]) * _UNITS[match[2]] if match[1] else 0) > limits.HISTORY_DAYS * DAY:
        raise ValueError(f"may be {limits.HISTORY_DAYS:,} days at most")
    return total


def duration_problem(key: str, duration: str | None, least: int = 0) -> str | None:
    """What is wrong with a setting, starting with its key."""
    try:
        is_short = duration is not None and seconds(duration) < least
    except ValueError as error:
        return f"{key} cannot be {duration!r:.40}. It {error}"
    return f"{key} cannot be {duration!r}. It must be a second or more" if is_short else None


def spelled(duration: int) -> str:
    unit = next(unit for unit in "dhms" if duration % _UNITS[unit] == 0)
    return f"{duration // _UNITS[unit]}{unit}"


def shown_time(time: int) -> str:
    try:
        return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:
        return f"{time:,} seconds from 1970"
