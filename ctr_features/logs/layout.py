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
from ctr_features.logs.heads import NOT_UTF8, is_filled
from ctr_features.logs.json_lines import JsonLayout, is_json, json_layout
from ctr_features.logs.names import find_paths
from ctr_features.logs.records import SEPARATORS, Dialect, Records
from ctr_features.model.schema import Column, Input, fold_name
from ctr_features.model.values import is_label, value_reader

CELLS_ADVICE = "Quote any cell that holds the separator or a line break"
REPEATED_HEADING = "repeats the file's header or title, but could be a row. Remove it or, if it is a row, quote a cell"
EMPTY_ROW = (
    "has only separators. In a log with no labels that may be an empty line, or a row whose values are all missing. "
    "Add --set input.empty_rows=skip or --set input.empty_rows=keep"
)
ROW_ID = "Id"  # the name of an id that a file with no header has in front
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
    names: tuple[str, ...] = field(compare=False)  # of all the cells

    @property
    def columns(self) -> list[str]:
        return [name for name, _ in self.positions]


def find_layout(lines: Sequence[str], source: str, settings: Input, columns: Sequence[Column]) -> Layout | JsonLayout:
    if is_json_log(lines, source):
        return json_layout(lines, source, settings, [column.name for column in columns])
    separators = [settings.separator] if settings.separator else SEPARATORS
    heads = [_Head(lines, Dialect(each, settings.quotes), source, settings, columns) for each in separators]
    if settings.header == "auto":
        tops = [(head, top) for top in range(_HEADER_LINES) for head in heads if top < len(head.rows)]
        head, top = max(tops, key=lambda pair: (pair[0].columns_named(pair[1]), len(pair[0].rows[pair[1]])))
        if (named := head.columns_named(top)) and (2 * named > len(columns) or not settings.names):
            return head.with_header(top)
    if not settings.names:
        example = columns[0].name if columns else settings.label
        raise FeatureError(
            f"{source} has no header that names the recipe's columns, such as {example!r}. "
            "Add one, set input.separator if it is unusual, or list the file's columns in input.names."
        )
    return max(heads, key=lambda head: usual_width(head.rows)).without_header()


def is_json_log(lines: Iterable[str], source: str) -> bool:
    first = next(filter(is_filled, lines))
    if first.strip() == "[" or first.lstrip().startswith("[{"):
        raise FeatureError(f"{source} is one JSON array. Write one object to a line, as `jq -c '.[]'` does.")
    return is_json(first)


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


class _Head:
    """The first filled records, as one dialect divides them."""

    def __init__(
        self, lines: Sequence[str], dialect: Dialect, source: str, settings: Input, columns: Sequence[Column]
    ) -> None:
        records = [record for record in Records(lines, dialect) if is_filled(record.text)]
        self.numbers, self.texts, self.rows, _ = map(list, zip(*records, strict=True))
        self.dialect, self.source, self.settings, self.columns = dialect, source, settings, columns
        self.wanted = [column.name for column in columns]
        self._known = {fold_name(name) for name in (settings.label, *self.wanted)}
        self._listed = list(map(fold_name, settings.names))

    def columns_named(self, top: int) -> int:
        """How many of the recipe's columns a record names. One with a label in its place is a row, and names none."""
        cells, names, label = list(map(fold_name, self.rows[top])), self._listed, fold_name(self.settings.label)
        is_row = label in names and len(cells) == len(names) and is_label(cells[names.index(label)], self.settings)
        return 0 if is_row and cells != names else len(self._known.intersection(cells))

    def with_header(self, top: int) -> Layout:
        names, source = self.rows[top], self.source
        if len(names) > limits.COLUMNS:
            raise FeatureError(f"{source} has {len(names):,} columns, past the limit of {limits.COLUMNS:,}. Drop some.")
        if "\ufffd" in "".join(self.texts[: top + 1]):
            raise FeatureError(f"{source}: the header, or a line above it, {NOT_UTF8}.")
        repeats = Counter(map(fold_name, names))
        for name in (self.settings.label, *self.wanted):
            if (count := repeats[fold_name(name)]) > 1:
                raise FeatureError(f"{source} has {count} columns named {name!r}. Rename all but one.")
        rows, width = self.rows[top + 1 :], len(names)
        if len(rows) >= _ENOUGH_ROWS and all(len(row) == width + 1 and not row[-1] for row in rows):
            width += 1  # every row ends in a separator
        positions = self._positions(names)
        for number, cells in zip(self.numbers, self.rows[:top], strict=False):
            if self._has_label(cells, positions) or (any(cells[1:]) and self._could_be_row(cells, width, positions)):
                raise FeatureError(
                    f"{source}, line {number} could be a row, but the header is below it, on line "
                    f"{self.numbers[top]}. Move the header to the top or, if the line is a title, remove it."
                )
        return self._layout(names, width, top + 1)

    def without_header(self) -> Layout:
        rows, width = self.rows, usual_width(self.rows)
        prose = 0
        while prose < len(rows) - 1 and width > 2 and not any(rows[prose][2:]) and _is_prose(self.texts[prose]):
            prose += 1
        # The columns are told from the lines that are surely rows, and then tell what the lines above those are.
        is_numbered = self.settings.header == "auto" and counts_up(rows[prose])
        sure = rows[prose + (is_numbered or self.settings.header == "ignore") :]
        names = self._cell_names([row for row in sure if len(row) == width], width)
        positions = self._positions(names)

        top = next((k for k in range(prose) if self._could_be_row(rows[k], width, positions)), prose)
        first = rows[top]
        if self.settings.header == "auto" and top < prose:
            if not any(first[1:]) and re.search("^#| ", first[0].strip()) and not self._has_label(first, positions):
                raise self._doubt(top, "a title")
        elif is_numbered:
            if width < _TOO_MANY_TO_COUNT_UP and self._could_be_row(first, width, positions):
                raise self._doubt(top, "a header that numbers the columns")
            top += 1
        return self._layout(names, width, top + (self.settings.header == "ignore"))

    def _doubt(self, top: int, what: str) -> FeatureError:
        return FeatureError(
            f"{self.source}, line {self.numbers[top]} could be a row, or {what}. "
            "Add --set input.header=none to read it, or --set input.header=ignore to skip it."
        )

    def _layout(self, names: list[str], width: int, top: int) -> Layout:
        positions, headings = self._positions(names), self.texts[:top]
        above = zip(headings, self.rows, strict=False)
        needs_a_value = self.settings.label in positions or any(column.required for column in self.columns)
        return Layout(
            dialect=self.dialect,
            width=width,
            positions=tuple(positions.items()),
            empty_rows=self.settings.empty_rows or ("skip" if needs_a_value else "refuse"),
            top=self.numbers[top - 1] + len(re.findall(r"\r\n?|\n", headings[-1])) if top else 0,
            headings=tuple(headings),
            could_be_rows=frozenset(text for text, cells in above if self._could_be_row(cells, width, positions)),
            names=tuple(names),
        )

    def _positions(self, names: list[str]) -> dict[str, int]:
        paths = find_paths(dict.fromkeys(names), self.source, self.settings, self.wanted)
        return {name: names.index(path[0]) for name, path in paths.items()}

    def _has_label(self, cells: list[str], positions: dict[str, int]) -> bool:
        position = positions.get(self.settings.label, len(cells))
        return position < len(cells) and is_label(cells[position], self.settings)

    def _could_be_row(self, cells: list[str], width: int, positions: dict[str, int]) -> bool:
        """A line with a label counts even if its other cells are wrong, as a bad row must be reported."""
        if self._has_label(cells, positions):
            return True
        label, nulls = positions.get(self.settings.label), self.settings.null_values
        if len(cells) != width or (label is not None and cells[label].strip() not in ("", *nulls)):
            return False
        try:
            for column in self.columns:
                value_reader(column, self.settings)(cells[positions[column.name]])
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
            return position is not None and all(is_label(row[position], settings) for row in rows)

        has_id = is_sure and len({row[0] for row in rows}) == len(rows) and all(row[0].isdigit() for row in rows)
        id_name = "" if fold_name(ROW_ID) in self._listed else ROW_ID
        if width == len(names):
            return [id_name, *unlabelled] if has_id and label == 0 and not holds_labels(0) else names
        if width == len(unlabelled) and not (is_sure and label != width and holds_labels(label)):
            return unlabelled
        if width == len(names) + 1 and label is not None:
            if has_id and holds_labels(label + 1) and not holds_labels(label):
                return [id_name, *names]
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


def counts_up(cells: list[str]) -> bool:
    """As the header that pandas writes for unnamed columns, with or without one for its index."""
    numbers = cells[1:] if cells[0] == "" else cells
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
