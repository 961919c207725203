"""Lines of delimited text or JSON, as cells."""

from dataclasses import dataclass

from pyspark.sql import functions as F

from ctr_features import limits, sql
from ctr_features.logs.cells import CELLS_ADVICE, OPEN_QUOTE, Dialect
from ctr_features.logs.heads import NOT_UTF8, TOO_LONG
from ctr_features.logs.json_lines import NOT_JSON, JsonLayout
from ctr_features.logs.layout import EMPTY_ROW, REPEATED_HEADING, Layout
from ctr_features.model.schema import Plan
from ctr_features.spark.frame import Frame
from ctr_features.spark.json_values import JsonLine
from ctr_features.spark.nodes import fresh_name
from ctr_features.spark.rows import nested_column
from ctr_features.spark.scans import HEADING, OPEN, POSITION, Cells, Scan
from ctr_features.spark.values import JSON, Cell, Check

_WHITE_SPACE = r"[ \t]*"
_QUOTE = sql.literal('"')


@dataclass(frozen=True)
class TextScan(Scan):
    folder_columns: dict[str, str]  # by the recipe's name

    def cells(self, plan: Plan, all_usual: bool) -> Cells:
        text, line = fresh_name(), fresh_name()
        cells = {name: Cell(fresh_name()) for name in self.folder_columns}
        folders = [nested_column((folder,)).alias(cells[name].sql) for name, folder in self.folder_columns.items()]
        data = self.data.select(F.col("value").alias(text), F.expr(POSITION).alias(line), *folders)
        frame = Frame(data.where(f"NOT ({self.is_passed_over(text, line)})"))

        too_long = frame.let(f"octet_length({text}) > {limits.LINE_BYTES}", "boolean")
        # `split` decodes the line, so one that is not UTF-8 comes back changed. It also finds a quote sooner
        # than `contains` does, so the usual line is cleared of both at once.
        is_unusual = "false" if all_usual else frame.let(f"split({text}, {_QUOTE}, 2)[0] <> {text}", "boolean")
        not_utf8 = frame.let(f"{is_unusual} AND split({text}, ',', 1)[0] <> {text}", "boolean")
        found, checks = self.divided(frame, text, is_unusual)
        checks = [_line_check(too_long, TOO_LONG), _line_check(not_utf8, NOT_UTF8), *checks]
        return Cells(frame, found | cells, checks, text, line, is_unusual)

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
        """`split` on one plain character is faster than Spark's CSV reader, and keeps the line for messages."""
        layout, checks = self.layout, self._line_checks(frame, text)
        arguments = [text, _split_pattern(layout.dialect.separator)]
        if is_unusual == "false":  # every line is known to be whole, so the cells after the last in use stay joined
            arguments.append(str(max(position for _, position in layout.positions) + 2))
        elif layout.dialect.has_quotes:
            *arguments, is_open = _unquoted(frame, text, is_unusual, layout.dialect)
            checks.append(_line_check(is_open, OPEN_QUOTE)._replace(kind=f"'{OPEN}'"))
        parts = frame.share(sql.call("split", arguments), "array<string>")
        cells = {
            name: Cell(frame.share(f"trim(get({parts}, {position}))", "string"), is_trimmed=True)
            for name, position in layout.positions
        }
        width = frame.share(f"size({parts})", "int")
        advice = sql.literal(f" cells, where {layout.width} are expected. {CELLS_ADVICE}")
        return cells, [*checks, Check(f"{width} <> {layout.width}", f"concat('the row has ', {width}, {advice})")]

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
        """The cheap tests spare nearly every line the pattern."""
        is_short = f"octet_length({text}) <= {3 * self.layout.width + 8} OR startswith({text}, ' ')"
        return f"(({is_short}) AND {sql.matches(text, pattern)})"


def _line_check(fails: str, complaint: str) -> Check:
    return Check(fails, sql.literal(f"the line {complaint}"))


def _split_pattern(separator: str) -> str:
    return sql.literal(separator if separator.isalnum() else f"\\{separator}")


def _unquoted(frame: Frame, text: str, has_quotes: str, dialect: Dialect) -> list[str]:
    """A line without its quoting, the pattern that then divides its cells, and whether it leaves a quote open."""
    inside = f'[^"{dialect.mark}]*+'
    cell = f'(?:"{inside}"|{inside})'
    # Most quotes protect nothing, and dropping those is several times faster than what follows.
    needs_quotes = frame.let(
        f"{has_quotes} AND NOT {sql.matches(text, f'{cell}(?:{dialect.mark}{cell})*+')}", "boolean"
    )
    marked = f"concat({text}, {sql.literal(dialect.separator)})"
    is_open = frame.let(f"{needs_quotes} AND {sql.matches(marked, dialect.open_quote_pattern)}", "boolean")
    # Mark each cell's end with \0 and its quoted part with \2 and \3, then undouble the quotes there.
    for pattern, replacement in (
        (dialect.cell_pattern, "\2$1\3$2\0"),
        ('"(")(?=[^\2\3]*+\3)|[\2\3]|\0\\z', "$1"),
    ):
        marked = f"regexp_replace({marked}, {sql.literal(pattern)}, {sql.literal(replacement)})"
    line = sql.case([(needs_quotes, marked), (has_quotes, f"replace({text}, {_QUOTE})")], text)
    divider = f"IF({needs_quotes}, {sql.literal(chr(0))}, {_split_pattern(dialect.separator)})"
    return [frame.let(line, "string"), frame.let(divider, "string"), is_open]
