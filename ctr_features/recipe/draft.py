"""Drafts a commented recipe from a sample of a log."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from ctr_features.errors import FeatureError, suggestion
from ctr_features.model.schema import Column, fold_name
from ctr_features.model.values import read_label, value_reader
from ctr_features.recipe.sampling import LogSample, sample_log

_NULL_MARKERS = ["\\N", "NULL", "null", "NA", "N/A", "None", "#N/A"]
_LABEL_WORDS = ["label", "click", "target", "convert", "conversion", "y"]
_NUMBER = Column("", "number")
_FEW_VALUES = 30
_LIST_SEPARATORS = "|;,"


@dataclass(frozen=True)
class Guess:
    column: Column
    role: str  # a key of _FEATURES, or "id" or "unused"
    comment: str


# By role: the name of its table, its settings, and why.
_FEATURES = {
    "category": [
        (
            "categories",
            'kind = "category"\nmin_frequency = 5',
            "Values seen less often than min_frequency share one index.",
        )
    ],
    "count": [("counts", 'kind = "log_squared"', "Whole numbers, in bins that widen as they grow.")],
    "amount": [
        (
            "amounts",
            'kind = "buckets"\nquantiles = 16',
            'Equally full buckets. For a normalised value, use kind = "number".',
        )
    ],
    "time": [("hour_of_day", 'kind = "hour"', "In UTC."), ("weekday", 'kind = "weekday"', "Monday is 0.")],
    "list": [("lists", 'kind = "bag"\nmin_frequency = 5', "Each list as a bag of its items, with an L2 norm of 1.")],
}


def draft(log: str, label: str | None = None) -> str:
    sample = sample_log(log)
    # In a column of words these may be values: NA is also Namibia. Among numbers they cannot be.
    numeric = [cells for cells in sample.columns.values() if _read_all(value_reader(_NUMBER, _NULL_MARKERS), cells)]
    nulls = [
        m for m in _NULL_MARKERS if any(m in cells for cells in (sample.columns.values() if m == "\\N" else numeric))
    ]
    label = _find_label(sample, label, nulls, log)
    guesses = [_guess(name, cells, nulls) for name, cells in sample.columns.items() if name != label and name.strip()]
    if not any(guess.role in _FEATURES for guess in guesses):
        raise FeatureError(f"No column of {log} can be made into a feature. Check its separator and its header.")

    def with_role(role: str) -> list[str]:
        return [guess.column.name for guess in guesses if guess.role == role]

    lines = [
        f"# Drafted from {sample.rows:,} rows of {_quoted(Path(log).name)}. docs/recipes.md has every setting.",
        "",
        "[input]",
        f"label = {_quoted(label)}",
        f"ids = {_quoted(with_role('id'))}  # passed through to the output, and never features",
        f"null_values = {_quoted(nulls)}  # besides an empty cell",
        *([f"names = {_quoted(list(sample.columns))}  # the log has no header"] if not sample.has_header else []),
        *(f"# time = {_quoted(name)}  # to split by time" for name in with_role("time")[:1]),
        "",
        "[columns]",
        *(
            f"{'# ' * (g.role == 'unused')}{_quoted(g.column.name)} = {_declaration(g.column)}  # {g.comment}"
            for g in guesses
        ),
    ]
    for role, tables in _FEATURES.items():
        for name, settings, why in tables if with_role(role) else ():
            lines += ["", f"# {why}", f"[features.{name}]", settings, f"columns = {_quoted(with_role(role))}"]
    lines += [
        "",
        "# Boosted-tree leaves over all of the above.",
        "# [trees]",
        "# count = 30",
        "",
        "# Hold rows out for validation, if you have no --valid log.",
        "# [split]",
        "# valid_fraction = 0.2",
        "",
        "[output]",
        'format = "libffm"  # or libsvm, parquet, indices',
        'indexing = "dense"  # no collisions, and the smallest model',
    ]
    return "\n".join(lines) + "\n"


def _quoted(value: str | list[str]) -> str:
    """JSON's texts and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _declaration(column: Column) -> str:
    detail = {"time": f"format = {_quoted(column.format)}", "list": f"separator = {_quoted(column.separator)}"}
    return f'{{ type = "{column.type}", {detail[column.type]} }}' if column.type in detail else f'"{column.type}"'


def _read_all(read: Callable[[Any], Any], cells: list[Any]) -> list[Any] | None:
    """The values that are not missing, or None if any cell is refused."""
    try:
        return [value for value in map(read, cells) if value not in (None, "", ())]
    except FeatureError:
        return None


def _find_label(sample: LogSample, label: str | None, nulls: list[str], log: str) -> str:
    if label:
        if not (named := [name for name in sample.columns if fold_name(name) == fold_name(label)]):
            raise FeatureError(f"{log} has no column {label!r}. {suggestion(label, sample.columns)}")
        return named[0]
    binary = [name for name, cells in sample.columns.items() if _read_all(lambda c: read_label(c, "", nulls), cells)]
    for word in _LABEL_WORDS:
        pattern = rf"(\b|_){word}(s|ed)?(\b|_)"
        if len(named := [name for name in binary if re.search(pattern, name, re.IGNORECASE)]) == 1:
            return named[0]
    if len(binary) == 1 or (binary and not sample.has_header and binary[0] == next(iter(sample.columns))):
        return binary[0]
    found = f"Several columns could be: {', '.join(binary)}" if binary else "No column holds 0/1, true/false or -1/1"
    raise FeatureError(f"Which column of {log} is the label? {found}. Name it with --label.")


def _guess(name: str, cells: list[Any], nulls: list[str]) -> Guess:
    def read(column: Column) -> list[Any] | None:
        return _read_all(value_reader(column, nulls), cells)

    texts = read(Column(name))
    if texts == []:
        return Guess(Column(name), "unused", "empty in the sample")
    if time := _time_column(name, cells, read):
        return Guess(time, "time", "a time")
    if texts and all(re.match(r"\d{1,2}[/.-]\d{1,2}[/.-]\d{4}", text) for text in texts):
        return Guess(
            Column(name, "time", format="%d/%m/%Y %H:%M"), "unused", "a date: day or month first? Set its format"
        )
    if tags := _list_column(name, cells, texts):
        return Guess(tags, "list", "a list") if read(tags) else Guess(tags, "unused", "not a list of texts")

    is_named_id = bool(re.search(r"(?i:(\b|_)(id|uuid|code|zip))$|[a-z]I[dD]$", name))
    is_padded = any(isinstance(cell, str) and re.match(r"0\d", cell) for cell in cells)
    integers = None if is_padded else read(Column(name, "integer"))
    numbers = None if integers or is_padded or is_named_id else read(Column(name, "number"))
    if numbers and max(map(abs, numbers)) < 2**63:  # a greater one is a long id
        return Guess(Column(name, "number"), "amount", f"from {min(numbers):g} to {max(numbers):g}")
    if texts is None and not integers:
        return Guess(Column(name), "unused", "its values are of no one type")
    values = integers or texts or []
    distinct = len(set(values))
    is_counter = bool(integers) and values == sorted(values)
    if distinct == len(cells) > 20 and (is_named_id or is_counter or not integers):
        return Guess(Column(name), "id", "different in every row")
    if integers and not is_named_id and distinct > _FEW_VALUES:
        return Guess(Column(name, "integer"), "count", f"from {min(values)} to {max(values)}")
    # As an integer, 3 and 3.0 are one value. A later id may not be an integer at all, so it stays text otherwise.
    is_integer = integers and texts != [str(value) for value in integers] and not any(type(c) is bool for c in cells)
    return Guess(Column(name, "integer" if is_integer else "text"), "category", f"{distinct:,} values")


def _time_column(name: str, cells: list[Any], read: Callable[[Column], list[Any] | None]) -> Column | None:
    if any(isinstance(cell, date) for cell in cells) or read(Column(name, "time")):
        return Column(name, "time")
    if re.search(
        r"time|date|hour|epoch|(\b|_)(ts|at)(\b|_)", name, re.IGNORECASE
    ):  # a number is a time only by its name
        for time_format in "YYMMDDHH", "epoch", "epoch_ms", "epoch_us":
            times = read(column := Column(name, "time", format=time_format))
            if times and 0.9e9 < min(times) <= max(times) < 4.1e9:
                return column
    return None


def _list_column(name: str, cells: list[Any], texts: list[str] | None) -> Column | None:
    if any(isinstance(cell, list) for cell in cells) or (
        texts and all(re.fullmatch(r"\[.*\]", text) for text in texts)
    ):
        return Column(name, "list")
    for separator in _LIST_SEPARATORS if texts and not all(re.fullmatch(r"-?[\d.,]+", text) for text in texts) else "":
        lists = [text.split(separator) for text in set(texts or ())]
        # A list's length varies, and its items recur. "Paris, France" has neither.
        items = [item.strip() for each in lists for item in each]
        if (
            len({len(each) for each in lists}) > 1
            and len(items) > 1.2 * len(lists)
            and len(set(items)) < 0.7 * len(items)
        ):
            return Column(name, "list", separator=separator)
    return None
