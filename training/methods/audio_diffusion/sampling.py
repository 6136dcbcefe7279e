"""From noise to latents, with the sampler that belongs to each kind of prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .conditions import Given, collate, stack
from .diffusion import mixing_weights, noised
from .model import Denoiser
from .options import Prediction

Predict = Callable[[Tensor, Tensor], Tensor]  # from x_t and a scalar t


def sample(prediction: Prediction, predict: Predict, draw_noise: Callable[[], Tensor], steps: int) -> Tensor:
    x = draw_noise()
    for t, following in pairwise(torch.linspace(1, 0, steps + 1, device=x.device)):
        predicted = predict(x, t)
        if prediction == "v":
            a, s = mixing_weights(prediction, t)
            x = noised(prediction, a * x - s * predicted, s * x + a * predicted, following)
        elif prediction == "rectified_flow":
            x = x + (following - t) * predicted
        else:
            x = noised(prediction, x - t * predicted, draw_noise(), following)
    return x


def guided(conditional: Predict, unconditional: Predict, guidance: float) -> Predict:
    if guidance == 1:
        return conditional
    return lambda x, t: torch.lerp(unconditional(x, t), conditional(x, t), guidance)


@torch.no_grad()
def sample_clips(
    network: Denoiser, clips: Sequence[Given], rngs: Sequence[np.random.Generator], steps: int, guidance: float
) -> np.ndarray:  # -> [clips, frames, channels]
    """Each clip has its own generator, so its noise depends on neither the device nor the other clips."""
    options, device = network.options, network.output.weight.device

    def predictor(given: Sequence[Given]) -> Predict:
        conditions = collate(given).to(device)
        return lambda x, t: network(x, t.expand(len(x)), conditions)

    def draw_noise() -> Tensor:
        shape = (options.frames, options.channels)
        return stack([rng.standard_normal(shape, np.float32) for rng in rngs]).to(device)

    predict = guided(predictor(clips), predictor([Given(options)] * len(clips)), guidance)
    return sample(options.prediction, predict, draw_noise, steps).numpy(force=True)
