"""`model.fields.xxh64` of each row of a batch."""

from collections.abc import Iterable, Sequence
from itertools import repeat, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh64_intdigest

from ctr_features.model.cross_fitting import hashed_pieces
from ctr_features.model.fields import XXH64_SEED, xxh64
from ctr_features.serving.factors import Factor, combinations


def text_digests(factors: Sequence[Factor]) -> Factor:
    """Of each row's values as texts, one after another."""
    codes, (first, *others) = combinations(factors)
    digests = _digests(_encoded(first), repeat(XXH64_SEED)).take(first.codes)
    for other in others:
        digests = _digests(Factor(other.codes, _encoded(other)).expanded(), digests.tolist())
    return Factor(codes, digests.view(np.int64))


def value_digests(factors: Sequence[Factor], seed: int) -> Factor:
    """Of each row's typed values, as the step `Digest` hashes them."""
    digests = np.full(len(factors[0].codes), xxh64(hashed_pieces(seed))).view(np.uint64)
    for factor in factors:
        is_text = isinstance(factor.distinct, pa.Array)
        for pieces in [_encoded(factor)] if is_text else zip_longest(*map(hashed_pieces, factor.listed())):
            rows: Any = slice(None)
            if None in pieces:
                rows = np.flatnonzero(np.array([piece is not None for piece in pieces]).take(factor.codes))
            digests[rows] = _digests(Factor(factor.codes[rows], pieces).expanded(), digests[rows].tolist())
    return Factor.of_rows(digests.view(np.int64))


def _encoded(factor: Factor) -> list[bytes]:
    return factor.texts().view(pa.binary()).tolist()


def _digests(pieces: Sequence[bytes], seeds: Iterable[int]) -> np.ndarray:
    return np.fromiter(map(xxh64_intdigest, pieces, seeds), np.uint64, len(pieces))
