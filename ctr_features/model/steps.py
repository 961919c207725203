"""Steps make a value from columns or from earlier steps. `spark/sql/steps.py` states each in SQL.

A `Coded` step gives a small integer, its code, which is the field's index in a dense layout.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Context
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal

Function = Callable[..., Any]


def as_text(value: str | int | None) -> str:
    return "" if value is None else str(value)


def joined(values: Iterable[str | int | None]) -> str:
    """Several values as one text, in a way that keeps ("ab", "c") apart from ("a", "bc")."""
    return "|".join(["" if v is None else str(v).replace("\\", "\\\\").replace("|", "\\|") for v in values])


@dataclass(frozen=True)
class Step:
    name: str
    inputs: list[str]
    is_list: ClassVar[bool] = False  # of texts
    table: ClassVar[str | None] = None  # the one that holds its rows, if it has a `slot`

    def function(self) -> Function:
        """The step as a function of its inputs' values."""
        raise NotImplementedError


@dataclass(frozen=True)
class Coded(Step):
    @property
    def size(self) -> int:
        raise NotImplementedError

    def key(self, field: str, code: int) -> str:
        """The text that is hashed for a code."""
        return f"{field}-{code}"

    def meaning(self, code: int) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class TimePart(Step):
    part: Literal["hour", "weekday"]

    @property
    def cycle(self) -> tuple[int, int, int]:
        """The part is `(time // seconds + start) % length`. Monday is 0, and 1970 began on a Thursday."""
        return (3600, 0, 24) if self.part == "hour" else (86400, 3, 7)

    def function(self) -> Function:
        seconds, start, length = self.cycle
        return lambda time: None if time is None else (time // seconds + start) % length


@dataclass(frozen=True)
class Cross(Step):
    def function(self) -> Function:
        return lambda *values: joined(values)


@dataclass(frozen=True)
class Fallback(Step):
    """The first input or, where that is missing or a placeholder, the cross of the others."""

    placeholders: list[str]

    def function(self) -> Function:
        unknown = {"", *self.placeholders}
        return lambda first, *others: joined(("", *others) if as_text(first) in unknown else (first,))


@dataclass(frozen=True)
class Flag(Step):
    """1 where the input is, or for a list holds, the value."""

    value: str

    def function(self) -> Function:
        value = self.value

        def flag(found: Any) -> bool:
            if type(found) is str:
                return found == value
            return value in found if type(found) is tuple else as_text(found) == value

        return flag


@dataclass(frozen=True)
class Scale(Step):
    log: Literal["log", "signed log1p"] | None
    shift: float
    factor: float

    def function(self) -> Function:
        def scale(number: float | None) -> float | None:
            if number is None:
                return None
            if self.log:
                number = math.log(number) if self.log == "log" else math.copysign(math.log1p(abs(number)), number)
            return (number - self.shift) * self.factor if self.factor else 0.0

        return scale


@dataclass(frozen=True)
class Bins(Coded):
    """The code is the number of edges at or below the value. The last code is for a missing value, if any can be."""

    edges: list[float]
    can_be_missing: bool

    @property
    def size(self) -> int:
        return len(self.edges) + 1 + self.can_be_missing

    def function(self) -> Function:
        edges, missing = self.edges, len(self.edges) + 1
        return lambda number: missing if number is None else bisect_right(edges, float(number))

    def meaning(self, code: int) -> str:
        if code > len(self.edges):
            return "missing"
        low, high = [-math.inf, *self.edges, math.inf][code : code + 2]
        return f"in [{low:.10g}, {high:.10g})"


@dataclass(frozen=True)
class Modulo(Coded):
    """The code is the id modulo `divisor`, and `divisor` itself for a missing id."""

    divisor: int
    can_be_missing: bool

    @property
    def size(self) -> int:
        return self.divisor + self.can_be_missing

    def function(self) -> Function:
        divisor = self.divisor
        return lambda number: divisor if number is None or number == "" else int(number) % divisor

    def meaning(self, code: int) -> str:
        return "missing" if code == self.divisor else f"{code} modulo {self.divisor}"


@cache
def log_squared_edges() -> list[int]:
    """For each k, the least integer whose ln² reaches k. Exact, as `log` differs between platforms."""
    exact = Context(prec=30)
    return [math.ceil(exact.exp(exact.sqrt(k))) for k in range(1907)]


@dataclass(frozen=True)
class LogSquared(Coded):
    """Codes: 0 missing, 1 below -3, 2 to 7 for -3 to 2, then 7 + floor(ln(v)²).

    With `top`, the last code takes all greater values. Without it, as when indices are hashed,
    nothing is folded, and a value below -3 is its own code.
    """

    top: int | None
    LOWEST: ClassVar = -3
    ZERO: ClassVar = 5
    LAST_SMALL: ClassVar = 7

    @property
    def size(self) -> int:
        return self.LAST_SMALL + len(log_squared_edges()) if self.top is None else self.top + 1

    def function(self) -> Function:
        edges, last = log_squared_edges(), self.size - 1

        @lru_cache(1 << 16)  # its inputs are mostly counts, which come again and again
        def code(number: float | None) -> int:
            if number is None:
                return 0
            if number >= 3:
                return min(self.LAST_SMALL - 1 + bisect_right(edges, number), last)
            if number >= self.LOWEST:
                return math.floor(number) + self.ZERO
            return max(math.floor(number), -(2**63)) if self.top is None else 1

        return code

    def key(self, field: str, code: int) -> str:
        if code > self.LAST_SMALL:
            return f"{field}-{code - self.LAST_SMALL}"
        return f"{field}-" if code == 0 else f"{field}-SP{code if code < 0 else code - self.ZERO}"

    def meaning(self, code: int) -> str:
        if code <= self.LAST_SMALL:
            special = {0: "missing", 1: f"below {self.LOWEST}"}
            return special.get(code) or f"= {code if code < 0 else code - self.ZERO}"
        edges, k = log_squared_edges(), code - self.LAST_SMALL
        return f"{edges[k]} or more" if code == self.size - 1 else f"in [{edges[k]}, {edges[k + 1]})"


@dataclass(frozen=True)
class Tags(Coded):
    """The codes of a list's items: 0 for a rare or unseen one, then `values` in order."""

    values: list[str]
    slot: int  # of its counts in the table
    table = "values"
    first_value = 1

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def function(self) -> Function:
        codes = {value: code for code, value in enumerate(self.values, 1)}
        return lambda items: tuple(codes.get(item, 0) for item in items)

    def key(self, field: str, code: int) -> str:
        return f"{field}-{self.values[code - 1]}" if code else f"{field}less"

    def meaning(self, code: int) -> str:
        return f"holds {self.values[code - 1]!r}" if code else "holds a rare or unseen item"
