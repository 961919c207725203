"""Time formats as regular expressions, which Java and Python read alike. Times are UTC epoch seconds."""

import re
from datetime import date
from functools import cache
from typing import NamedTuple

EPOCH_UNITS = {"epoch": 1, "epoch_ms": 1_000, "epoch_us": 1_000_000}
NAMED_FORMATS = ["iso", "YYMMDDHH", *EPOCH_UNITS]
LAST_EPOCH_SECOND = 10**11 - 1  # anything later is in a finer unit than the recipe says

_PARTS = {
    "Y": "([0-9]{4})",
    "y": "([0-9]{2})",
    "m": "(1[0-2]|0?[1-9])",
    "d": "(3[01]|[12][0-9]|0?[1-9])",
    "H": "(2[0-3]|[01]?[0-9])",
    "M": "([0-5][0-9])",
    "S": "([0-5][0-9])",
}
_ISO = (
    "{Y}[-/.]{m}[-/.]{d}(?:[Tt ]{H}(?::{M}(?::{S}(?:[.,][0-9]+)?)?)?".format(**_PARTS)
    + " ?(?:[Zz]|UTC|([+-])([01][0-9])(?::?([0-5][0-9]))?)?)?"
)
_UNIX_DAY_ZERO = date(1970, 1, 1).toordinal()


class TimePattern(NamedTuple):
    regex: str
    parts: str  # one letter a group; `+`, `h` and `n` are the zone's sign, hours and minutes


@cache
def time_pattern(time_format: str) -> TimePattern:
    if time_format == "iso":
        return TimePattern(_ISO, "YmdHMS+hn")
    if time_format == "YYMMDDHH":
        return TimePattern("([0-9]{2})([0-9]{2})([0-9]{2})([01][0-9]|2[0-3])", "ymdH")
    pieces = re.split("%(.)", time_format)
    parts = "".join(pieces[1::2])
    distinct = set(parts.replace("y", "Y"))
    if not {"Y", "m", "d"} <= distinct <= set(_PARTS) or len(distinct) < len(parts):
        raise ValueError("a pattern needs %Y (or %y), %m and %d, and may have %H, %M and %S, each once")
    return TimePattern("".join(_PARTS[p] if i % 2 else re.escape(p) for i, p in enumerate(pieces)), parts)


def parse_time(text: str, time_format: str) -> int:
    pattern = time_pattern(time_format)
    if not (match := re.fullmatch(pattern.regex, text)):
        raise ValueError(text)
    found = dict(zip(pattern.parts, match.groups("0"), strict=True))
    sign = -1 if found.pop("+", "+") == "-" else 1
    part = dict.fromkeys("yHMShn", 0) | {letter: int(digits) for letter, digits in found.items()}
    day = date(part.get("Y", 2000 + part["y"]), part["m"], part["d"]).toordinal() - _UNIX_DAY_ZERO
    return day * 86400 + (part["H"] - sign * part["h"]) * 3600 + (part["M"] - sign * part["n"]) * 60 + part["S"]
