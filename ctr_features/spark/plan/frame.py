"""A DataFrame, and the expressions that may be asked of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from pyspark.sql import DataFrame

from ctr_features.spark import sql
from ctr_features.spark.plan.nodes import NAME, Node, Table, fresh_name, needed
from ctr_features.spark.plan.planner import Planner

_RUN_OF_LOOK_UPS = 13  # half of what one method holds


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

    def where(self, condition: str) -> "Frame":
        """The rows that meet a condition, which may not depend on a look-up."""
        keep = fresh_name()
        data = self.select({keep: condition} | {name: name for name in self.data.columns if NAME.fullmatch(name)})
        return replace(self, data=data.where(keep).drop(keep))

    def pinned(self, expression: str) -> tuple["Frame", str]:
        """Compute an expression that depends on a row's position now, before any later filter."""
        name = fresh_name()
        return replace(self, data=self.data.selectExpr("*", f"{expression} AS {name}")), name

    def select(
        self,
        columns: Mapping[str, str],
        watched: Sequence[str] = (),
        watch: Callable[[DataFrame, list[str]], DataFrame] | None = None,
    ) -> DataFrame:
        """Computes each expression under its name. The names go into SQL, so none may be a user's.

        `watch` may observe the rows through `watched`, before the last projection.
        """
        planner = Planner(self.data, self.nodes, [*columns.values(), *watched])
        planner.compute_all()
        if watch:
            planner.data = watch(planner.data, list(map(planner.placed, watched)))
        return planner.finish(columns)

    def _needs_look_up(self, expression: str) -> bool:
        return any(node.table for node in needed(self.nodes, [expression]).values())

    def _named(self, node: Node) -> str:
        if not node.table and NAME.fullmatch(node.expression):
            return node.expression
        self.nodes[name := fresh_name()] = node
        return name
