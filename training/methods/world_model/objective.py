"""What is hidden from the model, and the loss for filling it in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .diffusion import TIMESTEPS, Level, variational_bits
from .head import Head, standardise
from .model import Network, to_patches
from .spec import Objective as Options


class Noising(NamedTuple):
    """Which items a head is to denoise, and from where."""

    items: Tensor  # [items]: indices into the flattened patches or frames
    timesteps: Tensor  # [draws, items]
    noise: Tensor  # [draws, items, values]
    has_last: bool = True  # whether any timestep may be 0, which is rare and has a costly term of its own


class Batch(NamedTuple):
    domain: int
    latents: Tensor  # [windows, frames, height, width, channels]
    actions: Tensor  # [windows, frames, stride * raw width]
    mask: Tensor  # [windows, frames, height, width]
    patch_noising: Noising
    hidden_actions: Tensor | None = None  # [windows, frames]
    action_noising: Noising | None = None


def join(batches: Sequence[Batch], patches: int) -> Batch:
    """Of one domain. `patches` are those of a frame."""
    _, latents, actions, masks, of_patches, hidden, of_actions = zip(*batches, strict=True)
    frames = np.cumsum([0, *(mask.shape[:2].numel() for mask in masks[:-1])])  # before each batch
    noising = _join(of_patches, frames * patches)
    joined = Batch(batches[0].domain, torch.cat(latents), torch.cat(actions), torch.cat(masks), noising)
    if hidden[0] is None:
        return joined
    return joined._replace(hidden_actions=torch.cat(hidden), action_noising=_join(of_actions, frames))


def _join(noisings: Sequence[Noising], firsts: np.ndarray) -> Noising:
    items, timesteps, noise, has_last = zip(*noisings, strict=True)
    moved = [own + first for own, first in zip(items, firsts.tolist(), strict=True)]
    return Noising(torch.cat(moved), torch.cat(timesteps, 1), torch.cat(noise, 1), any(has_last))


def draw_mask(rng: np.random.Generator, shape: tuple[int, ...], prompt_frames: int, options: Options) -> Tensor:
    """Cells to hide, of [windows, frames, height, width]: at least one, and none in the first frame."""
    windows, frames = shape[:2]
    first = rng.integers(prompt_frames, frames) if rng.random() < options.clean_prompt_share else 1
    while True:
        shares = np.cos(np.pi / 2 * rng.uniform(options.mask_floor, options.mask_ceiling, (windows, frames, 1, 1)))
        shares[:, :first] = 0
        if (mask := rng.random(shape) < shares).any():
            return torch.from_numpy(mask)


def scored_patches(mask: Tensor, patch: int) -> Tensor:  # -> [windows, frames, patches]
    return to_patches(mask[..., None], patch).any(-1)


def draw_hidden_actions(rng: np.random.Generator, windows: int, frames: int) -> Tensor:
    """Each window hides its own share of the frames' actions."""
    while True:
        if (hidden := rng.random((windows, frames)) < rng.random((windows, 1))).any():
            return torch.from_numpy(hidden)


def draw_noising(rng: np.random.Generator, chosen: Tensor, values: int, draws: int) -> Noising:
    items = chosen.flatten().nonzero()[:, 0]
    timesteps = rng.integers(TIMESTEPS, size=(draws, len(items)))
    noise = rng.standard_normal((*timesteps.shape, values), np.float32)
    return Noising(items, torch.from_numpy(timesteps), torch.from_numpy(noise), not timesteps.all())


def denoising_losses(head: Head, clean: Tensor, z: Tensor, noising: Noising) -> tuple[Tensor, Tensor]:
    """The squared error and the variational term, each [draws, items]. The latter trains only the variances."""
    items, timesteps, noise, has_last = noising
    clean, z, level = clean.flatten(0, -2)[items], z.flatten(0, -2)[items], Level.at(timesteps, head.noise_scale)
    noisy = level.noised(clean, noise)
    estimate, code = head(noisy, timesteps, z).chunk(2, -1)
    squared_error = (estimate - (clean if head.prediction == "clean" else noise)).square()
    is_last = timesteps == 0 if has_last else None
    bits = variational_bits(level, is_last, clean, level.clean(noisy, estimate.detach(), head.prediction), noisy, code)
    return squared_error.mean(-1), bits.mean(-1)


def action_condition(action_tokens: Tensor) -> Tensor:  # [..., slots, width] -> [..., width]
    return standardise(action_tokens.mean(-2))


def summed_terms(model: Network, batch: Batch, options: Options) -> dict[str, Tensor]:
    z, action_tokens = model(
        batch.latents, batch.mask, batch.actions, batch.domain, hidden_actions=batch.hidden_actions
    )
    patches = to_patches(batch.latents, model.options.patch)
    squared_error, bits = denoising_losses(model.head, patches, z, batch.patch_noising)
    sums = {"squared_error": squared_error.sum(), "variational": bits.sum()}
    if batch.action_noising is not None:
        own = model.domain(batch.domain)
        squared_error, bits = denoising_losses(
            own.action_head, own.normalise(batch.actions), action_condition(action_tokens), batch.action_noising
        )
        sums["action_loss"] = (squared_error + options.variational_weight * bits).sum()
    return sums
