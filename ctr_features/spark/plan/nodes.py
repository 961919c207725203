"""Named SQL expressions, which refer to each other by those names."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from pyspark.sql import DataFrame

NAME = re.compile(r"\b_v[0-9]+\b")
_NUMBERS = count()

Table = Callable[[], DataFrame]  # two columns: a 64-bit key and the value


class Node(NamedTuple):
    expression: str  # of a look-up, its key
    kind: str
    table: Table | None = None
    is_shared: bool = False


def fresh_name() -> str:
    return f"_v{next(_NUMBERS)}"


def names_in(expressions: Iterable[str]) -> dict[str, None]:
    """An ordered set, so that a plan, and the code that Spark compiles and caches for it, is the same each time."""
    return dict.fromkeys(name for expression in expressions for name in NAME.findall(expression))


def needed(nodes: Mapping[str, Node], expressions: Iterable[str]) -> dict[str, Node]:
    """The nodes that some expressions depend on."""
    found: dict[str, Node] = {}
    wanted = list(names_in(expressions))
    for name in wanted:
        if name in nodes and name not in found:
            found[name] = nodes[name]
            wanted += names_in([nodes[name].expression])
    return found
