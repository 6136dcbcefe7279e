"""The flow-matching and stop losses, for all the patches of a micro-batch in one pass."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .data import Batch
from .flow_head import arrange
from .model import Network


class Prediction(NamedTuple):
    velocity: Tensor  # [clips, patches, frames, latent]
    target: Tensor
    stop_logits: Tensor  # [clips, patches, 2]


def predict(network: Network, batch: Batch) -> Prediction:
    hidden = network.read(batch.tokens, batch.is_audio, network.patch_encoder(batch.latents))
    states = hidden.take_along_dim(batch.before_audio[..., None], 1)  # [clips, patches, llm width]

    clean, t = network.normalize(batch.latents), batch.t[:, None, None, None]
    spent = 1 - network.options.fm_sigma  # the share of the noise that is gone at t = 1
    noisy = t * clean + (1 - spent * t) * batch.noise
    # The states are dropped before their projection, and the speaker after its own.
    seen = states * batch.keeps_text[:, None, None]
    speaker = network.xvec_proj(batch.speaker) * batch.keeps_speaker[:, None]
    patches = range(clean.shape[1])
    velocity = network.velocity_field_predictor(
        network.clean_blocks(seen, clean),
        network.noisy_blocks(seen, noisy),
        batch.t,
        speaker,
        arrange(1 + clean.shape[2], patches, patches, clean.device),
    )
    return Prediction(velocity, clean - spent * batch.noise, network.eos_proj(states.detach()))


def flow_losses(velocity: Tensor, target: Tensor, patches: Tensor) -> Tensor:  # -> [clips]
    """The mean squared error of each patch, summed over a clip's real patches."""
    errors = (velocity.float() - target).square().mean((2, 3))
    return (errors * (torch.arange(errors.shape[1], device=errors.device) < patches[:, None])).sum(1)


def stop_losses(logits: Tensor, patches: Tensor) -> Tensor:  # -> [clips]
    """A clip's last patch, the only one to stop at, weighs as much as all its others; together they weigh 1."""
    number, last = torch.arange(logits.shape[1], device=logits.device), patches[:, None] - 1
    weights = (number == last) * torch.where(last > 0, 0.5, 1.0) + (number < last) * 0.5 / last.clamp(min=1)
    return (weights * cross_entropy(logits.float().mT, (number == last).long(), reduction="none")).sum(1)
