"""A sampled column, and how the log as a whole writes its numbers and missing values."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.model.schema import Column, Input
from ctr_features.model.values import DECIMAL, grouped_pattern, value_reader

_is_marker = re.compile(
    r"|-+|\?+|\.|—|–|\\N|\(?(null|none|nil|n\.?a\.?|nat|#?n/a|<na>|missing|unknown|undefined|blank|not set)\)?|#.+[!?]"
    r"|0000-00-00( 00:00:00)?",
    re.IGNORECASE,
).fullmatch
_ALWAYS_MISSING = {"\\N"}
_is_numeric = re.compile(r"[+-]?[0-9][0-9.,:/ '\u00a0\u202f+TZ-]*|" + DECIMAL).fullmatch  # a number or a date
_MOST_STRAY_WORDS = 3


def is_null_marker(cell: str) -> bool:
    return bool(_is_marker(cell))


class Cells:
    """A column's sample. Its distinct cells are read once for each guess."""

    def __init__(self, name: str, cells: Sequence[Any]) -> None:
        self.name, self.in_order = name, cells
        self.counts = Counter(cells)

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells that are text, and not empty."""
        return [text for cell in self.counts if isinstance(cell, str) and (text := cell.strip(" "))]

    def values(self, read: Callable[[Any], Any]) -> Counter[Any] | None:
        """The rows of each value that is not missing, or None if any cell is refused."""
        values: Counter[Any] = Counter()
        try:
            for cell, rows in self.counts.items():
                if (value := read(cell)) not in (None, "", ()):
                    values[value] += rows
        except FeatureError:
            return None
        return values

    def read_as(self, column: Column, settings: Input) -> Counter[Any] | None:
        return self.values(value_reader(column, settings))


def with_notation(settings: Input, columns: Sequence[Cells]) -> tuple[Input, str | None]:
    """The settings with the log's null markers and number marks, and what is in doubt about those marks."""
    nulls = sorted({marker for cells in columns for marker in _null_markers(cells)})
    settings = replace(settings, null_values=nulls)
    marked = [
        cells for cells in columns if any(re.search("[0-9][.,' \u00a0\u202f][0-9]", t) for t in cells.texts[:2000])
    ]
    marks = [(".", None), (".", ","), (",", None), (",", "."), (",", " "), (".", " "), (".", "'")]
    notations = [replace(settings, decimal=decimal, thousands=thousands) for decimal, thousands in marks]  # type: ignore[arg-type]
    numbers = [sum(bool(cells.read_as(Column("", "number"), each)) for cells in marked) for each in notations]
    best, *as_good = (each for each, found in zip(notations, numbers, strict=True) if found == max(numbers))
    if best.thousands and any(other.decimal == best.thousands for other in as_good):
        example = next(t for cells in marked for t in cells.texts if re.fullmatch(grouped_pattern(best), t))
        return best, f"unsure: {example} could also be a fraction. If it is, make this input.decimal"
    return best, None


def _null_markers(cells: Cells) -> Iterable[str]:
    """Among words a marker may be a value, as NA is Namibia. Among numbers or dates it cannot be."""
    words = [text for text in cells.texts if is_null_marker(text) or not _is_numeric(text)]
    markers, strays = list(filter(is_null_marker, words)), [word for word in words if not is_null_marker(word)]
    others = sum(cell is not None and cell != "" for cell in cells.counts) - len(words)
    are_strays_markers = others > 20 * len(strays) and len(strays) <= _MOST_STRAY_WORDS
    if others and not strays:
        return markers
    if are_strays_markers and not any(re.search(r"\d|^(?i:nan|-?inf)", word) for word in strays):
        return words
    return _ALWAYS_MISSING.intersection(markers)
