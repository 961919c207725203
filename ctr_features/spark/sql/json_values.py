"""JSON in SQL, read as strictly as Python reads it.

Spark gives every value as text, in which the string "7.0" and the number 7.0 look the same. So a carriage return is
put after each quote before parsing. After a closing quote it is mere white space, and after an opening one it marks
the value as a string.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ctr_features.logs.names import Path
from ctr_features.spark import sql
from ctr_features.spark.plan.frame import Frame

_MARK = "\r"
_ANY_MARK = r'\r|(?<=")\\r'
_BETWEEN, _NO_COMMA = "\0", "\1"  # stand-ins, while a comma in a key is kept apart from those between keys
_PADDING = r"(?<=\r) +| +(?=,|$)"
_FLOAT = '-?[0-9]+[.eE].*|"?-?(?:NaN|Infinity)"?'
_OBJECT, _TEXTS = "map<string, string>", "array<string>"
_LINE_QUOTES, _LIST_QUOTES = '"', "\"'"  # pandas saves a list's items in single quotes


def is_string(value: str) -> str:
    return f"startswith({value}, {sql.literal(_MARK)})"


def is_float(value: str) -> str:
    """Spark prints NaN and the infinities in quotes."""
    has_more = f"({' OR '.join(f'contains({value}, {sql.literal(sign)})' for sign in '.eENI')})"  # spares the pattern
    return f"IF({has_more}, {sql.matches(value, _FLOAT)}, false)"


def is_array(value: str) -> str:
    return f"startswith({value}, '[')"


def is_nested(value: str) -> str:
    return f"({is_array(value)} OR startswith({value}, {sql.literal('{')}))"


def as_float(value: str) -> str:
    return f"try_cast(replace({value}, {sql.literal(_LINE_QUOTES)}) AS DOUBLE)"


def as_string(value: str, is_item: bool) -> str:
    text = f"substr({value}, 2)"
    for quote in _LIST_QUOTES if is_item else _LINE_QUOTES:
        text = f"replace({text}, {sql.literal(quote + _MARK)}, {sql.literal(quote)})"
    return text


def unmarked(text: str) -> str:
    """A value without its marks, for a message. Inside an array or an object, Spark prints them as escapes."""
    return f"regexp_replace({text}, {sql.literal(_ANY_MARK)}, '')"


def marked_list(text: str) -> str:
    return _marked(text, _LIST_QUOTES)


def items(marked: str) -> str:
    """The values in an array, or null if it is not one."""
    return _parsed(marked, _TEXTS, _LIST_QUOTES)


def _marked(text: str, quotes: str) -> str:
    for quote in quotes:
        text = f"replace({text}, {sql.literal(quote)}, {sql.literal(quote + _MARK)})"
    return text


def _parsed(marked: str, kind: str, quotes: str) -> str:
    """Spark would ignore whatever follows the first value. Inside an array, that is an error or a further item."""
    options = f"map('allowSingleQuotes', '{len(quotes) > 1}', 'allowUnquotedControlChars', 'true')"
    pair = f"array(from_json(concat('[', {marked}, ',null]'), 'array<{kind}>', {options}))"
    return f"transform({pair}, pair -> IF(size(pair) = 2 AND get(pair, 1) IS NULL, get(pair, 0), NULL))[0]"


class _Members(NamedTuple):
    """An object's members, the last first, as the last of two equal keys counts.

    The keys are one text divided by commas, as `find_in_set` searches that much faster than Spark searches a map.
    """

    keys: str
    folded_keys: str
    values: str


class JsonLine:
    """The cells of a line, by the rules of `logs/json_lines.py`."""

    def __init__(self, frame: Frame, line: str) -> None:
        self.frame = frame
        self.whole = frame.let(_parsed(_marked(line, _LINE_QUOTES), _OBJECT, _LINE_QUOTES), _OBJECT)
        self._members = cache(self._find_members)

    def cell(self, paths: Iterable[Path]) -> str:
        return self.frame.let(sql.call("coalesce", map(self._value, paths)), "string")

    def _value(self, path: Path) -> str:
        keys, folded_keys, values = self._members(path[:-1])
        key = path[-1].replace(",", _NO_COMMA)
        exact = f"find_in_set({sql.literal(_MARK + key)}, {keys})"
        folded = f"find_in_set({sql.literal(_MARK + key.strip().lower())}, {folded_keys})"
        return f"coalesce(get({values}, {exact} - 1), IF({exact} = 0, get({values}, {folded} - 1), NULL))"

    def _find_members(self, path: Path) -> _Members:
        found = self.frame.let(_parsed(self._value(path), _OBJECT, _LINE_QUOTES), _OBJECT) if path else self.whole
        keys = f"array_join(reverse(map_keys({found})), {sql.literal(_BETWEEN)})"
        keys = self.frame.let(
            f"replace(replace({keys}, ',', {sql.literal(_NO_COMMA)}), {sql.literal(_BETWEEN)}, ',')", "string"
        )
        trimmed = f"IF(contains({keys}, ' '), regexp_replace({keys}, {sql.literal(_PADDING)}, ''), {keys})"
        values = self.frame.let(f"reverse(map_values({found}))", _TEXTS)
        return _Members(keys, self.frame.let(f"lower({trimmed})", "string"), values)
