"""The range, moments and quantiles of numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctr_features.features.base import Summary, steady
from ctr_features.serving.factors import Factor


class Moments(NamedTuple):
    """Of one chunk's numbers that are not missing."""

    size: int
    low: float
    high: float
    total: float
    squares: float  # about the chunk's own mean
    sample: np.ndarray

    @classmethod
    def of(cls, values: Factor, is_sampled: np.ndarray) -> "Moments":
        numbers = values.numbers().take(values.codes)
        is_there = ~np.isnan(numbers)
        sample, numbers = numbers[is_there & is_sampled], numbers[is_there]
        with np.errstate(all="ignore"):
            total = numbers.sum()
            squares = np.square(numbers - total / len(numbers)).sum()
        return cls(len(numbers), numbers.min(initial=np.inf), numbers.max(initial=-np.inf), total, squares, sample)


def summary(chunks: Sequence[Moments], buckets: int) -> Summary:
    if not (chunks := [each for each in chunks if each.size]):
        return Summary(0.0, 0.0, 0.0, 0.0, [], 0.0)
    sizes, lows, highs, totals, squares = np.array([each[:-1] for each in chunks]).T
    low, sample = float(lows.min()) or 0.0, np.concatenate([each.sample for each in chunks])
    if buckets:
        ordered = np.sort(sample).tolist()
        quantiles = [ordered[int(k / buckets * len(ordered))] for k in range(1, buckets)] if ordered else []
        return Summary(low, 0.0, 0.0, 0.0, quantiles, 0.0)
    with np.errstate(all="ignore"):
        mean = totals.sum() / sizes.sum()
        deviation = np.sqrt((squares.sum() + (sizes * np.square(totals / sizes - mean)).sum()) / sizes.sum())
    magnitudes = np.unique(np.abs(sample[sample != 0]))
    typical = float(magnitudes[(len(magnitudes) - 1) // 2]) if len(magnitudes) else 0.0
    return Summary(low, float(highs.max()) or 0.0, steady(mean), steady(deviation), [], typical)
