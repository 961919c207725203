"""One request: a context, and candidates that each have a few columns of their own.

What depends on the context alone is computed once, as for one row. A few hundred candidates are too few to repay all of
a batch's fixed costs, so their cells stay Python's own, and only the costly steps run on arrays.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import count, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from ctr_features.errors import FeatureError
from ctr_features.logs.names import is_inside
from ctr_features.model.cross_fitting import CrossFitted, Digest
from ctr_features.model.fields import Pair
from ctr_features.model.forest import Forest, Leaf
from ctr_features.model.history import Figure, Rate, Since, Timeline
from ctr_features.model.joins import Join, Joined
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import ancestors
from ctr_features.model.schema import fold_name
from ctr_features.model.steps import Bins, Flag, Step
from ctr_features.serving.batches import Columns, good_values
from ctr_features.serving.cells import ColumnReader, distinct_cells
from ctr_features.serving.factors import Factor
from ctr_features.serving.layouts import FieldLayout
from ctr_features.serving.pairs import Pairs
from ctr_features.serving.programs import Program
from ctr_features.serving.steps import Steps

Encoded = tuple[Pair, ...] | Pairs  # a field's pairs, which all the candidates share, or each one's own
_EQUAL_ONLY_IF_SAME = frozenset({str, int, type(None)})  # as 1, 1.0 and True are equal, and may be read otherwise
_ON_ARRAYS = Bins, CrossFitted, Dictionary, Digest, Figure, Flag, Join, Joined, Leaf, Rate, Since, Timeline


class Candidates:
    """A list of dicts, a dict of lists, a pandas or Polars frame, or an Arrow table."""

    def __init__(self, given: Any) -> None:
        self._given = given
        if isinstance(given, Mapping):
            sizes = {
                len(cells) if hasattr(cells, "__len__") and not isinstance(cells, str) else None
                for cells in given.values()
            }
            if len(sizes) != 1 or None in sizes:
                raise FeatureError("Candidates in one dict must have a list for each column, and all of one length.")
            self.names, self.size = frozenset(given), sizes.pop() or 0
        else:
            self._columns = Columns(given, [])
            names, self.size = self._columns.names, self._columns.size
            self.names = frozenset(set().union(*given) if names is None else names)

    def cells(self, name: str) -> Sequence[Any]:
        given = self._given
        if isinstance(given, Mapping):
            if name in given:
                return given[name] if isinstance(given[name], list) else distinct_cells(given[name]).expanded()
            return Columns(
                [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)], []
            ).raw_cells(name)
        return self._columns.raw_cells(name) if self._columns.names is None else self._columns.cells(name).expanded()


class RankingPlan:
    """For the requests whose candidates have the columns `names`."""

    def __init__(
        self, layout: FieldLayout, steps: Steps, readers: Mapping[str, ColumnReader], names: Collection[Any]
    ) -> None:
        model, self._steps, self._fields = layout.model, steps, layout.fields
        folded = {fold_name(str(name)) for name in names}
        self._readers = {
            n: read for n, read in readers.items() if fold_name(n) in folded or any(is_inside(n, k) for k in folded)
        }
        varying, needed = set(self._readers), ancestors(model.steps, (name for f in model.fields for name in f.inputs))
        for step in model.steps:
            if not varying.isdisjoint(step.inputs):
                varying.add(step.name)
        self._own_steps = [step for step in model.steps if step.name in varying & needed]
        self._own_fields = {k: each for k, each in enumerate(self._fields) if not varying.isdisjoint(each.field.inputs)}
        used = [*(step.inputs for step in self._own_steps), *(each.field.inputs for each in self._own_fields.values())]
        self._shared = list({name: None for inputs in used for name in inputs if name not in varying})
        fixed = [each for k, each in enumerate(self._fields) if k not in self._own_fields]
        self._context = Program(
            {n: each.read_cell for n, each in readers.items() if n not in varying}, steps, needed - varying
        )
        self._context_calls = self._context.calls(
            [*repeat(lambda value: value, len(self._shared)), *(each.remembering(tuple) for each in fixed)],
            [*([name] for name in self._shared), *(each.field.inputs for each in fixed)],
        )

    def __call__(self, context: Mapping[str, Any], candidates: Candidates) -> list[Encoded]:
        found, rows = self._context(context, self._context_calls), np.arange(candidates.size)
        values: dict[str, Any] = dict(zip(self._shared, found, strict=False))  # and a `Factor` for each that varies
        for name, read in self._readers.items():
            values[name] = good_values(read(_distinct(candidates.cells(name), rows)))
        for step in self._own_steps:
            values[step.name] = self._computed(step, [values[name] for name in step.inputs], rows)
        fields: list[Encoded] = found[len(self._shared) :]
        for position, each in self._own_fields.items():
            fields.insert(position, each.batch([_factor(values[name], rows) for name in each.field.inputs]))
        return fields

    def _computed(self, step: Step, inputs: list[Any], rows: np.ndarray) -> Factor:
        if isinstance(step, Forest):
            return self._steps.batch_function(step.name)(inputs)  # which takes the context's values as they are
        if isinstance(step, _ON_ARRAYS):
            return self._steps.batch_function(step.name)([_factor(each, rows) for each in inputs])
        function, first = self._steps.function(step.name), inputs[0]
        if len(inputs) == 1:
            return first.map(function)
        lists = (each.expanded() if isinstance(each, Factor) else repeat(each) for each in inputs)
        return Factor(rows, list(map(function, *lists)))


def _distinct(cells: Sequence[Any], rows: np.ndarray) -> Factor:
    if not _EQUAL_ONLY_IF_SAME.issuperset(map(type, cells)):
        return Factor(rows, cells)
    codes = dict(zip(dict.fromkeys(cells), count()))
    return Factor(np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells)), list(codes))


def _factor(value: Any, rows: np.ndarray) -> Factor:
    return value if isinstance(value, Factor) else Factor.constant(value, len(rows))


def as_pairs(field: Encoded, is_bag: bool, size: int) -> Pairs:
    if isinstance(field, Pairs):
        return field
    pairs = Pairs.listed(Factor.constant(field, size))
    return pairs if is_bag else pairs._replace(starts=None)


def as_matrix(fields: Sequence[Encoded], size: int, has_values: bool) -> list[np.ndarray]:
    """The indices, and the values if there are any, by row and then by field. No field may be a bag."""
    shared = [(0, 0) if isinstance(field, Pairs) else field[0] for field in fields]
    matrices = [np.empty((size, len(fields)), kind) for kind in (np.int32, np.int64)[: 1 + has_values]]
    for part, matrix in enumerate(matrices):
        matrix[:] = list(map(itemgetter(part), shared))
        for position, field in enumerate(fields):
            if isinstance(field, Pairs):
                matrix[:, position] = (field.all_values() if part else field.indices).take(field.codes)
    return matrices
