"""How latents and noise are mixed at a time t, what is predicted there, and how t is drawn. 1 is pure noise."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...seeds import generator
from .options import Objective, Prediction

TRUNCATION = 0.075
LOG_SNR_MEAN, LOG_SNR_SPREAD, LOG_SNR_EDGE = -1.2, 2.0, 1e-4
_BITS = 52


def mixing_weights(prediction: Prediction, t: Tensor) -> tuple[Tensor, Tensor]:
    """Of the signal and of the noise."""
    if prediction == "v":
        return torch.cos(torch.pi / 2 * t), torch.sin(torch.pi / 2 * t)
    return 1 - t, t


def noised(prediction: Prediction, clean: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    a, s = mixing_weights(prediction, t)
    return a * clean + s * noise


def target(prediction: Prediction, clean: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    a, s = mixing_weights(prediction, t)
    return a * noise - s * clean if prediction == "v" else noise - clean


def draw_times(options: Objective, rng: np.random.Generator, seed: int | str, places: np.ndarray) -> np.ndarray:
    """A time for each example, given its place in the run."""
    t = _draw(options.time_draw, rng, seed, places)
    if options.times:
        t = np.array(options.times)[(t * len(options.times)).astype(int)]
    elif options.time_levels:
        t = np.ceil(t * options.time_levels).clip(min=1) / options.time_levels
    return t.astype(np.float32)


def _draw(kind: str, rng: np.random.Generator, seed: int | str, places: np.ndarray) -> np.ndarray:
    count = len(places)
    if kind == "uniform":
        return sobol(seed, places)
    if kind == "log_snr":
        return _sigmoid(-rng.normal(LOG_SNR_MEAN, LOG_SNR_SPREAD, count)).clip(LOG_SNR_EDGE, 1 - LOG_SNR_EDGE)
    y = _sigmoid(rng.standard_normal(count))
    if kind == "logit_normal":
        return y
    while (low := y <= TRUNCATION).any():
        y[low] = _sigmoid(rng.standard_normal(low.sum()))
    return 1 - (y - TRUNCATION) / (1 - TRUNCATION)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def sobol(seed: int | str, places: np.ndarray) -> np.ndarray:
    """Points of a scrambled one-dimensional Sobol sequence. Libraries reach the nth only by walking all before it."""
    directions, shift = _scrambling(seed)
    digits = places[:, None] >> np.arange(_BITS) & 1
    return (np.bitwise_xor.reduce(digits * directions, axis=1) ^ shift) / 2**_BITS


@cache
def _scrambling(seed: int | str) -> tuple[np.ndarray, int]:
    """Each direction keeps its leading bit and gets random ones below, so 2^k points still hit all 2^k strata."""
    rng, leading = generator(seed, "sobol"), 1 << np.arange(_BITS)[::-1]
    return leading | rng.integers(leading), int(rng.integers(2**_BITS))
