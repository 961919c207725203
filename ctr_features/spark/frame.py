"""Arranges named SQL expressions and table look-ups into a plan whose generated code stays fast.

The JVM never compiles a method of over 8,000 bytes, and whole-stage code generation puts a whole
pipeline in one method. Two things keep methods small, on any session and for any width of recipe:

- A large projection is *fenced* out of whole-stage code. Spark then splits its code into methods.
- Joins are fast only inside whole-stage code, so they run in batches, with all else packed into arrays.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features import sql

_NAME = re.compile(r"\b_v[0-9]+\b")
_NUMBERS = count()
_PACKABLE = {"string", "int", "bigint", "double"}
# In calls and columns, each some 50 bytes of generated code. tests/test_plans.py measures the outcome.
_METHOD_BUDGET = 150
_JOIN_COST = 4
_TOKEN = re.compile(r"CAST\(X'|\w*\(|\[|\b(?:WHEN|AND|OR|DIV|RLIKE)\b|[%/]")
_COSTS = {
    "CAST(X'": 0,
    "(": 0,
    "trim(": 0,
    "coalesce(": 0.5,
    "xxhash64(": 0.5,
    "regexp_replace(": 4,
    "RLIKE": 2,
    "try_cast(": 2,
}
# Never evaluated. `reflect` has no generated code, and is not deterministic, so Spark keeps its projection apart.
_FENCE = "IF(spark_partition_id() < 0, length(reflect('java.lang.String', 'valueOf', 0)), {previous})"


class Node(NamedTuple):
    expression: str  # of a look-up, its key
    kind: str
    table: Callable[[], DataFrame] | None = None  # two columns: a 64-bit key and the value


def fresh_name() -> str:
    return f"_v{next(_NUMBERS)}"


def names_in(expressions: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(name for expression in expressions for name in _NAME.findall(expression))


@dataclass(frozen=True)
class Frame:
    """`data` has columns named by `fresh_name`. An expression is computed only if a `select` needs it."""

    data: DataFrame
    nodes: dict[str, Node] = field(default_factory=dict)

    def let(self, expression: str, kind: str) -> str:
        if _NAME.fullmatch(expression):
            return expression
        self.nodes[name := fresh_name()] = Node(expression, kind)
        return name

    def definition(self, name: str) -> str:
        """What a name stands for. Using that in its place spares a cheap value a copy between projections."""
        node = self.nodes.get(name)
        return node.expression if node and not node.table else name

    def look_up(self, key: str, table: Callable[[], DataFrame], kind: str) -> str:
        """The table's value for a cheap key, or null. Look-ups in one table share one broadcast."""
        self.nodes[name := fresh_name()] = Node(key, kind, table)
        return name

    def where(self, condition: str) -> "Frame":
        """The rows that meet a condition, which may not depend on a look-up."""
        keep, columns = fresh_name(), [name for name in self.data.columns if _NAME.fullmatch(name)]
        data = self.select([condition, *columns]).toDF(keep, *columns)
        return replace(self, data=data.where(keep).drop(keep))

    def pinned(self, expression: str) -> tuple["Frame", str]:
        """Compute an expression that depends on a row's position now, before any later filter."""
        name = fresh_name()
        return replace(self, data=self.data.selectExpr("*", f"{expression} AS {name}")), name

    def select(
        self,
        expressions: Sequence[str],
        watched: Sequence[str] = (),
        watch: Callable[[DataFrame, list[str]], DataFrame] | None = None,
    ) -> DataFrame:
        """One column an expression. `watch` may observe the rows through `watched`, before the last projection."""
        plan = _Plan(self, [*expressions, *watched])
        plan.compute_all()
        if watch:
            plan.data = watch(plan.data, list(map(plan.placed, watched)))
        return plan.finish(expressions)


class _Plan:
    def __init__(self, frame: Frame, outputs: list[str]) -> None:
        self.data = frame.data
        self.outputs = names_in(outputs)
        self.kinds = dict(frame.data.dtypes)
        self.places = {name: name for name in self.kinds}  # as SQL over `data`
        self.pending: dict[str, Node] = {}
        wanted = list(self.outputs)
        for name in wanted:
            if name not in self.places and name not in self.pending:
                self.pending[name] = frame.nodes[name]
                wanted += names_in([frame.nodes[name].expression])
        self.inputs = {name: names_in([node.expression]) for name, node in self.pending.items()}
        self.kinds |= {name: node.kind for name, node in self.pending.items()}
        self.spent: float = 10  # on the scan
        self.is_fenced = False

    def compute_all(self) -> None:
        while self.pending:
            if ready := self._ready(look_ups=False):
                self.places |= {name: self.placed(self.pending.pop(name).expression) for name in ready}
                if self._ready(look_ups=False) or not self.pending:
                    self._project(pack=False)
                    continue
            self._join(self._ready(look_ups=True))

    def placed(self, expression: str) -> str:
        return _NAME.sub(lambda match: self.places[match[0]], expression)

    def finish(self, expressions: Sequence[str]) -> DataFrame:
        columns = list(map(self.placed, expressions))
        # A fence is pruned, like any column, unless the output depends on it.
        if self._overflows(columns):
            columns[0] = f"IF({self._next_fence()} = 0, {columns[0]}, NULL)"
        elif self.is_fenced:
            columns[0] = f"IF(_fence = 0, {columns[0]}, NULL)"
        return self.data.selectExpr(*(f"{column} AS _out{position}" for position, column in enumerate(columns)))

    def _ready(self, look_ups: bool) -> list[str]:
        return [
            name
            for name, node in self.pending.items()
            if bool(node.table) == look_ups and self.inputs[name].keys() <= self.places.keys()
        ]

    def _live(self) -> dict[str, str]:
        needed = set(self.outputs).union(*(self.inputs[name] for name in self.pending))
        return {name: place for name, place in self.places.items() if name in needed}

    def _join(self, names: list[str]) -> None:
        live = self._live().values()
        fits = self.spent + _cost(live) + len(live) + len(names) * (_JOIN_COST + 1) <= _METHOD_BUDGET
        self._project(pack=not fits)
        for number, name in enumerate(names):
            node, key = self.pending[name], fresh_name()
            self.spent += _JOIN_COST + _cost([self.placed(node.expression)])
            if number and self.spent > _METHOD_BUDGET:
                break
            del self.pending[name]
            assert node.table
            matches = F.expr(f"{self.placed(node.expression)} = {key}")
            self.data = self.data.join(node.table().toDF(key, name).hint("broadcast"), matches, "left")
            self.places[name] = name

    def _project(self, pack: bool) -> None:
        columns: dict[str, str] = {}
        packs: dict[str, dict[str, str]] = defaultdict(dict)
        live, self.places = self._live(), {}
        for name, place in live.items():
            if pack and (packed := re.fullmatch(r"(_v[0-9]+)\[[0-9]+\]", place)):
                columns[packed[1]], self.places[name] = packed[1], place
            elif pack and self.kinds[name] in _PACKABLE:
                packs[self.kinds[name]][name] = place
            else:
                columns[name], self.places[name] = place, name
        for members in packs.values():
            columns[array := fresh_name()] = sql.call("array", members.values())
            self.places |= {name: f"{array}[{position}]" for position, name in enumerate(members)}
        if pack or self._overflows(columns.values()):
            columns["_fence"] = self._next_fence()
            self.is_fenced, self.spent = True, len(columns)
        else:
            self.spent += _cost(columns.values())
            columns |= {"_fence": "_fence"} if self.is_fenced else {}
        self.data = self.data.selectExpr(*(f"{expression} AS {name}" for name, expression in columns.items()))

    def _overflows(self, expressions: Iterable[str]) -> bool:
        expressions = list(expressions)
        return self.spent + _cost(expressions) + len(expressions) > _METHOD_BUDGET

    def _next_fence(self) -> str:
        return _FENCE.format(previous="_fence" if self.is_fenced else "0")


def _cost(expressions: Iterable[str]) -> float:
    return sum(_COSTS.get(token, 1) for text in expressions for token in _TOKEN.findall(text))
