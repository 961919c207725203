"""A log is parsed and checked once. Its good rows then lie on disk as typed columns, in chunks."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ctr_features.job.conditions import Condition, TimeCut
from ctr_features.local.draws import is_drawn
from ctr_features.local.spill import Spill
from ctr_features.serving.factors import Factor


class Chunk:
    """Some rows, with their columns and any steps that a pass has kept."""

    def __init__(self, spill: Spill, labels: np.ndarray) -> None:
        self.size = len(labels)
        self.first_identity = 0  # how many good rows come before it. That is set once it is known.
        self._spill, self._labels = spill, spill.put(labels)
        self._readers: dict[str, Callable[[], Factor]] = {}

    def labels(self) -> np.ndarray:
        """0, 1 or `UNLABELLED`."""
        return self._spill.get(self._labels)

    def identities(self) -> np.ndarray:
        return np.arange(self.size) + self.first_identity

    def has(self, name: str) -> bool:
        return name in self._readers

    def get(self, name: str) -> Factor | None:
        return self._readers[name]() if name in self._readers else None

    def __getitem__(self, name: str) -> Factor:
        values = self.get(name)
        assert values
        return values

    def keep(self, name: str, values: Factor) -> None:
        codes = values.codes.astype(np.min_scalar_type(len(values.distinct)), copy=False)
        self.keep_reader(name, partial(self._spill.get, self._spill.put(Factor(codes, values.distinct))))

    def keep_reader(self, name: str, read: Callable[[], Factor]) -> None:
        """For values that are on disk already."""
        self._readers[name] = read

    def meeting(self, conditions: Sequence[Condition]) -> "Chunk":
        if not conditions:
            return self
        rows = np.flatnonzero(np.logical_and.reduce(list(map(self.meets, conditions))))
        return _Selection(self, rows)

    def meets(self, condition: Condition) -> np.ndarray:
        if isinstance(condition, TimeCut):
            meets = self[condition.column].integers() >= condition.time
        else:
            meets = is_drawn(condition, self.identities(), self.labels())
        return ~meets if condition.keeps_the_rest else meets


class _Selection(Chunk):
    def __init__(self, whole: Chunk, rows: np.ndarray) -> None:
        super().__init__(whole._spill, whole.labels()[rows])
        self._whole, self._rows = whole, self._spill.put(rows.astype(np.min_scalar_type(whole.size)))

    def identities(self) -> np.ndarray:
        return self._whole.identities().take(self._spill.get(self._rows))

    def has(self, name: str) -> bool:
        return super().has(name) or self._whole.has(name)

    def get(self, name: str) -> Factor | None:
        if own := super().get(name):
            return own
        whole = self._whole.get(name)
        return whole and whole.take(self._spill.get(self._rows))
