"""Gaussian diffusion on a cosine schedule, with learned variances (Nichol and Dhariwal 2021)."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TIMESTEPS = 1000


def alpha_bars(noise_scale: float = 1.0) -> np.ndarray:
    """The share of the signal's variance that is left at each timestep.

    `noise_scale` divides the ratio of signal to noise by its square (Hoogeboom et al. 2023).
    """
    heights = np.cos((np.arange(TIMESTEPS + 1) / TIMESTEPS + 0.008) / 1.008 * np.pi / 2) ** 2
    left = np.cumprod(1 - np.minimum(1 - heights[1:] / heights[:-1], 0.999))
    return left / (left + noise_scale**2 * (1 - left))


def kept_timesteps(steps: int) -> list[int]:
    return [round(step * (TIMESTEPS - 1) / (steps - 1)) for step in range(steps)]


class Level(NamedTuple):
    """A schedule's coefficients at some steps, each [..., 1]."""

    signal: Tensor
    noise: Tensor
    from_clean: Tensor  # the posterior mean's weights
    from_noisy: Tensor
    least_log_variance: Tensor  # the posterior's
    most_log_variance: Tensor  # the forward step's

    @classmethod
    def at(cls, index: Tensor, noise_scale: float = 1.0, steps: int = TIMESTEPS) -> Level:
        """Of the schedule that keeps `steps` of the timesteps."""
        return cls(*_table(noise_scale, steps, index.device)[index].split(1, -1))

    def noised(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.signal * clean + self.noise * noise

    def clean(self, noisy: Tensor, estimate: Tensor, prediction: str) -> Tensor:
        return estimate if prediction == "clean" else (noisy - self.noise * estimate) / self.signal

    def posterior_mean(self, clean: Tensor, noisy: Tensor) -> Tensor:
        return self.from_clean * clean + self.from_noisy * noisy

    def log_variance(self, code: Tensor) -> Tensor:
        return self.least_log_variance + (code + 1) / 2 * (self.most_log_variance - self.least_log_variance)


@cache
def _table(noise_scale: float, steps: int, device: torch.device) -> Tensor:  # -> [steps, the fields of Level]
    now = alpha_bars(noise_scale)[kept_timesteps(steps)]
    before = np.append(1.0, now[:-1])
    beta = 1 - now / before
    posterior = beta * (1 - before) / (1 - now)
    posterior[0] = posterior[1]  # it is 0, which has no logarithm
    means = beta * np.sqrt(before) / (1 - now), (1 - before) * np.sqrt(1 - beta) / (1 - now)
    columns = np.sqrt(now), np.sqrt(1 - now), *means, np.log(posterior), np.log(beta)
    return torch.tensor(np.stack(columns, 1), dtype=torch.float32, device=device)


def variational_bits(
    level: Level, is_last: Tensor | None, clean: Tensor, estimate: Tensor, noisy: Tensor, code: Tensor
) -> Tensor:
    """Each value's term of the variational bound, for an `estimate` of the clean value."""
    log_variance = level.log_variance(code)
    excess = log_variance - level.least_log_variance
    miss = level.from_clean * (clean - estimate)
    divergence = (excess - 1 + (-excess).exp() + miss.square() * (-log_variance).exp()) / 2
    if is_last is None:
        return divergence / math.log(2)
    surprise = _surprise(clean, level.posterior_mean(estimate, noisy), log_variance)
    return torch.where(is_last[..., None], surprise, divergence) / math.log(2)


def _surprise(clean: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """Minus the log-probability of the 8-bit bin around `clean`; the outer bins are open. HMA keeps it for latents."""

    def below(offset: float) -> Tensor:
        u = (clean - mean + offset) * (-log_variance / 2).exp()
        return (1 + torch.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))) / 2

    upper, lower = torch.where(clean > 0.999, 1.0, below(1 / 255)), torch.where(clean < -0.999, 0.0, below(-1 / 255))
    return -(upper - lower).clamp(min=1e-12).log()
