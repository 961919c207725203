"""Guesses what a column is, from its name and its values together."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from ctr_features.draft import names
from ctr_features.draft.cells import Cells
from ctr_features.draft.times import find_times
from ctr_features.model.schema import Column, Input

Role = Literal["category", "count", "amount", "time", "date", "list", "id", "unused"]
FEW_VALUES = 30
_ENOUGH_ROWS = 20  # to call a column an id
_LIST_SEPARATORS = "|^;,#\x02 "
_WITH_UNIT = r"[-+(]?[$€£¥]? ?-?[0-9][0-9.,]* ?([$€£¥%]|[A-Za-z]{1,3})?\)?"


@dataclass(frozen=True)
class Guess:
    column: Column
    role: Role
    comment: str
    is_complete: bool = False  # no sampled row lacks it


def guess_column(cells: Cells, settings: Input) -> Guess:
    name, rows = cells.name, len(cells.in_order)
    texts = cells.read_as(Column(name), settings)
    if texts is not None and not texts:
        return Guess(Column(name), "unused", "empty in the sample")
    if times := find_times(cells, settings):
        is_date = all(time % 86400 == 0 for time in times.values) and times.column.format != "YYMMDDHH"
        role: Role = "date" if is_date else "time"
        return Guess(times.column, role, times.doubt or f"a {role}", times.values.total() == rows)

    is_padded = any(re.match(r"0[0-9]", text) for text in cells.texts)
    if not is_padded and (integers := cells.read_as(Column(name, "integer"), settings)):
        return _guess_integers(cells, integers)
    numbers = None if is_padded or names.names_an_id(name) else cells.read_as(Column(name, "number"), settings)
    if numbers and median_low(map(abs, numbers)) < 2**53:  # greater ones are long ids
        return Guess(Column(name, "number"), "amount", f"from {min(numbers):g} to {max(numbers):g}")
    if listed := _guess_list(cells, texts, settings):
        return listed
    if texts is None:
        return Guess(Column(name), "unused", "its values are of no one type")
    return _row_id(cells, texts) or _guess_texts(name, texts)


def _guess_integers(cells: Cells, values: Counter[int]) -> Guess:
    name, low, high = cells.name, min(values), max(values)
    column, span, distinct = Column(name, "integer"), f"from {low} to {high}", _how_many(values)
    is_amount = names.names_an_amount(name) and not names.names_an_id(name)
    is_counter = high - low + 1 == len(values) == len(cells.in_order)
    may_be_row_id = is_counter or names.names_an_id(name) or low > 10**11
    if not is_amount and may_be_row_id and (row_id := _row_id(cells, values)):
        return row_id
    if any(isinstance(cell, bool) for cell in cells.counts):
        return Guess(Column(name), "category", distinct)
    # Most counts are near their least value, and a few are far above it.
    is_skewed = median_low(values.elements()) - low < (high - low) / 10
    as_amount: Role = "count" if is_skewed and low >= -3 else "amount"
    if is_amount:
        return Guess(column, as_amount if len(values) > 3 else "category", span)
    if names.names_an_id(name) or names.names_a_category(name) or len(values) <= FEW_VALUES:
        return Guess(column, "category", distinct)
    if _are_codes(values) or (not is_skewed and values.total() > 3 * len(values) and high - low > 3 * len(values)):
        return Guess(column, "category", f"unsure: {distinct}, taken for codes. If it is an amount, bucket it")
    return Guess(column, as_amount, f"unsure: {span}, taken for an amount. If it is a code, make it a category")


def _are_codes(values: Counter[int]) -> bool:
    """An amount is about as common as its neighbours, unless it is round. A code's neighbours are unrelated to it."""
    spikes = (
        n
        for value, n in values.items()
        if value > 2 and value % 5 and n > 4 + 4 * min(values[value - 1], values[value + 1])
    )
    return sum(spikes) > values.total() / 4


def _row_id(cells: Cells, values: Counter) -> Guess | None:
    """An id of the row or of its request, which never comes again, and so can teach nothing."""
    name, rows = cells.name, len(cells.in_order)
    words = names.words(name)
    is_of_request = names.names_an_id(name) and bool(re.fullmatch(f"({names.ROW_ID})(id)?", "".join(words[-2:])))
    if is_of_request and len(values) > min(FEW_VALUES, rows / 10):
        return Guess(Column(name), "id", "the id of a request")
    is_of_entity = names.names_a_category(name.lower().removesuffix("id")) or names.names_a_category(name)
    if rows > _ENOUGH_ROWS and len(values) > 0.95 * rows and not is_of_entity:
        return Guess(Column(name), "id", "different in nearly every row")
    return None


def _guess_texts(name: str, texts: Counter[str]) -> Guess:
    with_unit = [text for text in texts if re.fullmatch(_WITH_UNIT, text)]
    has_marks = any(re.search("[$€£¥% ]|[0-9][.,][0-9]", text) for text in with_unit)
    is_code = names.names_an_id(name) or names.names_a_category(name)
    if has_marks and not is_code and len(with_unit) > max(FEW_VALUES / 3, 0.9 * len(texts)):
        odd = next((text for text in texts if not re.fullmatch("-?[0-9.]+", text)), with_unit[0])
        why = f"unsure: it looks like an amount, but {odd!r:.40} is not a number. Clean it, and then bucket it"
        return Guess(Column(name, "number"), "unused", why)
    if len(texts) > FEW_VALUES / 3 and all(
        re.match(r"[0-9]{1,4}([/-])[0-9]{1,2}\1[0-9]|[0-9]{1,2}:[0-9]{2}", t) for t in texts
    ):
        return Guess(Column(name, "time"), "unused", f"unsure: a time such as {next(iter(texts))!r}? Set its format")
    return Guess(Column(name), "category", _how_many(texts))


def _how_many(values: Counter) -> str:
    return f"{len(values):,} values" if len(values) > 1 else "one value"


def _guess_list(cells: Cells, texts: Counter[str] | None, settings: Input) -> Guess | None:
    name = cells.name
    if any(isinstance(cell, tuple) for cell in cells.counts) or (
        texts and all(re.fullmatch(r"\[.*\]", t) for t in texts)
    ):
        if cells.read_as(column := Column(name, "list"), settings):
            return Guess(column, "list", "a list")
        return Guess(column, "unused", "it is empty in the sample, or is not a list of texts")
    for separator in _LIST_SEPARATORS if texts else "":
        comment = _list_comment(name, list(texts or ()), separator, len(cells.in_order))
        if comment and cells.read_as(column := Column(name, "list", separator=separator), settings):
            return Guess(column, "list", comment)
    return None


def _list_comment(name: str, texts: list[str], separator: str, rows: int) -> str | None:
    lists = [[item.strip() for item in text.split(separator) if item.strip()] for text in texts]
    items = [item for each in lists for item in each]
    if len(items) < 1.1 * len(lists):
        return None
    if separator in "|^\x02" or names.has_word(name, names.LIST):
        return "a list"
    # A list's length varies, and its items recur. "Paris, France" has neither.
    is_like_a_list = len(set(map(len, lists))) > 1 and len(set(items)) < 0.7 * len(items)
    if separator != " ":
        has_spaces_elsewhere = sum(" " in item for item in items) > len(items) / 2
        is_amount = all(re.fullmatch(_WITH_UNIT, text) for text in texts) and max(map(len, lists)) < 4
        return "a list" if is_like_a_list and not (has_spaces_elsewhere or is_amount) else None
    if is_like_a_list and all(re.fullmatch(r"[\w-]*[0-9][\w-]*", item) for item in items):
        return "a list"
    is_prose = len(items) > 2.5 * len(lists) and len(lists) > max(FEW_VALUES, 0.8 * rows)
    return "unsure: free text, taken as a bag of its words" if is_like_a_list and is_prose else None
