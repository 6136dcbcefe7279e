"""A score's values by example, and their mean with its interval."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dalsegno.wire.journal import ScoreValue

from ..seeds import generator

RESAMPLES, AT_ONCE = 4000, 200


class Observation(NamedTuple):
    example: str
    file: str
    value: float
    weight: float


def totals_by_file(observations: list[Observation]) -> np.ndarray:  # -> [files, (weighted sum, weight)]
    by_file: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for one in observations:
        by_file[one.file] += (one.value * one.weight, one.weight)
    return np.array([by_file[file] for file in sorted(by_file)])


def resampled_means(totals: np.ndarray) -> np.ndarray:  # [..., files, 2] -> [..., resamples]
    """Whole files are drawn, since the crops of one are correlated."""
    rng, files = generator("bootstrap"), totals.shape[-2]
    draws = (rng.integers(files, size=(AT_ONCE, files)) for _ in range(RESAMPLES // AT_ONCE))
    sums = np.concatenate([totals[..., drawn, :].sum(-2) for drawn in draws], -2)
    return sums[..., 0] / sums[..., 1]


def summarise(observations: list[Observation]) -> ScoreValue:
    """The weighted mean and its 95% interval."""
    totals = totals_by_file(observations)
    value = float(totals[:, 0].sum() / totals[:, 1].sum())
    if len(totals) < 2 or not math.isfinite(value):
        return ScoreValue(value=value, low=None, high=None, n=len(observations))
    low, high = np.quantile(resampled_means(totals), [0.025, 0.975])
    return ScoreValue(value=value, low=min(low, value), high=max(high, value), n=len(observations))
