"""Typed rows, wherever they came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, MapType, StructType

from ctr_features.job.conditions import Condition, TimeCut
from ctr_features.logs.names import Path, find_paths
from ctr_features.model.schema import Column, Input, Spec, id_columns
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql.cells import Cell, Check, read_column, read_label


@dataclass(frozen=True)
class Rows:
    """Every attribute but `frame` is SQL over it."""

    frame: Frame
    values: dict[str, str]
    signed_label: str  # 1, 0, -1 or null
    checks: list[Check]
    ids: list[Column]  # passed through to the output
    identity: str = "NULL"  # never from the label, and never from the partitioning
    timelines: dict[str, str] = field(default_factory=dict)  # by step, the column of each that they have followed

    @property
    def label(self) -> str:
        return f"CAST({self.signed_label} > 0 AS INT)"

    def where(self, condition: str) -> "Rows":
        return replace(self, frame=self.frame.where(condition))

    def meeting(self, conditions: Iterable[Condition]) -> "Rows":
        return reduce(Rows.where, map(self.test, conditions), self)

    def test(self, condition: Condition) -> str:
        if isinstance(condition, TimeCut):
            test = f"{self.values[condition.column]} >= {condition.time}L"
        else:
            test = f"{sql.uniform(self.identity, condition.seed, condition.purpose)} < {sql.double(condition.share)}"
            test = f"{self.label} = 1 OR {test}" if condition.keeps_clicks else test
        return f"NOT ({test})" if condition.keeps_the_rest else test


def typed_rows(
    frame: Frame, cells: Mapping[str, Cell], spec: Spec, needs_label: bool, checks: Sequence[Check] = ()
) -> Rows:
    label = read_label(frame, cells.get(spec.input.label, Cell("''")), spec.input, needs_label)
    typed = {c.name: read_column(frame, cells[c.name], c, spec.input) for c in spec.columns if c.name in cells}
    checks = [*checks, *label.checks, *(check for column in typed.values() for check in column.checks)]
    return Rows(
        frame,
        {name: column.value for name, column in typed.items()},
        frame.share(label.value, "int"),
        checks,
        id_columns(spec),
    )


def table_cells(
    data: DataFrame, source: str, settings: Input, wanted: Iterable[str], extra: Sequence[SparkColumn] = ()
) -> tuple[DataFrame, dict[str, Cell]]:
    """A table's columns under safe names, followed by `extra`."""
    wanted = list(wanted)
    shape = _shape(data.schema, wanted)
    paths = find_paths(shape, source, settings, wanted)
    names = {name: fresh_name() for name in paths}
    selected = data.select(*(nested_column(path).alias(names[name]) for name, path in paths.items()), *extra)
    types = dict(selected.dtypes)
    return selected, {name: Cell(names[name], types[names[name]]) for name in paths}


def nested_column(path: Path) -> SparkColumn:
    column = F.col(f"`{path[0].replace('`', '``')}`")
    for key in path[1:]:
        column = column[key]
    return column


def _shape(kind: DataType, wanted: list[str]) -> Any:
    """Nested names, as `find_paths` takes them. A map is taken to have whichever keys are wanted."""
    if isinstance(kind, MapType):
        return dict.fromkeys(name.rpartition(".")[2] for name in wanted)
    return {each.name: _shape(each.dataType, wanted) for each in kind} if isinstance(kind, StructType) else None
