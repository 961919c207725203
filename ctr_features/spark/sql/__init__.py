"""Spark SQL text. Users' values enter SQL through `literal` alone, and their column names never do."""

import re
from collections.abc import Iterable, Sequence
from itertools import count

# No quote, backslash, `$` (Spark substitutes `${...}`) or `_` (Frame rewrites names like `_v1`).
_HARMLESS = re.compile(r"[A-Za-z0-9 :;.,|+-]*")


def literal(text: str) -> str:
    return f"'{text}'" if _HARMLESS.fullmatch(text) else f"CAST(X'{text.encode().hex()}' AS STRING)"


def double(number: float) -> str:
    return f"{float(number)!r}D"


def call(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(arguments)})"


def texts(items: Sequence[str]) -> str:
    """An array of texts, as one literal: a plan with thousands of literals is slow to analyse."""
    used = set("".join(items))
    separator = next(character for character in map(chr, count(ord(";"))) if character not in used)
    return f"split({literal(separator.join(items))}, {literal(re.escape(separator))})"


def integers(items: Iterable[int], kind: str = "INT") -> str:
    return f"CAST({texts([str(item) for item in items])} AS ARRAY<{kind}>)"


def case(branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    whens = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE {whens} ELSE {otherwise} END" if whens else otherwise


def matches(text: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"({text} RLIKE {literal(whole)})"


def among(text: str, values: Iterable[str]) -> str:
    return f"({text} IN ({', '.join(map(literal, values))}))"


def uniform(row: str, seed: int, purpose: str) -> str:
    """A number in [0, 1) that depends on a row's identity, and differs from one purpose to the next."""
    return f"(shiftrightunsigned(xxhash64({seed}L, {literal(purpose)}, {row}), 11) / {double(2**53)})"
