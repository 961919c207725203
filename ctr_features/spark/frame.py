"""A DataFrame, and the expressions that may be asked of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from pyspark.sql import DataFrame

from ctr_features import sql
from ctr_features.spark.nodes import NAME, Node, Table, fresh_name, needed
from ctr_features.spark.planner import Planner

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
        keep, columns = fresh_name(), [name for name in self.data.columns if NAME.fullmatch(name)]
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
        plan = Planner(self.data, self.nodes, [*expressions, *watched])
        plan.compute_all()
        if watch:
            plan.data = watch(plan.data, list(map(plan.placed, watched)))
        return plan.finish(expressions)

    def _needs_look_up(self, expression: str) -> bool:
        return any(node.table for node in needed(self.nodes, [expression]).values())

    def _named(self, node: Node) -> str:
        if not node.table and NAME.fullmatch(node.expression):
            return node.expression
        self.nodes[name := fresh_name()] = node
        return name
