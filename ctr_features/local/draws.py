"""Which rows meet a `Condition`, exactly as in Spark."""

import struct

import numpy as np

from ctr_features.job.conditions import Draw
from ctr_features.model.fields import xxh64

# XXH64's primes.
_P1, _P2, _P3 = map(np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9))
_P4, _P5 = np.uint64(0x85EBCA77C2B2AE63), 0x27D4EB2F165667C5


def is_drawn(draw: Draw, identities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    seed = xxh64([struct.pack("<q", draw.seed), draw.purpose.encode()])
    drawn = (xxh64_of_integers(identities, seed) >> 11) / 2**53 < draw.share
    return drawn | (labels == 1) if draw.keeps_clicks else drawn


def xxh64_of_integers(numbers: np.ndarray, seed: int) -> np.ndarray:
    """The algorithm's path for 8 bytes. Calling the library for each row would take ten times as long."""
    digests = np.uint64((seed + _P5 + 8) % 2**64) ^ _rotated(numbers.astype(np.uint64) * _P2, 31) * _P1
    digests = _rotated(digests, 27) * _P1 + _P4
    digests = (digests ^ digests >> 33) * _P2
    digests = (digests ^ digests >> 29) * _P3
    return digests ^ digests >> 32


def _rotated(numbers: np.ndarray, bits: int) -> np.ndarray:
    return numbers << bits | numbers >> 64 - bits
