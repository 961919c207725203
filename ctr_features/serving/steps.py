"""Runs steps on a batch. Most run their own function on each distinct input; the costly ones have a shortcut here."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cache, partial, singledispatch
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.model.cross_fitting import CrossFitted, Digest
from ctr_features.model.forest import Forest, Leaf
from ctr_features.model.history import Figure, Rate, Since, Timeline
from ctr_features.model.joins import Join, Joined
from ctr_features.model.lists import ItemCodes
from ctr_features.model.lookups import RARE, Dictionary, Lookup
from ctr_features.model.steps import (
    Bins,
    Cross,
    Fallback,
    Flag,
    Function,
    LogSquared,
    Modulo,
    Step,
    log_squared_edges,
)
from ctr_features.serving.factors import Factor, apply, combinations
from ctr_features.serving.forests import BatchForest
from ctr_features.serving.hashing import value_digests
from ctr_features.serving.history import LiveTimeline
from ctr_features.serving.joins import JoinedRows
from ctr_features.serving.tables import Tables

BatchFunction = Callable[[Sequence[Factor]], Factor]


class Steps:
    """A model's steps as functions, each made when it is first needed."""

    def __init__(self, steps: Iterable[Step], tables: Tables) -> None:
        self.named: dict[str, Any] = {step.name: step for step in steps}
        self.tables = tables
        self.function, self.batch_function = cache(self._function), cache(self._batch_function)
        self.timeline = cache(lambda name: LiveTimeline(self.named[name], tables))
        self.joined_rows = cache(lambda name: JoinedRows(join := self.named[name], tables.joined(join)))
        self.joined_column = cache(lambda name: self.joined_rows((step := self.named[name]).inputs[0]).column(step))

    def overlaid(self) -> "Steps":
        """The same steps, with timelines that take more events without changing these."""
        other = copy(self)
        timelines = {
            name: self.timeline(name).overlaid() for name, step in self.named.items() if isinstance(step, Timeline)
        }
        other.timeline = cache(timelines.__getitem__)
        other.function = cache(lambda name: timelines[name].answer if name in timelines else self.function(name))
        other.batch_function = cache(
            lambda name: timelines[name].answers if name in timelines else self.batch_function(name)
        )
        return other

    def _function(self, name: str) -> Function:
        match step := self.named[name]:
            case Lookup():
                return step.reading(self.tables.entries(step))
            case Timeline():
                return self.timeline(name).answer
            case Join():
                return self.joined_rows(name).find
            case Joined():
                return self.joined_column(name).one
        return step.function()

    def _batch_function(self, name: str) -> BatchFunction:
        return _for_batches(self.named[name], self)


class BatchValues(dict[str, Factor]):
    """A batch's columns and steps by name. `stored` gives each column, and any step that is known already."""

    def __init__(self, steps: Steps, stored: Callable[[str], Factor | None]) -> None:
        super().__init__()
        self.steps, self.stored = steps, stored

    def __missing__(self, name: str) -> Factor:
        values = self.stored(name) or self.steps.batch_function(name)(
            [self[each] for each in self.steps.named[name].inputs]
        )
        return self.setdefault(name, values)


@singledispatch
def _for_batches(step: Step, steps: Steps) -> BatchFunction:
    return partial(apply, steps.function(step.name))


@_for_batches.register(Cross)
@_for_batches.register(Fallback)
def _(step: Step, steps: Steps) -> BatchFunction:
    def texts(inputs: Sequence[Factor]) -> Factor:
        found = apply(steps.function(step.name), inputs)
        return Factor(found.codes, pa.array(found.distinct, pa.string()))

    return texts


@_for_batches.register
def _(step: Bins, steps: Steps) -> BatchFunction:
    def codes(inputs: Sequence[Factor]) -> Factor:
        numbers = inputs[0].numbers()
        found = np.where(np.isnan(numbers), len(step.edges) + 1, np.searchsorted(step.edges, numbers, "right"))
        return Factor(found.astype(np.int16).take(inputs[0].codes), np.arange(step.size))

    return codes


@_for_batches.register
def _(step: Modulo, steps: Steps) -> BatchFunction:
    """Many values share each code, and later steps need only see the codes."""

    def codes(inputs: Sequence[Factor]) -> Factor:
        found = inputs[0].map(steps.function(step.name))
        return Factor(found.integers(), range(step.size)) if step.size < len(found.distinct) else found

    return codes


@_for_batches.register
def _(step: LogSquared, steps: Steps) -> BatchFunction:
    """From 3 on, a number has the code of the last edge that it reaches."""
    code, edges = steps.function(step.name), [max(edge, 3) for edge in log_squared_edges() if edge < 2**53]
    edge_array, edge_codes = np.array(edges, float), np.array(list(map(code, edges)))

    def codes(inputs: Sequence[Factor]) -> Factor:
        numbers, listed = inputs[0].numbers(), inputs[0].listed()
        found = edge_codes.take(edge_array.searchsorted(numbers, "right") - 1)
        others = np.flatnonzero(~((numbers >= 3) & (numbers < 2**53))).tolist()
        found[others] = [code(listed[place]) for place in others]
        return Factor(inputs[0].codes, found)

    return codes


@_for_batches.register
def _(step: Dictionary, steps: Steps) -> BatchFunction:
    get = steps.tables.entries(step).get

    def codes(inputs: Sequence[Factor]) -> Factor:
        texts = inputs[0].listed_texts()
        return Factor(inputs[0].codes, np.fromiter(map(get, texts, repeat(RARE)), np.int32, len(texts)))

    return codes


@_for_batches.register
def _(step: Flag, steps: Steps) -> BatchFunction:
    def flags(inputs: Sequence[Factor]) -> Factor:
        [values] = inputs
        if isinstance(values.distinct, pa.Array):
            return Factor(values.codes, pc.equal(values.distinct, step.value).cast(pa.int8()).to_numpy())
        if values.are_texts():
            return Factor(values.codes, np.frombuffer(bytes(map(step.value.__eq__, values.distinct)), np.int8))
        return values.map(steps.function(step.name))

    return flags


@_for_batches.register
def _(step: Digest, steps: Steps) -> BatchFunction:
    return partial(value_digests, seed=step.seed)


@_for_batches.register
def _(step: CrossFitted, steps: Steps) -> BatchFunction:
    tallies, figure = steps.tables.tallies(step), step.figure()

    def figures(inputs: Sequence[Factor]) -> Factor:
        codes, (keys, parts) = combinations([inputs[0], Factor.of_integers(inputs[1].integers())])
        seen = tallies.seen_from(keys, parts.integers())
        found = apply(figure, [*map(Factor.of_integers, seen), parts])
        return Factor(found.codes.take(codes), found.distinct)

    return figures


@_for_batches.register
def _(step: Timeline, steps: Steps) -> BatchFunction:
    return steps.timeline(step.name).answers


@_for_batches.register
def _(step: Figure, steps: Steps) -> BatchFunction:
    return lambda inputs: Factor(inputs[0].codes, inputs[0].distinct[:, step.position])


@_for_batches.register
def _(step: Since, steps: Steps) -> BatchFunction:
    return lambda inputs: Factor.of_rows(np.subtract(*map(_row_numbers, inputs)))


@_for_batches.register
def _(step: Rate, steps: Steps) -> BatchFunction:
    def rates(inputs: Sequence[Factor]) -> Factor:
        outcomes, clicks, all_outcomes, all_clicks = inputs
        priors = np.where(
            all_outcomes.numbers() > 0, (all_clicks.numbers() + 0.5) / (all_outcomes.numbers() + 1), np.nan
        )
        prior, count = priors.take(all_outcomes.codes), _row_numbers(outcomes)
        lift = (_row_numbers(clicks) + step.smoothing) / (count * prior + step.smoothing)
        lift[(count < step.min_frequency) | (np.isnan(prior) & ~np.isnan(count))] = 1.0
        return Factor.of_rows(lift if step.relative else np.minimum(lift * prior, 1.0))

    return rates


def _row_numbers(values: Factor) -> np.ndarray:
    return values.numbers().take(values.codes)


@_for_batches.register
def _(step: ItemCodes, steps: Steps) -> BatchFunction:
    return partial(apply, steps.function(step.name))


@_for_batches.register
def _(step: Join, steps: Steps) -> BatchFunction:
    return steps.joined_rows(step.name).find_all


@_for_batches.register
def _(step: Joined, steps: Steps) -> BatchFunction:
    return steps.joined_column(step.name).many


@_for_batches.register
def _(step: Forest, steps: Steps) -> BatchFunction:
    leaves = BatchForest(step)
    return lambda inputs: Factor.of_rows(leaves(inputs).T)


@_for_batches.register
def _(step: Leaf, steps: Steps) -> BatchFunction:
    codes = np.arange(step.size)
    return lambda inputs: Factor(inputs[0].distinct[:, step.tree], codes)
