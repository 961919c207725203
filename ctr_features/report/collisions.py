"""Keys that share an index: counted where the model knows them, and otherwise expected of a uniform hash."""

import math
from typing import NamedTuple

from ctr_features.model.fields import Field
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import LogSquared
from ctr_features.report.sample import Sample

CURED_SHARE = 0.01


class Loads(NamedTuple):
    keys: int
    shared_indices: int  # that hold more than one key
    sharing_keys: int


class Collisions(NamedTuple):
    name: str
    size: int
    loads: Loads
    is_estimate: bool

    @classmethod
    def expected(cls, name: str, size: int, keys: int) -> "Collisions":
        load = keys / size
        shared_indices = size * (-math.expm1(-load) - load * math.exp(-load))
        return cls(
            name, size, Loads(keys, round(shared_indices), round(keys * -math.expm1(-max(keys - 1, 0) / size))), True
        )

    @property
    def share(self) -> float:
        return self.loads.sharing_keys / max(1, self.loads.keys)

    @property
    def cure(self) -> int:
        return 2 ** math.ceil(math.log2(max(self.loads.keys, 1) / CURED_SHARE))


def has_known_keys(model: Model, field: Field) -> bool:
    step = model.coded_step(field)
    return isinstance(step, Dictionary | LogSquared) or len(field.hashed_codes) == (step.size if step else 1)


def fixed_indices(sample: Sample, group: str) -> list[int]:
    """The index of each known key but the dictionaries' values. Of endless bins, those that the sample has."""
    model, indices = sample.model, []
    for field in model.fields:
        if field.group == group and has_known_keys(model, field):
            is_endless, seen = isinstance(model.coded_step(field), LogSquared), sample.tallies(field)[0]
            indices += [index for code, index in enumerate(field.hashed_codes) if not is_endless or str(code) in seen]
    return indices
