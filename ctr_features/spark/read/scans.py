"""Files that share a layout, or a catalog table, as typed rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.job.log import no_labels
from ctr_features.model.schema import Spec, id_columns
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql.cells import Cell, Check, first_kind
from ctr_features.spark.sql.rows import Rows, table_cells, typed_rows

PARTITION_SHIFT = 33  # in `monotonically_increasing_id`
POSITION = f"(monotonically_increasing_id() & {2**PARTITION_SHIFT - 1})"  # of a row in its partition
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

    def cells(self, spec: Spec, all_usual: bool) -> Cells:
        """Each row's cells. With `all_usual`, an earlier pass found no bad row or quote, so none is looked for."""
        text, line = fresh_name(), fresh_name()
        extra = [F.expr("CAST(struct(*) AS STRING)").alias(text), F.expr(POSITION).alias(line)]
        data, cells = table_cells(self.data, self.name, spec.input, (column.name for column in spec.columns), extra)
        return Cells(Frame(data), cells, [], text, line)


class Reading(NamedTuple):
    rows: Rows
    origin: str  # names the split, on the first row of each
    is_unusual: str


def read_scans(scans: Sequence[Scan], spec: Spec, needs_label: bool, all_usual: bool) -> Reading:
    first_split = f"IF({POSITION} = 0, {SPLIT}, NULL)"
    readings = [read_scan(scan, spec, needs_label, first_split, all_usual) for scan in scans]
    if len(readings) == 1:
        [(rows, origin, found)] = readings
        return Reading(rows, origin, found.is_unusual)
    label, kind, origin = fresh_name(), fresh_name(), fresh_name()
    names = {column.name: fresh_name() for column in spec.columns}
    parts = [
        rows.frame.select(
            {label: rows.signed_label, kind: first_kind(rows.checks), origin: split}
            | {alias: rows.values[name] for name, alias in names.items()}
        )
        for rows, split, _ in readings
    ]
    while len(parts) > 1:
        parts.append(parts.pop(0).union(parts.pop(0)))
    frame = Frame(parts[0])
    # It has no reason, as reasons are found by reading the scans one by one.
    return Reading(
        Rows(frame, names, label, [Check(f"{kind} IS NOT NULL", "''", kind)], id_columns(spec)), origin, "true"
    )


def read_scan(
    scan: Scan, spec: Spec, needs_label: bool, split: str, all_usual: bool = False
) -> tuple[Rows, str, Cells]:
    found = scan.cells(spec, all_usual)
    if needs_label and spec.input.label not in found.cells:
        raise no_labels(scan.name, spec.input)
    frame, origin = found.frame.pinned(split)
    return typed_rows(frame, found.cells, spec, needs_label, found.checks), origin, found
