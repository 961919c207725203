"""Encodes live rows exactly as Spark does."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from os import PathLike
from typing import Any, NamedTuple

from ctr_features.errors import FeatureError
from ctr_features.formats import TextFormat, text_format
from ctr_features.model.fields import ONE, Field, Pair, bag, hash_key, millionths, vector
from ctr_features.model.lookups import Dictionary, Lookup
from ctr_features.model.model import Model
from ctr_features.model.steps import Coded, Function, LogSquared
from ctr_features.model.values import label_reader, value_reader
from ctr_features.serving import batches
from ctr_features.serving.batches import Batch, Factor
from ctr_features.serving.rows import find_cell
from ctr_features.serving.tables import Tables, read_model

_REMEMBERED_CODES = 1 << 16


class Features(NamedTuple):
    """A row's tokens in field order, indexed as in libffm lines."""

    indices: list[int]
    values: list[float]
    fields: list[int]


class Vector(NamedTuple):
    """A group's sparse vector, as in the Parquet output."""

    size: int
    indices: list[int]
    values: list[float]


class Encoder:
    """Safe to share between threads: a call changes nothing but caches of pure functions."""

    def __init__(self, model: Model, tables: Tables) -> None:
        self.model = model
        self._readers = {c.name: value_reader(c, model.input) for c in model.feature_columns}
        self._signed_label = label_reader(model.input)
        self._functions = {
            step.name: step.reading(tables.entries(step)) if isinstance(step, Lookup) else step.function()
            for step in model.steps
        }
        self._program = [(step.name, self._functions[step.name], *_arguments(step.inputs)) for step in model.steps]
        self._to_pairs = [_pairs_function(field, model, tables) for field in model.fields]
        self._starts = [model.group_starts[field.group] for field in model.fields]
        self._pair_makers = self._makers(lambda _, pairs: pairs)
        self._line_makers = cache(self._new_line_makers)

    @classmethod
    def load(cls, model_dir: str | PathLike[str]) -> "Encoder":
        return cls(*read_model(model_dir))

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. Give None for a missing value."""
        return list(self._readers)

    def encode(self, row: Mapping[str, Any]) -> Features:
        indices, values, fields = features = Features([], [], [])
        pieces = self._pieces(row, self._pair_makers)
        if (filler := self.model.filler) and not any(value for pairs in pieces for _, value in pairs):
            pieces[0] = [filler]
        for position, pairs in enumerate(pieces):
            for index, value in pairs:
                indices.append(index + self._starts[position])
                values.append(value / ONE)
                fields.append(position)
        return features

    def vectors(self, row: Mapping[str, Any]) -> dict[str, Vector]:
        groups: dict[str, list[Pair]] = {name: [] for name in self.model.widths}
        for field, pairs in zip(self.model.fields, self._pieces(row, self._pair_makers), strict=True):
            groups[field.group] += pairs
        summed = {name: vector(pairs) for name, pairs in groups.items()}
        return {
            name: Vector(self.model.widths[name], [index for index, _ in pairs], [value / ONE for _, value in pairs])
            for name, pairs in summed.items()
        }

    def embedding_inputs(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of the `indices` format."""
        columns: dict[str, Any] = {}
        for field, pairs in zip(self.model.fields, self._pieces(row, self._pair_makers), strict=True):
            indices, values = [index - field.offset for index, _ in pairs], [value / ONE for _, value in pairs]
            columns[f"{field.name}_index"] = indices if field.is_bag else indices[0]
            if field.has_values:
                columns[f"{field.name}_value"] = values if field.is_bag else values[0]
        return columns

    def line(self, row: Mapping[str, Any], format: str | None = None) -> str:
        """The row in a text format, by default the recipe's, with its label if it has one."""
        output, makers = self._line_makers(format)
        pieces = self._pieces(row, makers)
        return output.line(pieces, self._label(find_cell(row, self.model.input.label, required=False)))

    def encode_batch(self, rows: Any) -> Batch:
        """`rows` is a list of dicts, a pandas frame or an Arrow table."""
        fields = self._factors(batches.Columns(rows, self.columns), self._pair_makers)
        if filler := self.model.filler:
            fields[0] = batches.with_filler(fields, filler)
        return batches.gather(fields, self._starts)

    def lines(self, rows: Any, format: str | None = None) -> list[str]:
        output, makers = self._line_makers(format)
        columns = batches.Columns(rows, self.columns)
        labels = columns.read(self.model.input.label, self._label, required=False)
        pieces = zip(*(factor.expanded() for factor in self._factors(columns, makers)), strict=True)
        return batches.row_by_row(output.line, pieces, labels.expanded())

    def _pieces(self, row: Mapping[str, Any], makers: list[tuple[Function, str, list[str]]]) -> list[Any]:
        if not isinstance(row, Mapping):
            raise FeatureError(f"A row must be a dict from column name to value, not {type(row).__name__}.")
        values = {
            name: read(row[name] if name in row else find_cell(row, name)) for name, read in self._readers.items()
        }
        for name, function, first, others in self._program:
            values[name] = function(values[first], *map(values.get, others)) if others else function(values[first])
        return [
            make(values[first], *map(values.get, others)) if others else make(values[first])
            for make, first, others in makers
        ]

    def _factors(self, columns: batches.Columns, makers: list[tuple[Function, str, list[str]]]) -> list[Factor]:
        values = {name: columns.read(name, read) for name, read in self._readers.items()}
        batches.evaluate(self.model.steps, self._functions, values)
        return [batches.apply(make, [values[name] for name in (first, *others)]) for make, first, others in makers]

    def _label(self, cell: Any) -> int | None:
        return label if (label := self._signed_label(cell)) is None else max(label, 0)

    def _new_line_makers(self, format_name: str | None) -> tuple[TextFormat, list[tuple[Function, str, list[str]]]]:
        output = text_format(self.model, format_name)
        return output, self._makers(output.piece)

    def _makers(self, piece: Callable[[int, Sequence[Pair]], Any]) -> list[tuple[Function, str, list[str]]]:
        """For each field, a function from its inputs to its piece of the output, and the names of those inputs."""

        def maker(position: int, field: Field) -> Function:
            def make(*values: Any) -> Any:
                return piece(position, self._to_pairs[position](*values))

            if not (step := self.model.coded_step(field)):
                return make
            # A cache that never forgets is the faster, but only suits a field with few possible inputs.
            is_few = step.size <= _REMEMBERED_CODES and not field.is_bag and not isinstance(step, LogSquared)
            return lru_cache(None if is_few else _REMEMBERED_CODES)(make)

        return [(maker(position, field), *_arguments(field.inputs)) for position, field in enumerate(self.model.fields)]


def _arguments(inputs: list[str]) -> tuple[str, list[str]]:
    """Most functions have one input, and calling those directly is much faster."""
    return inputs[0], inputs[1:]


def _pairs_function(field: Field, model: Model, tables: Tables) -> Callable[..., tuple[Pair, ...]]:
    if field.form == "number":
        return lambda number: ((field.code_index(0), millionths(number)),)
    index: Function = field.key_index if field.form == "key" else code_index_function(field, model, tables)
    return (lambda items: bag(map(index, items))) if field.is_bag else (lambda *values: ((index(*values), ONE),))


def code_index_function(field: Field, model: Model, tables: Tables) -> Callable[[int], int]:
    step = model.step_named[field.inputs[0]]
    assert isinstance(step, Coded)
    if field.indexing == "dense":
        return field.code_index
    kept = tables.kept(step)["value"].to_numpy() if isinstance(step, Dictionary) else None

    def index(code: int) -> int:
        if 0 <= code < len(field.hashed_codes):
            return field.hashed_codes[code]
        if kept is None:
            return hash_key(step.key(field.name, code), field.indexing, field.size)
        return field.key_index(kept[code - len(field.hashed_codes)])

    return index
