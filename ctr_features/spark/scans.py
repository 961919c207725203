"""Files that share a layout, or a catalog table, as typed rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.errors import FeatureError
from ctr_features.model.schema import Plan, id_columns
from ctr_features.spark.frame import Frame
from ctr_features.spark.nodes import fresh_name
from ctr_features.spark.rows import Rows, table_cells, typed_rows
from ctr_features.spark.values import Cell, Check, first_kind

POSITION = f"(monotonically_increasing_id() & {2**33 - 1})"  # of a row in its partition
SPLIT = "concat(input_file_block_start(), ' ', input_file_name())"
# Kinds of line, besides a row and a bad row. The second cannot be read apart from the other lines of its file.
HEADING, ENTANGLED = "H", "Q"


class Cells(NamedTuple):
    frame: Frame
    cells: dict[str, Cell]
    checks: list[Check]
    text: str  # the whole row, for a message
    line: str  # the position in the split, counting headers and empty lines
    is_unusual: str = "false"  # the line has a quote, or is not UTF-8


@dataclass(frozen=True)
class Scan:
    """Parquet or ORC files, or a table."""

    data: DataFrame
    name: str

    def cells(self, plan: Plan, all_usual: bool) -> Cells:
        """`all_usual` says that an earlier pass found no bad row and no unusual line, which spares this one looking."""
        text, line = fresh_name(), fresh_name()
        extra = [F.expr("CAST(struct(*) AS STRING)").alias(text), F.expr(POSITION).alias(line)]
        data, cells = table_cells(self.data, self.name, plan.input, (column.name for column in plan.columns), extra)
        return Cells(Frame(data), cells, [], text, line)


class Reading(NamedTuple):
    rows: Rows
    origin: str  # names the split, on the first row of each
    is_unusual: str


def read_scans(scans: Sequence[Scan], plan: Plan, needs_label: bool, all_usual: bool) -> Reading:
    first_split = f"IF({POSITION} = 0, {SPLIT}, NULL)"
    readings = [read_scan(scan, plan, needs_label, first_split, all_usual) for scan in scans]
    if len(readings) == 1:
        [(rows, origin, found)] = readings
        return Reading(rows, origin, found.is_unusual)
    label, kind, origin = fresh_name(), fresh_name(), fresh_name()
    names = {column.name: fresh_name() for column in plan.columns}
    parts = [
        rows.frame.select([rows.signed_label, first_kind(rows.checks), split, *map(rows.values.__getitem__, names)])
        for rows, split, _ in readings
    ]
    while len(parts) > 1:
        parts.append(parts.pop(0).union(parts.pop(0)))
    frame = Frame(parts[0].toDF(label, kind, origin, *names.values()))
    # It has no reason, as reasons are found by reading the scans one by one.
    return Reading(
        Rows(frame, names, label, [Check(f"{kind} IS NOT NULL", "''", kind)], id_columns(plan)), origin, "true"
    )


def read_scan(
    scan: Scan, plan: Plan, needs_label: bool, split: str, all_usual: bool = False
) -> tuple[Rows, str, Cells]:
    found = scan.cells(plan, all_usual)
    if needs_label and plan.input.label not in found.cells:
        raise FeatureError(
            f"{scan.name} has no labels (no column {plan.input.label!r}), so it cannot be trained on. "
            "Give it as --test, or name its label with --set input.label=NAME."
        )
    frame, origin = found.frame.pinned(split)
    return typed_rows(frame, found.cells, plan, needs_label, found.checks), origin, found
