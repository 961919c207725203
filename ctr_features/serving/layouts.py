"""A model's fields in one layout of indices. An updated model has three: see `model/growth.py`."""

from collections.abc import Iterable
from functools import cached_property, partial

from ctr_features.model.fields import ONE, Pair
from ctr_features.model.model import Model
from ctr_features.serving.fields import FieldEncoder, field_calls
from ctr_features.serving.pairs import Pairs
from ctr_features.serving.programs import Calls, Program
from ctr_features.serving.steps import BatchValues
from ctr_features.serving.tables import Tables


class FieldLayout:
    def __init__(self, model: Model, tables: Tables, program: Program) -> None:
        self.model, self._program = model, program
        self.fields = [FieldEncoder(field, model, tables) for field in model.fields]
        self.starts = [model.group_starts[field.group] for field in model.fields]

    @cached_property
    def pairs(self) -> Calls:
        return field_calls(self._program, [(field, tuple) for field in self.fields])

    @cached_property
    def tokens(self) -> Calls:
        return field_calls(self._program, [(field, partial(self.placed, k)) for k, field in enumerate(self.fields)])

    def placed(self, position: int, pairs: Iterable[Pair]) -> tuple[float, ...]:
        """Each pair's index, value and field, one after another."""
        start = self.starts[position]
        return tuple([each for index, value in pairs for each in (index + start, value / ONE, position)])

    def batch(self, values: BatchValues) -> list[Pairs]:
        return [each.batch([values[name] for name in each.field.inputs]) for each in self.fields]
