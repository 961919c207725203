"""Runs a model on one row. The loops over its many small functions are left to `map`, which is faster."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import call, itemgetter
from typing import Any

from ctr_features.errors import FeatureError
from ctr_features.model.steps import Function
from ctr_features.serving.rows import find_cell
from ctr_features.serving.steps import Steps

Values = list[Any]  # of a row's columns and steps, each in its place


def picker(places: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """As `itemgetter`, but it gives even one item as a sequence."""
    return itemgetter(*places) if len(places) > 1 else lambda values: [values[place] for place in places]


class Calls:
    """Functions of a row's values, none of which needs another's result."""

    def __init__(self, functions: Sequence[Function], inputs: Sequence[Sequence[int]]) -> None:
        pairs = list(zip(functions, inputs, strict=True))
        # A function of several values is handed them all, which are in place 0, and picks its own.
        self._functions = [function if len(places) == 1 else _picking(function, places) for function, places in pairs]
        self._arguments = picker([places[0] if len(places) == 1 else 0 for _, places in pairs])

    def __call__(self, values: Values) -> list[Any]:
        return list(map(call, self._functions, self._arguments(values)))


def _picking(function: Function, places: Sequence[int]) -> Function:
    pick = picker(places)
    return lambda values: function(*pick(values))


class Program:
    def __init__(self, readers: Mapping[str, Function], steps: Steps, wanted: Container[str]) -> None:
        """It computes the steps that are `wanted`, which must include all that those depend on."""
        self._columns, self._readers, self._cells = list(readers), list(readers.values()), picker(list(readers))
        self._places = {name: place for place, name in enumerate(readers, 1)}
        self._levels: list[Calls] = []
        needed = [step for name, step in steps.named.items() if name in wanted]
        while ready := [s for s in needed if s.name not in self._places and self._knows(s.inputs)]:
            self._levels.append(self.calls([steps.function(s.name) for s in ready], [s.inputs for s in ready]))
            self._places |= {step.name: place for place, step in enumerate(ready, len(self._places) + 1)}

    def calls(self, functions: Sequence[Function], inputs: Iterable[Sequence[str]]) -> Calls:
        return Calls(functions, [[self._places[name] for name in names] for names in inputs])

    def __call__(self, row: Mapping[str, Any], finish: Calls) -> list[Any]:
        values: Values = [None, *map(call, self._readers, self._row_cells(row))]
        values[0] = values
        try:
            for level in self._levels:
                values += level(values)
            return finish(values)
        finally:
            values[0] = None  # or only the garbage collector could free them

    def _row_cells(self, row: Mapping[str, Any]) -> Sequence[Any]:
        if type(row) is dict:  # another mapping might make up a missing column
            try:
                return self._cells(row)
            except KeyError:
                pass
        elif not isinstance(row, Mapping):
            raise FeatureError(f"A row must be a dict from column name to value, not {type(row).__name__}.")
        return [find_cell(row, name) for name in self._columns]

    def _knows(self, names: Iterable[str]) -> bool:
        return all(name in self._places for name in names)
