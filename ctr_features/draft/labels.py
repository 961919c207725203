"""Which column is the label, and which others give it away."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

from ctr_features.draft import names
from ctr_features.draft.cells import Cells
from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.schema import Column, Input, fold_name
from ctr_features.model.values import label_reader

_ENOUGH_CLICKS = 20  # to tell that a column follows the label


def with_label(settings: Input, columns: Sequence[Cells], asked: str | None, log: str) -> Input:
    binary = [cells for cells in columns if cells.values(label_reader(settings))]
    label = _named(columns, asked, log) if asked else _likeliest(columns, binary, settings, log)
    settings = replace(settings, label=label.name)
    signs = label.values(label_reader(settings))
    if not signs:
        if not (numbers := label.read_as(Column("", "number"), settings)):
            shown = ", ".join(repr(cell) for cell, _ in label.counts.most_common(3))
            raise FeatureError(
                f"{log}: {label.name!r} cannot be the label, as it holds {shown:.80}. "
                "A label is 0/1, -1/1, true/false, yes/no or a number."
            )
        return replace(settings, label_threshold=_threshold(numbers))
    return (
        replace(settings, label_threshold=1) if {0, -1} <= signs.keys() and _is_numeric(label, settings) else settings
    )


def gives_label_away(cells: Cells, labels: Sequence[int | None], settings: Input) -> str | None:
    """Why a column seems to be known only after the click."""
    pairs = Counter(zip(cells.in_order, labels, strict=True))
    clicks, others = ({cell for cell, label in pairs if label == wanted} for wanted in (1, 0))
    empty = {None, "", *settings.null_values}
    if min(labels.count(1), labels.count(0)) >= _ENOUGH_CLICKS:
        if others <= empty and not clicks <= empty and sum(pairs[cell, 1] for cell in clicks - empty) >= _ENOUGH_CLICKS:
            return "it is filled only in clicked rows"
        if not clicks & others and len(labels) >= _ENOUGH_CLICKS * len(cells.counts):
            return "it decides the label in every sampled row"
    is_binary = cells.values(label_reader(replace(settings, label_threshold=None)))
    if is_binary and re.fullmatch(f"((is|has|was) )?({names.OUTCOME})", " ".join(names.words(cells.name))):
        return "by its name it is another outcome"
    return None


def _named(columns: Sequence[Cells], asked: str, log: str) -> Cells:
    for spelling in str, names.without_type:
        for cells in columns:
            if fold_name(spelling(cells.name)) == fold_name(asked):
                return cells
    raise FeatureError(f"{log} has no column {asked!r}. {suggestion(asked, (cells.name for cells in columns))}")


def _likeliest(columns: Sequence[Cells], binary: list[Cells], settings: Input, log: str) -> Cells:
    for pattern in names.LABELS:
        exact = [cells for cells in binary if re.fullmatch(pattern, fold_name(names.without_type(cells.name)))]
        if len(named := exact or [cells for cells in binary if names.has_word(cells.name, pattern)]) == 1:
            return named[0]
    for pattern in *names.LABELS[:2], names.RATING:
        exact = [cells for cells in columns if re.fullmatch(pattern, fold_name(names.without_type(cells.name)))]
        if len(exact) == 1 and _is_numeric(exact[0], settings):
            return exact[0]
    binary = [cells for cells in binary if len(cells.counts) > 1] or binary
    if len(binary) == 1 or (settings.names and binary[:1] == [columns[0]]):
        return binary[0]
    listed = ", ".join(cells.name for cells in binary[:20])
    found = f"Several columns could be: {listed}" if binary else "No column holds 0/1, true/false or -1/1"
    choices = f"as column1 to column{len(columns)}" if settings.names else "as the header has it"
    raise FeatureError(f"Which column of {log} is the label? {found}. Name it with --label, {choices}.")


def _is_numeric(cells: Cells, settings: Input) -> bool:
    return bool(cells.read_as(Column("", "number"), settings))


def _threshold(numbers: Counter[float]) -> float:
    """4 of five stars, 1 of a count that is mostly 0, and otherwise the median. Some numbers are always below it."""
    lowest, middle = min(numbers), median_low(numbers.elements())
    if lowest < 4 <= max(numbers) <= 5 and middle > 0:
        return 4
    return middle if middle > lowest else min((number for number in numbers if number > lowest), default=lowest)
