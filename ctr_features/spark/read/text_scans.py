"""Lines of delimited text or JSON, as cells."""

from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import functions as F

from ctr_features import limits
from ctr_features.logs.heads import NOT_UTF8, TOO_LONG
from ctr_features.logs.json_lines import NOT_JSON, JsonLayout
from ctr_features.logs.layout import CELLS_ADVICE, EMPTY_ROW, REPEATED_HEADING, Layout
from ctr_features.logs.records import Dialect
from ctr_features.model.schema import Spec
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.read.scans import ENTANGLED, HEADING, POSITION, Cells, Scan
from ctr_features.spark.sql.cells import JSON, Cell, Check
from ctr_features.spark.sql.json_values import JsonLine
from ctr_features.spark.sql.rows import nested_column

_WHITE_SPACE = r"[ \t]*"
_QUOTE = sql.literal('"')
_ENTANGLED = f"'{ENTANGLED}'"


@dataclass(frozen=True)
class TextScan(Scan):
    folder_columns: dict[str, str]  # by the recipe's name

    def cells(self, spec: Spec, all_usual: bool) -> Cells:
        frame, text, line, cells = self.lines()
        too_long = frame.let(f"octet_length({text}) > {limits.LINE_BYTES}", "boolean")
        # `split` decodes the line, so one that is not UTF-8 comes back changed. It also finds a quote sooner
        # than `contains` does, so the usual line is cleared of both at once.
        is_unusual = "false" if all_usual else frame.let(f"split({text}, {_QUOTE}, 2)[0] <> {text}", "boolean")
        not_utf8 = frame.let(f"{is_unusual} AND split({text}, ',', 1)[0] <> {text}", "boolean")
        found, checks = self.divided(frame, text, is_unusual)
        checks = [_line_check(too_long, TOO_LONG), _line_check(not_utf8, NOT_UTF8), *checks]
        checks.sort(key=lambda check: check.kind != _ENTANGLED)  # such a line may not be skipped as a bad row
        return Cells(frame, found | cells, checks, text, line, is_unusual)

    def lines(self) -> tuple[Frame, str, str, dict[str, Cell]]:
        """The lines that may be rows: each one's text, its position, and the cells that its folders give."""
        text, line = fresh_name(), fresh_name()
        cells = {name: Cell(fresh_name()) for name in self.folder_columns}
        folders = [nested_column((folder,)).alias(cells[name].sql) for name, folder in self.folder_columns.items()]
        data = self.data.select(F.col("value").alias(text), F.expr(POSITION).alias(line), *folders)
        return Frame(data.where(f"NOT ({self.is_passed_over(text, line)})")), text, line, cells

    def is_passed_over(self, text: str, line: str) -> str:
        """Whether a line is blank, or above the file's rows."""
        raise NotImplementedError

    def divided(self, frame: Frame, text: str, is_unusual: str) -> tuple[dict[str, Cell], list[Check]]:
        raise NotImplementedError


@dataclass(frozen=True)
class JsonScan(TextScan):
    layout: JsonLayout

    def is_passed_over(self, text: str, line: str) -> str:
        return f"NOT startswith({text}, {sql.literal('{')}) AND {sql.matches(text, _WHITE_SPACE)}"

    def divided(self, frame: Frame, text: str, is_unusual: str) -> tuple[dict[str, Cell], list[Check]]:
        parsed = JsonLine(frame, text)
        cells = {name: Cell(parsed.cell(paths), JSON) for name, paths in self.layout.paths}
        return cells, [_line_check(frame.let(f"{parsed.whole} IS NULL", "boolean"), NOT_JSON)]


@dataclass(frozen=True)
class DelimitedScan(TextScan):
    layout: Layout

    def is_passed_over(self, text: str, line: str) -> str:
        is_blank = self._is_short_and(text, self.layout.dialect.blank_pattern)
        if self.layout.empty_rows != "skip":
            is_blank += f" AND NOT {self._is_empty_row(text)}"
        return f"{is_blank} OR {line} < {self.layout.top} AND input_file_block_start() = 0"

    def divided(self, frame: Frame, text: str, is_unusual: str) -> tuple[dict[str, Cell], list[Check]]:
        """The line's cells, by `split`. That is faster than Spark's CSV reader, and keeps the line for messages."""
        layout, checks = self.layout, self._line_checks(frame, text)
        arguments = [text, sql.literal(layout.dialect.separator_pattern)]
        if is_unusual == "false":  # every line is known to be whole, so the cells after the last in use stay joined
            arguments.append(str(max(position for _, position in layout.positions) + 2))
        parts = frame.share(sql.call("split", arguments), "array<string>")
        width = frame.share(f"size({parts})", "int")
        cells = {name: f"get({parts}, {position})" for name, position in layout.positions}
        if is_unusual != "false" and layout.dialect.quotes:
            quoted = _quoted_line(frame, text, is_unusual, layout)
            checks.append(Check(quoted.is_entangled, "''", _ENTANGLED))
            width = frame.share(f"IF({is_unusual}, {quoted.width}, {width})", "int")
            for name, position in layout.positions:
                cells[name] = f"IF({quoted.record} IS NULL, {cells[name]}, coalesce({quoted.record}.c{position}, ''))"
        trimmed = {name: Cell(frame.share(f"trim({cell})", "string"), is_trimmed=True) for name, cell in cells.items()}
        advice = sql.literal(f" cells, where {layout.width} are expected. {CELLS_ADVICE}")
        return trimmed, [*checks, Check(f"{width} <> {layout.width}", f"concat('the row has ', {width}, {advice})")]

    def _line_checks(self, frame: Frame, text: str) -> list[Check]:
        layout, checks = self.layout, []
        if doubtful := sorted(layout.could_be_rows):
            checks.append(_line_check(frame.let(sql.among(text, doubtful), "boolean"), REPEATED_HEADING))
        if headings := sorted(set(layout.headings)):
            checks.append(Check(frame.let(sql.among(text, headings), "boolean"), "''", f"'{HEADING}'"))
        if layout.empty_rows == "refuse":
            checks.append(_line_check(frame.let(self._is_empty_row(text), "boolean"), EMPTY_ROW))
        return checks

    def _is_empty_row(self, text: str) -> str:
        return self._is_short_and(text, self.layout.dialect.empty_row_pattern(self.layout.width))

    def _is_short_and(self, text: str, pattern: str) -> str:
        """Whether a line is short and matches a pattern. Nearly every line fails the first test, which is cheap."""
        longest = (2 + len(self.layout.dialect.separator)) * self.layout.width + 8
        is_short = f"octet_length({text}) <= {longest} OR startswith({text}, ' ')"
        return f"(({is_short}) AND {sql.matches(text, pattern)})"


def _line_check(fails: str, complaint: str) -> Check:
    return Check(fails, sql.literal(f"the line {complaint}"))


def _sure_cell_pattern(dialect: Dialect) -> str:
    """A cell that every CSV parser reads alike. Spark's gives meanings of its own to U+0000 and U+FFFF."""
    separator = dialect.separator_pattern
    inside = {
        True: r'[^"\\\x00\uffff]++|""|\\\\|\\(?!")',  # only the whole file can tell what \" means
        "doubled": r'[^"\x00\uffff]++|""',
        "backslash": r'[^"\\\x00\uffff]++|\\["\\]',
    }[dialect.quotes]
    is_long = len(dialect.separator) > 1
    bare = rf"(?:(?!{separator})[^\x00\uffff])*+" if is_long else rf"[^{separator}\x00\uffff]*+"
    padding = "" if dialect.separator == " " else f"(?:(?!{separator}) )*+"
    return f'(?>"(?:{inside})*+"|(?!{padding}"){bare})'


class _QuotedLine(NamedTuple):
    record: str  # a struct of the cells c0, c1, ..., or null if the line has no quote or is no whole row
    width: str
    is_entangled: str


def _quoted_line(frame: Frame, text: str, has_quote: str, layout: Layout) -> _QuotedLine:
    """Spark's CSV parser gives the cells. The patterns only say on which lines it can be trusted."""
    dialect = layout.dialect
    cell, separator = _sure_cell_pattern(dialect), dialect.separator_pattern
    is_row = sql.matches(text, f"{cell}(?:{separator}{cell}){{{layout.width - 1}}}")
    options = {
        "sep": dialect.separator.replace("\\", "\\\\"),
        "escape": "\\" if dialect.quotes == "backslash" else '"',
        "nullValue": "\uffff",
    }
    options_sql = sql.call("map", (sql.literal(word) for pair in options.items() for word in pair))
    schema = ", ".join(f"c{position} STRING" for position in range(layout.width))
    record = frame.let(f"IF({has_quote} AND {is_row}, from_csv({text}, '{schema}', {options_sql}), NULL)", "struct")

    counted = f"regexp_count(concat({text}, {sql.literal(dialect.separator)}), {sql.literal(cell + separator)})"
    is_sure = sql.matches(text, f"{cell}(?:{separator}{cell})*+")
    width = sql.case([(f"NOT {has_quote} OR {record} IS NOT NULL", str(layout.width)), (is_sure, counted)])
    width = frame.let(width, "int")
    return _QuotedLine(record, width, f"{width} IS NULL")
