"""Arranges nodes into projections and joins whose generated code stays fast.

The JVM never compiles a method of over 8,000 bytes, and whole-stage code generation puts a whole
pipeline in one method. Two things keep methods small, on any session and for any width of recipe:

- A large projection is *fenced* out of whole-stage code. Spark then splits its code into methods.
- Joins are fast only inside whole-stage code, so they run in batches, with all else packed into arrays.

A fence copies every column that crosses it, and texts are slow to copy. So a *shared* node is written out wherever
it is used, and Spark's subexpression elimination keeps it in a variable.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame

from ctr_features.spark import sql
from ctr_features.spark.plan.nodes import NAME, Node, Table, fresh_name, names_in, needed

# In calls and columns, each some 50 bytes of generated code. tests/test_plans.py measures the outcome.
_METHOD_BUDGET = 150
_SCAN_COST = 10
_JOIN_COST = 3
_LOOK_UP_COST = _JOIN_COST + 2  # with its key, and the use of what it finds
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
_PACKABLE = {"string", "int", "bigint", "double", "boolean"}
_FEWEST_TO_PACK = 5
_INTERPRETED = re.compile(r"->|from_json\(|from_csv\(")  # these would compute a shared node anew
_NEVER = "spark_partition_id() < 0"
# No Spark from 3.5 to 4.3 generates code for `zip_with`. It is not deterministic, so Spark keeps its projection apart.
_UNCOMPILABLE = "size(zip_with(array(spark_partition_id()), array(0), (one, other) -> one))"


class Planner:
    """Adds to `data` until it holds every node that `outputs` name."""

    def __init__(self, data: DataFrame, nodes: Mapping[str, Node], outputs: Sequence[str]) -> None:
        self.data = data
        self.outputs = names_in(outputs)
        self.pending = needed(nodes, outputs)
        self.inputs = {name: names_in([node.expression]) for name, node in self.pending.items()}
        self.kinds = dict(data.dtypes) | {name: node.kind for name, node in self.pending.items()}
        self.places = {name: name for name in data.columns}  # as SQL over `data`
        self.shared: dict[str, None] = {}  # the shared nodes placed since the last projection
        self.spent: float = _SCAN_COST
        self.is_fenced = False

    def compute_all(self) -> None:
        while self.pending:
            while shared := [name for name in self._ready() if self.pending[name].is_shared]:
                self._place(shared)
                self.shared |= dict.fromkeys(shared)
            self._place(self._ready())
            if self._ready() or not self._ready(look_ups=True):
                self._project()
            else:
                self._join(self._ready(look_ups=True))

    def placed(self, expression: str) -> str:
        return NAME.sub(lambda match: self.places[match[0]], expression)

    def finish(self, named: Mapping[str, str]) -> DataFrame:
        columns = list(map(self.placed, named.values()))
        # A fence is pruned, like any column, unless the output depends on it.
        if self._overflows(columns):
            columns[0] = f"IF({self._next_fence()} = 0, {columns[0]}, NULL)"
        elif self.is_fenced:
            columns[0] = f"IF(_fence = 0, {columns[0]}, NULL)"
        return self.data.selectExpr(*(f"{column} AS {name}" for name, column in zip(named, columns, strict=True)))

    def _ready(self, look_ups: bool = False) -> list[str]:
        return [
            name
            for name, node in self.pending.items()
            if bool(node.table) == look_ups
            and self.inputs[name].keys() <= self.places.keys()
            and not (self.inputs[name].keys() & self.shared.keys() and _INTERPRETED.search(node.expression))
        ]

    def _place(self, names: list[str]) -> None:
        self.places |= {name: self.placed(self.pending.pop(name).expression) for name in names}

    def _live(self) -> dict[str, str]:
        wanted = set(self.outputs).union(*(self.inputs[name] for name in self.pending))
        return {name: place for name, place in self.places.items() if name in wanted}

    def _join(self, names: list[str]) -> None:
        """As many of the look-ups as fit in one method."""
        live = self._live()
        is_tight = self._overflows(live.values(), len(names) * _LOOK_UP_COST)
        if is_tight:
            others, _ = self._columns(live, pack=True)
            names = names[: max(1, (_METHOD_BUDGET - len(others)) // _LOOK_UP_COST)]
        keys = {name: fresh_name() for name in names}
        for name, key in keys.items():  # in columns of their own, as reading an array takes more code
            self.places[key], self.kinds[key] = self.placed(self.pending[name].expression), "key"
            self.inputs[name] = {key: None}
        self._project(pack=is_tight, fence=is_tight)
        joins: list[str] = []
        tables: dict[Table | None, str] = {}
        for name, key in keys.items():
            view = tables.setdefault(self.pending.pop(name).table, f"table{len(tables)}")
            joins.append(f"LEFT JOIN {{{view}}} AS t{name}(k{name}, {name}) ON {key} = k{name}")
            self.places[name] = name
        self.spent += len(joins) * _JOIN_COST
        # In one statement, as each call of `join` would analyse the whole plan again.
        views: dict[str, Any] = {view: table().hint("broadcast") for table, view in tables.items() if table}
        self.data = self.data.sparkSession.sql(f"SELECT * FROM {{data}} {' '.join(joins)}", data=self.data, **views)
        if users := [name for name in self._ready() if not self.pending[name].is_shared]:
            self._place(users)
            self._project(pack=True)

    def _project(self, pack: bool = False, fence: bool = False) -> None:
        live = self._live()
        text = " ".join(live.values())
        repeated = [self.places[name] for name in self.shared if text.count(self.places[name]) > 1]
        columns, self.places = self._columns(live, pack)
        self.shared = {}
        if fence or repeated or self._overflows(columns.values()):
            columns["_fence"] = self._next_fence(repeated)
            self.is_fenced, self.spent = True, len(columns)
        else:
            self.spent += _cost(columns.values())
            columns |= {"_fence": "_fence"} if self.is_fenced else {}
        self.data = self.data.selectExpr(*(f"{expression} AS {name}" for name, expression in columns.items()))

    def _columns(self, live: Mapping[str, str], pack: bool) -> tuple[dict[str, str], dict[str, str]]:
        """A projection's columns, and each name's place in them. What is in an array stays there."""
        columns, places = {}, {}
        by_kind: dict[str, dict[str, str]] = defaultdict(dict)
        for name, place in live.items():
            if packed := re.fullmatch(r"(_v[0-9]+)\[[0-9]+\]", place):
                columns[packed[1]], places[name] = packed[1], place
            else:
                by_kind[self.kinds[name]][name] = place
        for kind, members in by_kind.items():
            if pack and kind in _PACKABLE and len(members) >= _FEWEST_TO_PACK:
                columns[array := fresh_name()] = sql.call("array", members.values())
                places |= {name: f"{array}[{position}]" for position, name in enumerate(members)}
            else:
                columns |= members
                places |= {name: name for name in members}
        return columns, places

    def _overflows(self, expressions: Iterable[str], more: float = 0) -> bool:
        expressions = list(expressions)
        return self.spent + _cost(expressions) + len(expressions) + more > _METHOD_BUDGET

    def _next_fence(self, shared: Sequence[str] = ()) -> str:
        """An expression that is always 0, and keeps its projection out of whole-stage code.

        It names each of `shared` twice, as Spark computes an expression only once if it finds it twice.
        """
        never = f"{_NEVER} AND {sql.call('hash', [*shared, *shared])} = 0" if shared else _NEVER
        return f"IF({never}, {_UNCOMPILABLE}, {'_fence' if self.is_fenced else 0})"


def _cost(expressions: Iterable[str]) -> float:
    return sum(_COSTS.get(token, 1) for text in expressions for token in _TOKEN.findall(text))
