"""Turns a field's inputs into its pairs, for one row or for a batch."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.model.fields import ONE, Field, Pair, bag, hash_key, millionths
from ctr_features.model.forest import Leaf
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Function, LogSquared
from ctr_features.serving.factors import Factor
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.pairs import Pairs
from ctr_features.serving.programs import Calls, Program
from ctr_features.serving.tables import Tables

_REMEMBERED_CODES = 1 << 16


class FieldEncoder:
    def __init__(self, field: Field, model: Model, tables: Tables) -> None:
        self.field, self.step, self._tables = field, model.coded_step(field), tables

    def pairs(self, *values: Any) -> tuple[Pair, ...]:
        field = self.field
        if field.form == "number":
            return ((field.code_index(0), millionths(*values)),)
        index: Function = field.key_index if field.form == "key" else self.code_index
        if field.length:
            return tuple([(index(code), ONE) for code in values[0]])
        return bag(map(index, *values)) if field.is_bag else ((index(*values), ONE),)

    def remembering(self, finish: Function) -> Function:
        """`finish` of the pairs, as a function of the inputs. It remembers the results of codes."""

        def finished(*values: Any) -> Any:
            return finish(self.pairs(*values))

        if not (step := self.step):
            return finished
        # A cache that never forgets is the faster, but only suits a field with few possible inputs.
        is_few = step.size <= _REMEMBERED_CODES and not self.field.is_bag and not isinstance(step, LogSquared)
        return lru_cache(None if is_few else _REMEMBERED_CODES)(finished)

    def code_index(self, code: int) -> int:
        field, step = self.field, self.step
        if field.indexing == "dense" or 0 <= code < len(field.hashed_codes):
            return field.code_index(code)
        if isinstance(step, Dictionary):
            return field.key_index(self._kept[code - step.first_value].as_py())
        assert step
        return hash_key(step.key(field.name, code), field.indexing, field.size)

    def batch(self, inputs: Sequence[Factor]) -> Pairs:
        field, values = self.field, inputs[0]
        if field.is_bag:
            return Pairs.listed(values.map(self.pairs))
        if field.form == "number":
            numbers = _integers(values.map(millionths))
            return Pairs(values.codes, np.full(len(numbers), field.code_index(0)), numbers)
        if isinstance(self.step, Leaf):
            return Pairs(values.codes, self._leaf_indices)
        if field.form == "code":
            return Pairs(values.codes, self.code_indices(_integers(values)))
        if field.indexing == "dense":
            digests = text_digests(inputs)
            return Pairs(digests.codes, field.digest_index(digests.distinct))
        return Pairs(values.codes, np.array(field.key_indices(values.texts().tolist()), np.int64))

    def code_indices(self, codes: np.ndarray) -> np.ndarray:
        if self.field.indexing == "dense":
            if not (stretches := self.field.stretches):
                return codes + self.field.offset
            firsts, indices = np.array([[0, self.field.offset], *stretches]).T
            return codes + (indices - firsts).take(firsts.searchsorted(codes, "right") - 1)
        known = self._known_indices
        indices = known.take(codes, mode="clip")
        if not isinstance(self.step, Dictionary):  # all of whose codes are in range
            indices[(codes < 0) | (codes >= len(known))] = -1
        if len(new := (indices < 0).nonzero()[0]):
            if isinstance(self.step, Dictionary):
                texts = self._kept.take(codes[new] - self.step.first_value).tolist()
                indices[new] = known[codes[new]] = self.field.key_indices(texts)
            else:
                indices[new] = list(map(self.code_index, codes[new].tolist()))
        return indices

    @cached_property
    def _leaf_indices(self) -> np.ndarray:
        return self.code_indices(np.arange(self.step.size if self.step else 0))

    @cached_property
    def _known_indices(self) -> np.ndarray:
        """By code. A dictionary's value is hashed when it is first met, and until then has -1."""
        unmet = self.step.kept if isinstance(self.step, Dictionary) else 0
        return np.append(self.field.hashed_codes, np.full(unmet, -1)).astype(np.int32)

    @cached_property
    def _kept(self) -> pa.Array:
        assert isinstance(self.step, Dictionary)
        return self._tables.kept(self.step)["value"].combine_chunks()


def _integers(values: Factor) -> np.ndarray:
    return np.asarray(values.distinct, np.int64)


def field_calls(program: Program, wanted: Sequence[tuple[FieldEncoder, Function]]) -> Calls:
    """For each field, what a function makes of a row's pairs."""
    return program.calls(
        [each.remembering(finish) for each, finish in wanted], [each.field.inputs for each, _ in wanted]
    )
