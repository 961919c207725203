"""Fields turn values into (index, value) pairs. `spark/sql/fields.py` states the same in SQL.

Values are whole millionths, so that Java and Python print them alike.
"""

import hashlib
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal

from ctr_features.model.steps import as_text, joined

ONE = 1_000_000
LARGEST_VALUE = 1e9
XXH64_SEED = 42
Pair = tuple[int, int]
Indexing = Literal["dense", "hashed", "md5"]


@dataclass(frozen=True)
class Field:
    """With dense indexing a field owns `size` indices from `offset`. Otherwise it shares its group's."""

    name: str
    group: str
    inputs: list[str]
    form: Literal["code", "key", "number"]
    is_bag: bool
    indexing: Indexing
    size: int
    offset: int
    hashed_codes: list[int]  # the index of each of the first codes, so that rows need no hashing
    length: int = 0  # of a sequence, which is a bag whose pairs keep their order, each with the value 1
    stretches: list[list[int]] = field(default_factory=list)  # that updates have added: a first code and its index

    @property
    def has_values(self) -> bool:
        return self.is_bag or self.form == "number"

    def code_index(self, code: int) -> int:
        """The index of a code that is known ahead of the rows."""
        if self.indexing != "dense":
            return self.hashed_codes[code]
        later = bisect_right(self.stretches, code, key=itemgetter(0))
        first_code, first_index = self.stretches[later - 1] if later else (0, self.offset)
        return first_index + code - first_code

    def code_at(self, index: int) -> int | None:
        """With dense indexing, the field's own number for an index. None if the index is another field's."""
        stretches = [[0, self.offset], *self.stretches]
        ends = [*(code for code, _ in self.stretches), self.size]
        codes = ((index - start + first, first, end) for (first, start), end in zip(stretches, ends, strict=True))
        return next((code for code, first, end in codes if first <= code < end), None)

    @property
    def is_in_order(self) -> bool:
        """Whether its indices rise, and lie between those of the fields beside it, so that a row needs no sorting."""
        return self.indexing == "dense" and not self.length and not self.stretches

    def digest_index(self, digest: Any) -> Any:
        """With dense indexing, of a key's hash or of an array of them."""
        return self.offset + digest % self.size

    def key_index(self, *values: str | int | None) -> int:
        if self.indexing == "dense":
            return self.digest_index(xxh64([as_text(value).encode() for value in values]))
        return self.key_indices([as_text(values[0]) if len(values) == 1 else joined(values)])[0]

    def key_indices(self, texts: Iterable[str]) -> list[int]:
        """The indices of some keys, for a field that shares its group's indices."""
        return [hash_key(f"{self.name}-{text}", self.indexing, self.size) for text in texts]


def hash_key(key: str, indexing: Indexing, size: int) -> int:
    if indexing == "md5":
        return int.from_bytes(hashlib.md5(key.encode(), usedforsecurity=False).digest()) % (size - 1) + 1
    return xxh64([key.encode()]) % size


def xxh64(pieces: Iterable[bytes]) -> int:
    """Spark's `xxhash64`."""
    import xxhash  # native code, which encoding with a saved model on a cluster must do without

    digest = XXH64_SEED
    for piece in pieces:
        digest = xxhash.xxh64_intdigest(piece, digest)
    return digest - 2**64 if digest >= 2**63 else digest


def millionths(number: float | None) -> int:
    if number is None:
        return 0
    return math.floor((number if abs(number) < LARGEST_VALUE else math.copysign(LARGEST_VALUE, number)) * ONE + 0.5)


def bag(indices: Iterable[int]) -> tuple[Pair, ...]:
    """Each index with how often it occurs, scaled to an L2 norm of 1."""
    counts = Counter(indices)
    norm = math.sqrt(sum(count * count for count in counts.values()))
    return tuple((index, millionths(count / norm)) for index, count in sorted(counts.items()))


def vector(pairs: Iterable[Pair]) -> list[Pair]:
    """Sorted by index, with repeats summed."""
    sums: dict[int, int] = {}
    for index, value in pairs:
        sums[index] = sums.get(index, 0) + value
    return sorted(sums.items())
