"""Drawing a patch, a frame and a rollout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor

from ...nn.attention import KeyValueCache
from .diffusion import Level, kept_timesteps
from .head import Head
from .model import Network, to_cells
from .spec import Sampling

# Estimates are clipped, since at the noisiest step an error in the noise is 20,000 times as large in the patch.
LATENT_BOUNDS = (-10.0, 10.0)


class Draws:
    """Each video's own generator, so that what is drawn for it depends on neither the batch nor the device."""

    def __init__(self, generators: Sequence[np.random.Generator], device: torch.device) -> None:
        self._generators, self._device = generators, device

    def order(self, count: int) -> Tensor:  # -> [videos, count]
        return self._stack([rng.permutation(count) for rng in self._generators])

    def noise(self, *shape: int) -> Tensor:  # -> [videos, *shape]
        return self._stack([rng.standard_normal(shape, np.float32) for rng in self._generators])

    def _stack(self, rows: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(rows)).to(self._device)


def denoise(
    head: Head,
    z: Tensor,
    noise: Callable[[], Tensor],
    options: Sampling,
    bounds: tuple[float, float] = LATENT_BOUNDS,
) -> Tensor:  # [..., width] -> [..., values]
    x = noise()
    for index, timestep in reversed(list(enumerate(kept_timesteps(options.steps)))):
        level = Level.at(z.new_tensor([index], dtype=torch.long), head.noise_scale, options.steps)
        estimate, code = head(x, z.new_tensor(timestep, dtype=torch.long), z).chunk(2, -1)
        x = level.posterior_mean(level.clean(x, estimate, head.prediction).clamp(*bounds), x)
        if index and options.temperature:
            x = x + options.temperature * (level.log_variance(code) / 2).exp() * noise()
    return x


def still_masked(patches: int, rounds: int) -> list[int]:
    """How many patches are masked after each round."""
    shares = (math.cos(math.pi * done / (2 * rounds)) for done in range(1, rounds))
    return [max(1, min(patches - 1, int(patches * share))) for share in shares] + [0]


def next_frame(
    model: Network,
    past: Sequence[KeyValueCache],  # of the frames before this one; it is left as it is
    actions: Tensor,  # [videos, those frames and this one, stride * raw width]
    domain: int,
    draws: Draws,
    options: Sampling,
) -> Tensor:  # -> [videos, height, width, channels]
    patch, height = model.options.patch, model.layout.shape.height
    pixels = model.layout.pixels
    bounds = (pixels.standardise(-1.0), pixels.standardise(1.0)) if pixels else LATENT_BOUNDS
    order = draws.order(model.patches)  # the patches that are revealed last come first
    videos = torch.arange(len(order), device=order.device)[:, None]
    patches = actions.new_zeros(len(order), model.patches, model.patch_values)

    before = model.patches
    for after in still_masked(model.patches, options.rounds):
        chosen = order[:, after : before if options.keep_revealed else None]
        if not chosen.numel():
            continue
        masked = (order.argsort() < before)[..., None].expand(-1, -1, patch**2)
        frame, mask = to_cells(patches, patch, height)[:, None], to_cells(masked, patch, height)[:, None, ..., 0]
        z, _ = model(frame, mask, actions, domain, past=[copy(layer) for layer in past])

        def noise(chosen: Tensor = chosen) -> Tensor:
            return draws.noise(model.patches, model.patch_values)[videos, chosen]

        patches[videos, chosen] = denoise(model.head, z[videos, 0, chosen], noise, options, bounds)
        before = after
    return to_cells(patches, patch, height)


@torch.no_grad()
def roll_out(
    model: Network,
    prompt: Tensor,  # [videos, prompt frames, height, width, channels]
    actions: Tensor,  # [videos, all frames, stride * raw width]
    domain: int,
    draws: Draws,
    options: Sampling,
    truth: Tensor | None = None,  # of all frames; if given, each frame is predicted from the true past
    pulse: Callable[[], None] = lambda: None,
) -> Tensor:  # -> [videos, the frames after the prompt, height, width, channels]
    """Earlier frames are remembered as keys and values. Past the model's window, the oldest frame drops out."""
    history, predicted = list(prompt.unbind(1)), []
    past: list[KeyValueCache] = []
    for frame in range(prompt.shape[1], actions.shape[1]):
        oldest = max(0, frame + 1 - model.options.frames)
        unseen = history[-1:]
        if oldest or not past:  # every frame has moved to another position, so nothing can be kept
            past, unseen = [KeyValueCache() for _ in model.layers], history[oldest:]
        model(torch.stack(unseen, 1), None, actions[:, oldest:frame], domain, past=past)
        predicted.append(next_frame(model, past, actions[:, oldest : frame + 1], domain, draws, options))
        history.append(predicted[-1] if truth is None else truth[:, frame])
        pulse()
    return torch.stack(predicted, 1)
