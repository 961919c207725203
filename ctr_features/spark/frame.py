"""Arranges named SQL expressions and table look-ups into a plan whose generated code stays fast.

The JVM never compiles a method of over 8,000 bytes, and whole-stage code generation puts a whole
pipeline in one method. Two things keep methods small, on any session and for any width of recipe:

- A large projection is *fenced* out of whole-stage code. Spark then splits its code into methods.
- Joins are fast only inside whole-stage code, so they run in batches, with all else packed into arrays.

A fence copies every column that crosses it, and texts are slow to copy. So a *shared* value is written out wherever
it is used, and Spark's subexpression elimination keeps it in a variable.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from ctr_features import sql

_NAME = re.compile(r"\b_v[0-9]+\b")
_NUMBERS = count()
_PACKABLE = {"string", "int", "bigint", "double", "boolean"}
_FEWEST_TO_PACK = 5
# In calls and columns, each some 50 bytes of generated code. tests/test_plans.py measures the outcome.
_METHOD_BUDGET = 150
_JOIN_COST = 3
_MATCH_COST = 1  # kept back from a batch of joins, to use what each one finds
_RUN_OF_LOOK_UPS = 13  # half a batch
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
_INTERPRETED = re.compile(r"->|from_json\(")  # these would compute a shared value anew
_NEVER = "spark_partition_id() < 0"
# It has no generated code, and is not deterministic, so Spark keeps its projection apart.
_UNCOMPILABLE = "length(reflect('java.lang.String', 'valueOf', 0))"


Table = Callable[[], DataFrame]  # two columns: a 64-bit key and the value


class Node(NamedTuple):
    expression: str  # of a look-up, its key
    kind: str
    table: Table | None = None
    is_shared: bool = False


def fresh_name() -> str:
    return f"_v{next(_NUMBERS)}"


def names_in(expressions: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(name for expression in expressions for name in _NAME.findall(expression))


def _ancestry(nodes: dict[str, Node], expressions: Iterable[str]) -> dict[str, None]:
    """The nodes that some expressions need."""
    found: dict[str, None] = {}
    wanted = list(names_in(expressions))
    for name in wanted:
        if name in nodes and name not in found:
            found[name] = None
            wanted += names_in([nodes[name].expression])
    return found


@dataclass(frozen=True)
class Frame:
    """`data` has columns named by `fresh_name`. An expression is computed only if a `select` needs it."""

    data: DataFrame
    nodes: dict[str, Node] = field(default_factory=dict)

    def let(self, expression: str, kind: str) -> str:
        """A name for an expression, which is computed in a projection before those that use it."""
        return self._named(Node(expression, kind))

    def share(self, expression: str, kind: str) -> str:
        """A name for a short expression, which is computed once in the projection that uses it."""
        return self._named(Node(expression, kind, is_shared=True))

    def look_up(self, key: str, table: Table, kind: str) -> str:
        """The table's value for a cheap key, or null. Look-ups in one table share one broadcast."""
        return self._named(Node(key, kind, table))

    def concat(self, pieces: Iterable[str]) -> str:
        """Joins texts as soon as they are known, so that a few long ones cross the fences, not many short ones."""
        runs: list[list[str]] = []
        for is_late, run in groupby(pieces, self._needs_look_up):
            texts = list(run)
            length = _RUN_OF_LOOK_UPS if is_late else len(texts)
            runs += [texts[start : start + length] for start in range(0, len(texts), length)]
        return sql.call("concat", (self.let(sql.call("concat", run), "string") for run in runs))

    def _needs_look_up(self, expression: str) -> bool:
        nodes = [self.nodes[name] for name in _ancestry(self.nodes, [expression])]
        return any(node.table for node in nodes)

    def _named(self, node: Node) -> str:
        if not node.table and _NAME.fullmatch(node.expression):
            return node.expression
        self.nodes[name := fresh_name()] = node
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
        self.pending = {name: frame.nodes[name] for name in _ancestry(frame.nodes, outputs)}
        self.inputs = {name: names_in([node.expression]) for name, node in self.pending.items()}
        self.kinds |= {name: node.kind for name, node in self.pending.items()}
        self.spent: float = 10  # on the scan
        self.is_fenced = False
        self.shared: dict[str, None] = {}  # the names placed since the last projection

    def compute_all(self) -> None:
        while self.pending:
            if self._ready(look_ups=False):
                while ready := [name for name in self._ready(look_ups=False) if self.pending[name].is_shared]:
                    self._place(ready)
                    self.shared |= dict.fromkeys(ready)
                self._place(self._ready(look_ups=False))
                if not self._ready(look_ups=True) or self._ready(look_ups=False):
                    self._project()
                    continue
            self._join(self._ready(look_ups=True))

    def _place(self, names: list[str]) -> None:
        self.places |= {name: self.placed(self.pending.pop(name).expression) for name in names}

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
            if bool(node.table) == look_ups
            and self.inputs[name].keys() <= self.places.keys()
            and not (self.inputs[name].keys() & self.shared.keys() and _INTERPRETED.search(node.expression))
        ]

    def _live(self) -> dict[str, str]:
        needed = set(self.outputs).union(*(self.inputs[name] for name in self.pending))
        return {name: place for name, place in self.places.items() if name in needed}

    def _join(self, names: list[str]) -> None:
        live = self._live().values()
        fits = self.spent + _cost(live) + len(live) + len(names) * (_JOIN_COST + _MATCH_COST) <= _METHOD_BUDGET
        self._project(pack=not fits, fence=not fits)
        joins: list[str] = []
        tables: dict[Table, str] = {}
        for name in names:
            key, _, table, _ = self.pending[name]
            cost = _JOIN_COST + _cost([self.placed(key)])
            if joins and self.spent + cost + len(joins) * _MATCH_COST > _METHOD_BUDGET:
                break
            assert table
            self.spent += cost
            view = tables.setdefault(table, f"table{len(tables)}")
            joins.append(f"LEFT JOIN {{{view}}} AS t{name}(k{name}, {name}) ON {self.placed(key)} = k{name}")
            self.places[name] = name
            del self.pending[name]
        # In one statement, as each call of `join` would analyse the whole plan again.
        views: dict[str, Any] = {view: table().hint("broadcast") for table, view in tables.items()}
        self.data = self.data.sparkSession.sql(f"SELECT * FROM {{data}} {' '.join(joins)}", data=self.data, **views)
        if ready := [name for name in self._ready(look_ups=False) if not self.pending[name].is_shared]:
            self._place(ready)
            self._project(pack=True)

    def _project(self, pack: bool = False, fence: bool = False) -> None:
        live = self._live()
        text = " ".join(live.values())
        repeated = [self.places[name] for name in self.shared if text.count(self.places[name]) > 1]
        self.places, self.shared = {}, {}
        columns: dict[str, str] = {}
        by_kind: dict[str, dict[str, str]] = defaultdict(dict)
        for name, place in live.items():
            if packed := re.fullmatch(r"(_v[0-9]+)\[[0-9]+\]", place):
                columns[packed[1]], self.places[name] = packed[1], place
            else:
                by_kind[self.kinds[name]][name] = place
        for kind, members in by_kind.items():
            if pack and kind in _PACKABLE and len(members) >= _FEWEST_TO_PACK:
                columns[array := fresh_name()] = sql.call("array", members.values())
                self.places |= {name: f"{array}[{position}]" for position, name in enumerate(members)}
            else:
                columns |= members
                self.places |= {name: name for name in members}
        if fence or repeated or self._overflows(columns.values()):
            columns["_fence"] = self._next_fence(repeated)
            self.is_fenced, self.spent = True, len(columns)
        else:
            self.spent += _cost(columns.values())
            columns |= {"_fence": "_fence"} if self.is_fenced else {}
        self.data = self.data.selectExpr(*(f"{expression} AS {name}" for name, expression in columns.items()))

    def _overflows(self, expressions: Iterable[str]) -> bool:
        expressions = list(expressions)
        return self.spent + _cost(expressions) + len(expressions) > _METHOD_BUDGET

    def _next_fence(self, shared: Sequence[str] = ()) -> str:
        """Always 0. Spark gives a variable to what it finds twice outside any branch, as `shared` is here."""
        never = f"{_NEVER} AND {sql.call('hash', [*shared, *shared])} = 0" if shared else _NEVER
        return f"IF({never}, {_UNCOMPILABLE}, {'_fence' if self.is_fenced else 0})"


def _cost(expressions: Iterable[str]) -> float:
    return sum(_COSTS.get(token, 1) for text in expressions for token in _TOKEN.findall(text))
