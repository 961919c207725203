"""What some indices, or the tokens of a line, mean."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ctr_features.errors import FeatureError, suggestion
from ctr_features.formats import text_format
from ctr_features.formats.base import Token
from ctr_features.model.describe import describe, leaf_rule, time_part_value
from ctr_features.model.fields import Field
from ctr_features.model.forest import Leaf
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Coded, LogSquared
from ctr_features.serving.fields import FieldEncoder
from ctr_features.serving.tables import Tables

_LOWEST_EXPLAINED = -1_000  # hashed log-squared bins go on without end below zero


class Meaning(NamedTuple):
    position: int
    text: str


def explain(
    model: Model, tables: Tables, query: str, format_name: str | None = None, field_name: str | None = None
) -> str:
    """`query` is a line of a text format, some of its tokens, or indices as that format writes them.

    With `field_name` they are that field's own indices, as the `indices` format has them.
    """
    is_numbers = re.fullmatch(r"[\s,\[\]0-9]+", query)
    indices = list(map(int, re.findall("[0-9]{1,18}", query))) if is_numbers else []
    if field_name:
        tokens = _own_tokens(model, field_name, indices)
    else:
        model = (output := text_format(model, format_name)).model
        try:
            tokens = [token for index in indices for token in output.read_index(index)] or output.read_line(query)
        except ValueError:
            tokens = []
    if not tokens:
        raise FeatureError(f"{query!r:.60} is neither an index nor a line in this model's format. See --format.")
    meanings: dict[tuple[str, int], list[Meaning]] = defaultdict(list)
    for position, field in enumerate(model.fields):
        wanted = {token.index for token in tokens if token.group == field.group}
        for index, text in _meanings(model, tables, field, wanted):
            meanings[field.group, index].append(Meaning(position, text))

    lines = []
    for token in tokens:
        found = meanings[token.group, token.index] if 0 <= token.index < model.widths[token.group] else []
        own = found if token.position is None else [each for each in found if each.position == token.position]
        described = [f"{model.fields[position].name}: {text}" for position, text in own[:1]]
        lines.append(f"{token.text}\t{''.join(described) or 'nothing that the model knows has this index'}")
        lines += [
            f"\tcollides with {model.fields[each.position].name}: {each.text}" for each in found if each not in own[:1]
        ]
    return "\n".join(lines)


def _own_tokens(model: Model, field_name: str, indices: list[int]) -> list[Token]:
    positions = {field.name: position for position, field in enumerate(model.fields)}
    if (position := positions.get(field_name, positions.get(field_name.removesuffix("_index")))) is None:
        raise FeatureError(f"The model has no field {field_name!r}. {suggestion(field_name, positions)}")
    field = model.fields[position]
    if past := [index for index in indices if index >= field.size]:
        raise FeatureError(f"The field {field.name!r} has no index {past[0]}: its last is {field.size - 1}.")
    return [Token(str(index), field.group, field.offset + index, position) for index in indices]


def _meanings(model: Model, tables: Tables, field: Field, wanted: Collection[int]) -> Iterator[tuple[int, str]]:
    source = " x ".join(describe(model, name) for name in field.inputs)
    inside = [index for index in wanted if field.code_at(index) is not None]
    if field.form == "key":
        yield from ((index, f"any value of {source} that hashes here") for index in inside)
    elif field.form == "number":
        yield from ((index, f"its value is {source}") for index in inside if index == field.code_index(0))
    elif inside:
        step = model.step_named[field.inputs[0]]
        assert isinstance(step, Coded)
        index_of = FieldEncoder(field, model, tables).code_index
        codes: Collection[int] = [field.code_at(index) or 0 for index in inside]
        if field.indexing != "dense":
            below = range(_LOWEST_EXPLAINED, step.LOWEST) if isinstance(step, LogSquared) and step.top is None else ()
            codes = [
                code for code in (*below, *range(step.size)) if index_of(code) in wanted and not (below and code == 1)
            ]
        yield from ((index_of(code), _code_meaning(model, tables, step, code, source)) for code in codes)


def _code_meaning(model: Model, tables: Tables, step: Coded, code: int, source: str) -> str:
    if isinstance(step, Leaf):
        return f"{step.meaning(code)}, where {leaf_rule(model, step, code)}"
    if isinstance(step, Dictionary) and code >= step.first_value:
        [row] = tables.kept(step).slice(code - step.first_value, 1).to_pylist()
        return f"{source} = {row['value']!r} ({row['count']:,} training rows, {row['clicks']:,} clicks)"
    if part := time_part_value(model, step, code):
        return f"{source} is {part}"
    meaning = step.meaning(code)
    return f"{source} {meaning}" if meaning.startswith(("=", "in ", "holds")) else f"{source} is {meaning}"
