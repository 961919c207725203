"""Works out, from a text file's first lines, where its rows begin and where each column is.

A line is dropped as a title or a header only where it cannot be a row. Where it could be either, the file is refused.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctr_features import limits
from ctr_features.errors import FeatureError
from ctr_features.logs.cells import SEPARATORS, Dialect
from ctr_features.logs.heads import NOT_UTF8, is_filled
from ctr_features.logs.json_lines import JsonLayout, is_json, json_layout
from ctr_features.logs.names import find_paths
from ctr_features.model.schema import Column, Input, fold_name
from ctr_features.model.values import is_label, value_reader

REPEATED_HEADING = "repeats the file's header or title, but could be a row. Remove it or, if it is a row, quote a cell"
EMPTY_ROW = (
    "has only separators. In a log with no labels that may be an empty line, or a row whose values are all missing. "
    "Add --set input.empty_rows=skip or --set input.empty_rows=keep"
)
_HEADER_LINES = 20
_ENOUGH_ROWS = 5  # to tell a column of labels or of ids by its values
_TOO_MANY_TO_COUNT_UP = 8  # no row of this many cells reads 0, 1, 2, ... by chance


@dataclass(frozen=True)
class Layout:
    """Files of equal layouts can be read together."""

    dialect: Dialect
    width: int
    positions: tuple[tuple[str, int], ...]  # by column. The label is left out if the file has none.
    empty_rows: Literal["skip", "keep", "refuse"]
    top: int  # how many lines come before the rows
    # The filled ones among those lines. They come again where files have been joined end to end.
    headings: tuple[str, ...] = field(compare=False)
    could_be_rows: frozenset[str] = field(compare=False)  # of the headings


def find_layout(lines: Sequence[str], source: str, settings: Input, columns: Sequence[Column]) -> Layout | JsonLayout:
    head = _Head(lines, source, settings, columns)
    if is_json(first := head.lines[0]):
        return json_layout(head.lines, source, settings, head.wanted)
    if first.strip() == "[" or first.lstrip().startswith("[{"):
        raise FeatureError(f"{source} is one JSON array. Write one object to a line, as `jq -c '.[]'` does.")
    dialects = [Dialect(separator, settings.quotes) for separator in settings.separator or SEPARATORS]
    if settings.header == "auto" and (header := head.find_header(dialects)):
        return head.with_header(*header)
    if not settings.names:
        raise FeatureError(
            f"{source} has no header that names the recipe's columns, such as {(*head.wanted, settings.label)[0]!r}. "
            "Add one, set input.separator if it is unusual, or list the file's columns in input.names."
        )
    return head.without_header(max(dialects, key=lambda dialect: usual_width(head.lines, dialect)))


def usual_width(lines: Iterable[str], dialect: Dialect) -> int:
    widths = Counter(len(dialect.split(line)) for line in lines)
    return max(widths, key=lambda width: (widths[width], width))


class _Head:
    def __init__(self, lines: Sequence[str], source: str, settings: Input, columns: Sequence[Column]) -> None:
        self.numbers = [number for number, line in enumerate(lines, 1) if is_filled(line)]
        self.lines = [lines[number - 1] for number in self.numbers]
        self.source, self.settings, self.columns = source, settings, columns
        self.wanted = [column.name for column in columns]

    def find_header(self, dialects: list[Dialect]) -> tuple[int, Dialect] | None:
        """The line that names the most columns, and how it is divided."""
        names, label = list(map(fold_name, self.settings.names)), fold_name(self.settings.label)
        known = {label, *map(fold_name, self.wanted)}

        def score(candidate: tuple[int, Dialect]) -> tuple[int, int]:
            cells = list(map(fold_name, candidate[1].split(self.lines[candidate[0]])))
            is_row = label in names and len(cells) == len(names) and is_label(cells[names.index(label)])
            return 0 if is_row and cells != names else len(known.intersection(cells)), len(cells)

        best = max(((top, each) for top in range(len(self.lines[:_HEADER_LINES])) for each in dialects), key=score)
        found, _ = score(best)
        return best if found and (2 * found >= len(known) or not names) else None

    def with_header(self, top: int, dialect: Dialect) -> Layout:
        names, source = dialect.split(self.lines[top]), self.source
        if len(names) > limits.COLUMNS:
            raise FeatureError(f"{source} has {len(names):,} columns, past the limit of {limits.COLUMNS:,}. Drop some.")
        if "\ufffd" in "".join(self.lines[: top + 1]):
            raise FeatureError(f"{source}: the header, or a line above it, {NOT_UTF8}.")
        repeats = Counter(map(fold_name, names))
        for name in (self.settings.label, *self.wanted):
            if (count := repeats[fold_name(name)]) > 1:
                raise FeatureError(f"{source} has {count} columns named {name!r}. Rename all but one.")
        rows = [dialect.split(line) for line in self.lines[top + 1 :]]
        width = len(names)
        if len(rows) >= _ENOUGH_ROWS and all(len(row) == width + 1 and not row[-1] for row in rows):
            width += 1  # every row ends in a separator
        positions = self._positions(names)
        for number, line in zip(self.numbers, self.lines[:top], strict=False):
            cells = dialect.split(line)
            if self._has_label(cells, positions) or (any(cells[1:]) and self._could_be_row(cells, width, positions)):
                raise FeatureError(
                    f"{source}, line {number} could be a row, but the header is below it, on line "
                    f"{self.numbers[top]}. Move the header to the top or, if the line is a title, remove it."
                )
        return self._layout(dialect, width, positions, top + 1)

    def without_header(self, dialect: Dialect) -> Layout:
        rows, width = [dialect.split(line) for line in self.lines], usual_width(self.lines, dialect)
        prose = 0
        while prose < len(rows) - 1 and width > 2 and not any(rows[prose][2:]) and _is_prose(self.lines[prose]):
            prose += 1
        # The columns are told from the lines that are surely rows, and then tell what the lines above those are.
        is_numbered = self.settings.header == "auto" and _counts_up(rows[prose])
        sure = rows[prose + (is_numbered or self.settings.header == "ignore") :]
        positions = self._positions(self._cell_names([row for row in sure if len(row) == width], width))

        top = next((k for k in range(prose) if self._could_be_row(rows[k], width, positions)), prose)
        first = rows[top]
        if self.settings.header == "auto" and top < prose:
            if not any(first[1:]) and re.search("^#| ", first[0].strip()) and not self._has_label(first, positions):
                raise self._doubt(top, "a title")
        elif is_numbered:
            if width < _TOO_MANY_TO_COUNT_UP and self._could_be_row(first, width, positions):
                raise self._doubt(top, "a header that numbers the columns")
            top += 1
        return self._layout(dialect, width, positions, top + (self.settings.header == "ignore"))

    def _doubt(self, top: int, what: str) -> FeatureError:
        return FeatureError(
            f"{self.source}, line {self.numbers[top]} could be a row, or {what}. "
            "Add --set input.header=none to read it, or --set input.header=ignore to skip it."
        )

    def _layout(self, dialect: Dialect, width: int, positions: dict[str, int], top: int) -> Layout:
        headings = tuple(self.lines[:top])
        doubtful = frozenset(line for line in headings if self._could_be_row(dialect.split(line), width, positions))
        needs_a_value = self.settings.label in positions or any(column.required for column in self.columns)
        empty_rows = self.settings.empty_rows or ("skip" if needs_a_value else "refuse")
        lines_above = self.numbers[top - 1] if top else 0
        return Layout(dialect, width, tuple(positions.items()), empty_rows, lines_above, headings, doubtful)

    def _positions(self, names: list[str]) -> dict[str, int]:
        paths = find_paths(dict.fromkeys(names), self.source, self.settings, self.wanted)
        return {name: names.index(path[0]) for name, path in paths.items()}

    def _has_label(self, cells: list[str], positions: dict[str, int]) -> bool:
        position = positions.get(self.settings.label, len(cells))
        return position < len(cells) and is_label(cells[position])

    def _could_be_row(self, cells: list[str], width: int, positions: dict[str, int]) -> bool:
        """A line with a label counts even if its other cells are wrong, as a bad row must be reported."""
        if self._has_label(cells, positions):
            return True
        label, nulls = positions.get(self.settings.label), self.settings.null_values
        if len(cells) != width or (label is not None and cells[label].strip() not in ("", *nulls)):
            return False
        try:
            for column in self.columns:
                value_reader(column, nulls)(cells[positions[column.name]])
        except FeatureError:
            return False
        return True

    def _cell_names(self, rows: list[list[str]], width: int) -> list[str]:
        """Allows for a missing label, and for an id in front, where the values leave no doubt."""
        settings, source = self.settings, self.source
        names = settings.names
        unlabelled = [name for name in names if fold_name(name) != fold_name(settings.label)]
        label = next((position for position, name in enumerate(names) if name not in unlabelled), None)
        is_sure = len(rows) >= _ENOUGH_ROWS

        def holds_labels(position: int | None) -> bool:
            return position is not None and all(is_label(row[position]) for row in rows)

        has_id = is_sure and len({row[0] for row in rows}) == len(rows) and all(row[0].isdigit() for row in rows)
        if width == len(names):
            return ["", *unlabelled] if has_id and label == 0 else names
        if width == len(unlabelled) and not (is_sure and label != width and holds_labels(label)):
            return unlabelled
        if width == len(names) + 1 and label is not None:
            if has_id and holds_labels(label + 1) and not holds_labels(label):
                return ["", *names]
            if is_sure and holds_labels(label) and not any(row[-1] for row in rows):
                return names
        doubt = ", and one of them looks like the label" if width == len(unlabelled) else ""
        raise FeatureError(
            f"{source} has no header and {width} cells to a row{doubt}, but the recipe lists {len(names)}. "
            "Add a header, or name the file's columns in order with --set input.names=[...]. "
            "If the separator is unusual, set input.separator."
        )


def _is_prose(line: str) -> bool:
    return bool(re.match(r'[#"\s]*[^\W\d_]{2}', line))


def _counts_up(cells: list[str]) -> bool:
    """As the header that pandas writes for unnamed columns, with or without one for its index."""
    numbers = cells[1:] if cells[0] == "" else cells
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
