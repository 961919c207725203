"""Files that share a layout, or a catalog table, as typed rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from ctr_features import layout, limits, sql
from ctr_features.errors import FeatureError
from ctr_features.layout import Layout, Path
from ctr_features.model.schema import Plan, fold_name
from ctr_features.spark.files import Source
from ctr_features.spark.frame import Frame
from ctr_features.spark.nodes import fresh_name
from ctr_features.spark.rows import Rows, nested_column, table_cells, typed_rows
from ctr_features.spark.storage import unglobbed
from ctr_features.spark.values import Cell, Check, first_reason

POSITION = f"(monotonically_increasing_id() & {2**33 - 1})"  # of a row in its partition
SPLIT = "concat(input_file_block_start(), ' ', input_file_name())"
_QUOTE = sql.literal('"')
_BROKEN = "_ctr_features_broken"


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


@dataclass(frozen=True)
class TextScan(Scan):
    layout: Layout
    folder_columns: dict[str, str]  # by the recipe's name

    def cells(self, plan: Plan, all_usual: bool) -> Cells:
        text, line = fresh_name(), fresh_name()
        cells = {name: Cell(fresh_name()) for name in self.folder_columns}
        folders = [nested_column((folder,)).alias(cells[name].sql) for name, folder in self.folder_columns.items()]
        data = self.data.select(F.col("value").alias(text), F.expr(POSITION).alias(line), *folders)
        # The cheap tests spare nearly every line the pattern.
        is_blank = f"(octet_length({text}) <= {3 * self.layout.width + 8} OR startswith({text}, ' '))"
        is_blank += f" AND {sql.matches(text, layout.blank_pattern(self.layout.separator))}"
        is_heading = [f"{text} = {sql.literal(heading)}" for heading in sorted(self.layout.headings)]
        if len(is_heading) > 4:
            is_heading = [sql.among(text, sorted(self.layout.headings))]
        frame = Frame(data.where(f"NOT ({' OR '.join([is_blank, *is_heading])})"))

        too_long = frame.let(f"octet_length({text}) > {limits.LINE_BYTES}", "boolean")
        checks = [Check(too_long, sql.literal(f"the line {layout.TOO_LONG}"))]
        # `split` decodes the line, so one that is not UTF-8 comes back changed. It also finds a quote sooner
        # than `contains` does, so the usual line is cleared of both at once.
        is_unusual = "false" if all_usual else frame.let(f"split({text}, {_QUOTE}, 2)[0] <> {text}", "boolean")
        not_utf8 = frame.let(f"{is_unusual} AND split({text}, ',', 1)[0] <> {text}", "boolean")
        checks.append(Check(not_utf8, sql.literal(f"the line {layout.NOT_UTF8}")))
        if self.layout.separator:
            found, check = self._delimited(frame, text, is_unusual, self.layout.separator)
        else:
            frame, found, check = self._json(frame, text)
        return Cells(frame, cells | found, [*checks, check], text, line, is_unusual)

    def _delimited(self, frame: Frame, text: str, is_unusual: str, separator: str) -> tuple[dict[str, Cell], Check]:
        """`split` on one plain character is faster than Spark's CSV reader, and keeps the line for messages."""
        if is_unusual == "false":  # every line is known to be whole, so the cells after the last in use stay joined
            last = max(position for _, (position,) in self.layout.paths)
            arguments = [text, _split_pattern(separator), str(last + 2)]
        else:
            arguments = _unquoted(frame, text, is_unusual, separator)
        parts = frame.share(sql.call("split", arguments), "array<string>")
        cells = {
            name: Cell(frame.share(f"trim(get({parts}, {position}))", "string"), is_trimmed=True)
            for name, (position,) in self.layout.paths
        }
        width = frame.share(f"size({parts})", "int")
        advice = sql.literal(f" cells, where {self.layout.width} are expected. {layout.CELLS_ADVICE}")
        return cells, Check(f"{width} <> {self.layout.width}", f"concat('the row has ', {width}, {advice})")

    def _json(self, frame: Frame, text: str) -> tuple[Frame, dict[str, Cell], Check]:
        paths = dict(self.layout.paths) | {_BROKEN: (_BROKEN,)}
        parsed, names = fresh_name(), {name: fresh_name() for name in paths}
        options = {"columnNameOfCorruptRecord": _BROKEN}
        data = frame.data.withColumn(parsed, F.from_json(text, _all_strings(list(paths.values())), options))
        values = [nested_column((parsed, *path)).alias(names[name]) for name, path in paths.items()]
        check = Check(f"{names.pop(_BROKEN)} IS NOT NULL", sql.literal(f"the line {layout.NOT_JSON}"))
        return (
            replace(frame, data=data.select(*frame.data.columns, *values)),
            {name: Cell(names[name]) for name in names},
            check,
        )


def _split_pattern(separator: str) -> str:
    return sql.literal(separator if separator.isalnum() else f"\\{separator}")


def _unquoted(frame: Frame, text: str, has_quotes: str, separator: str) -> list[str]:
    """A line without its quoting, and the pattern that then divides its cells."""
    inside = f'[^"\\u{ord(separator):04x}]*+'
    cell = f'(?:"{inside}"|{inside})'
    # Most quotes protect nothing, and dropping those is several times faster than what follows.
    needs_quotes = frame.let(
        f"{has_quotes} AND NOT {sql.matches(text, f'{cell}(?:{re.escape(separator)}{cell})*+')}", "boolean"
    )
    # Mark each cell's end with \0 and its quoted part with \2 and \3, then undouble the quotes there.
    marked = f"concat({text}, {sql.literal(separator)})"
    for pattern, replacement in (
        (layout.cell_pattern(separator), "\2$1\3$2\0"),
        ('"(")(?=[^\2\3]*+\3)|[\2\3]|\0\\z', "$1"),
    ):
        marked = f"regexp_replace({marked}, {sql.literal(pattern)}, {sql.literal(replacement)})"
    line = sql.case([(needs_quotes, marked), (has_quotes, f"replace({text}, {_QUOTE})")], text)
    divider = f"IF({needs_quotes}, {sql.literal(chr(0))}, {_split_pattern(separator)})"
    return [frame.let(line, "string"), frame.let(divider, "string")]


def _all_strings(paths: Sequence[Path]) -> StructType:
    """Values are read as text, so that one rule types them, and a long id keeps its digits."""
    inner: dict[str, list[Path]] = defaultdict(list)
    for key, *rest in paths:
        inner[key] += [tuple(rest)] if rest else []
    return StructType([StructField(key, _all_strings(rest) if rest else StringType()) for key, rest in inner.items()])


def file_scans(spark: SparkSession, sources: Sequence[Source], plan: Plan) -> list[Scan]:
    groups: dict[tuple[Any, ...], list[Source]] = defaultdict(list)
    headings: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    wanted = {fold_name(name): name for name in (plan.input.label, *(column.name for column in plan.columns))}
    for source in sources:
        base, folders = source.partition_folders
        keys = [unquote(folder.partition("=")[0]) for folder in folders.split("/")[1:]]
        from_folders = {wanted[fold_name(key)]: key for key in keys if fold_name(key) in wanted}
        shape: Any = source.head[0]
        if source.kind == "text":
            in_file = [column.name for column in plan.columns if column.name not in from_folders]
            shape = layout.find_layout(source.head, source.name, plan.input, in_file)
        group = source.kind, shape, tuple(from_folders.items()), (base, *keys) if from_folders else ()
        groups[group].append(source)
        headings[group].update(getattr(shape, "headings", ()))

    scans: list[Scan] = []
    for group, members in groups.items():
        kind, shape, folder_columns, partitioning = group
        options = {"basePath": partitioning[0]} if partitioning else {}
        data = spark.read.load([unglobbed(source.path) for source in members], kind, **options)
        if kind == "text":
            shape = replace(shape, headings=frozenset(headings[group]))
            scans.append(TextScan(data, members[0].name, shape, dict(folder_columns)))
        else:
            scans.append(Scan(_with_nanosecond_times(data, shape), members[0].name))
    return scans


def _with_nanosecond_times(data: DataFrame, parquet_schema: str) -> DataFrame:
    """pandas writes times in nanoseconds, which Spark reads as plain integers."""
    for name in re.findall(r"^  \w+ int64 (.+) \(TIMESTAMP\(NANOS", parquet_schema, re.MULTILINE):
        if dict(data.dtypes).get(name) == "bigint":
            data = data.withColumn(
                name, F.timestamp_micros(F.call_function("div", nested_column((name,)), F.lit(1000)))
            )
    return data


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
    label, reason, origin = fresh_name(), fresh_name(), fresh_name()
    names = {column.name: fresh_name() for column in plan.columns}
    parts = [
        rows.frame.select([rows.signed_label, first_reason(rows.checks), split, *map(rows.values.__getitem__, names)])
        for rows, split, _ in readings
    ]
    while len(parts) > 1:
        parts.append(parts.pop(0).union(parts.pop(0)))
    frame = Frame(parts[0].toDF(label, reason, origin, *names.values()))
    return Reading(Rows(frame, names, label, [Check(f"{reason} IS NOT NULL", reason)]), origin, "true")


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
