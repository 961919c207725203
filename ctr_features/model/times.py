"""Time formats. A time is a whole number of seconds since 1970, in UTC.

A pattern picks a text's parts by a regular expression, which Java and Python read alike, so both accept the same texts.
"""

import re
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple


class Units(NamedTuple):
    """The time of a number n is `floor(n / per_second + shift)`."""

    per_second: float
    shift: float = 0


NUMERIC_FORMATS = {
    "epoch": Units(1),
    "epoch_ms": Units(1e3),
    "epoch_us": Units(1e6),
    "epoch_ns": Units(1e9),
    "excel": Units(1 / 86400, -25569 * 86400 + 0.5),  # days since 1899-12-30, to the nearest second
}
NAMED_FORMATS = ["iso", "YYMMDDHH", *NUMERIC_FORMATS]
# The usual spelling of an ISO time in UTC. Its parts stand in fixed places, so each engine has a quick way to read it.
PLAIN_ISO = r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?(?:Z|\+00:00)?"
LAST_EPOCH_SECOND = 10**11 - 1  # anything later is in a finer unit than the recipe says
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905


def _names(words: list[str]) -> str:
    """A pattern for these names, whole or in three letters. Its one group is the first three letters."""
    whole = "|".join(f"{word[:3]}(?:{word[3:]})?" for word in words)
    return f"(?=([A-Za-z]{{3}}))(?i:{whole})"


# By directive: its expression, and a letter for each of its groups. `+`, `h` and `n` are an offset's sign, hours
# and minutes. A part with no letter is passed over.
_DIRECTIVES = {
    "Y": ("([0-9]{4})", "Y"),
    "y": ("([0-9]{2})", "y"),
    "m": ("(1[0-2]|0?[1-9])", "m"),
    "b": (_names(MONTHS), "b"),
    "d": ("(3[01]|[12][0-9]|0?[1-9])", "d"),
    "j": ("(36[0-6]|3[0-5][0-9]|[12][0-9][0-9]|0[1-9][0-9]|00[1-9])", "j"),
    "a": (_names(_WEEKDAYS), "a"),
    "H": ("(2[0-3]|[01]?[0-9])", "H"),
    "I": ("(1[0-2]|0?[1-9])", "I"),
    "p": ("([AaPp])[Mm]", "p"),
    "M": ("([0-5][0-9])", "M"),
    "S": ("([0-5][0-9])", "S"),
    "f": ("[0-9]{1,9}", ""),
    "z": ("(?:Z|([+-])([01][0-9])(?::?([0-5][0-9]))?)", "+hn"),
    "Z": ("(?:UTC|GMT)", ""),
    "%": ("%", ""),
}
_SPELLINGS = {"B": "%b", "h": "%b", "A": "%a", "e": "%d", "k": "%H", "l": "%I"}
_SPELLINGS |= {"F": "%Y-%m-%d", "D": "%m/%d/%y", "T": "%H:%M:%S", "R": "%H:%M"}
_ISO = (
    "{Y}[-/.]{m}[-/.]{d}(?:[Tt ]{H}(?::{M}(?::{S}(?:[.,][0-9]+)?)?)?".format(
        **{k: v[0] for k, v in _DIRECTIVES.items()}
    )
    + " ?(?:[Zz]|UTC|([+-])([01][0-9])(?::?([0-5][0-9]))?)?)?"
)


class TimePattern(NamedTuple):
    regex: str
    parts: str  # a letter for each group


@cache
def time_pattern(time_format: str) -> TimePattern:
    if time_format == "iso":
        return TimePattern(_ISO, "YmdHMS+hn")
    if time_format == "YYMMDDHH":
        return TimePattern("([0-9]{2})([0-9]{2})([0-9]{2})([01][0-9]|2[0-3])", "ymdH")
    spelled_out = re.sub("%[-:]?(.)", lambda found: _SPELLINGS.get(found[1], f"%{found[1]}"), time_format)
    pieces = re.split("%(.)", spelled_out)
    texts, directives = pieces[::2], pieces[1::2]
    if unknown := [each for each in directives if each not in _DIRECTIVES]:
        raise ValueError(f"%{unknown[0]} is not one of {' '.join(f'%{each}' for each in [*_DIRECTIVES, *_SPELLINGS])}")
    parts = "".join(_DIRECTIVES[each][1] for each in directives)
    meanings = parts.translate(str.maketrans({"y": "Y", "b": "m", "j": "md", "I": "H"}))
    if not set("Ymd") <= set(meanings) or len(set(meanings)) < len(meanings) or ("I" in parts) != ("p" in parts):
        raise ValueError("a pattern needs a year, a month and a day, and no part twice; %I and %p go together")
    # As in strptime, a space stands for one or more. Java's programs put a narrow one before AM and PM.
    literals = ["[ \u00a0\u202f]+".join(map(re.escape, re.split(" +", text))) for text in texts]
    groups = [*(_DIRECTIVES[each][0] for each in directives), ""]
    return TimePattern("".join(text + group for text, group in zip(literals, groups, strict=True)), parts)


def parse_time(text: str, time_format: str) -> int:
    regex, letters = time_pattern(time_format)
    if not (match := re.fullmatch(regex, text, re.ASCII)):
        raise ValueError(text)
    parts = {letter: found for letter, found in zip(letters, match.groups(), strict=True) if found and letter != "a"}
    if "y" in parts:
        parts["Y"] = "20" + parts.pop("y")
    if "p" in parts:
        parts["p"] += "M"
    if "+" in parts:
        parts["z"] = parts.pop("+") + parts.pop("h") + parts.pop("n", "00")
    time = datetime.strptime(" ".join(parts.values()), " ".join(f"%{letter}" for letter in parts))
    if "j" in parts and time.year != int(parts["Y"]):  # strptime lets day 366 run into the next year
        raise ValueError(text)
    return int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
