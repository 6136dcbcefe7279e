"""Draws speech one patch at a time. No part of the model reads anything twice, and none is altered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from ...nn.attention import KeyValueCache
from .flow_head import arrange
from .model import Network
from .patch_encoder import EncoderMemory


class Patch(NamedTuple):
    latents: Tensor  # [frames, latent], raw
    state: Tensor  # [llm width]: what it was drawn from
    stop_probability: float  # that it is the last


class Reader:
    """The language model's side: the state before each audio token of a sequence, as the patches become known."""

    def __init__(self, network: Network, tokens: Sequence[int], audio_token: int) -> None:
        self._network = network
        self._tokens = torch.tensor([tokens], device=network.mean.device)
        self._is_audio = self._tokens == audio_token
        self._slots = [place for place, token in enumerate(tokens) if token == audio_token]
        self._cache, self._memory = DynamicCache(), EncoderMemory(network.options.patch_encoder.depth)
        self._tokens_read = self._states_given = self._patches_read = 0

    def advance(self, patches: Tensor) -> Tensor:
        """Take the next raw patches, [1, some or none, frames, latent]; give the states up to the one after them."""
        self._patches_read += patches.shape[1]
        slots = self._slots[self._states_given : self._patches_read + 1]
        new = slice(self._tokens_read, slots[-1])
        embeddings = self._network.patch_encoder(patches, self._memory) if patches.shape[1] else None
        hidden = self._network.read(self._tokens[:, new], self._is_audio[:, new], embeddings, self._cache)
        self._tokens_read, self._states_given = new.stop, self._patches_read + 1
        return hidden[:, [slot - 1 - new.start for slot in slots]]


class Flow:
    """The flow head's side. The history's keys depend on the time, so each Euler step has caches of its own."""

    def __init__(self, network: Network, speaker: Tensor | None, steps: int, guidance: float) -> None:
        self._network, self._guidance = network, guidance
        options = network.options.flow_head
        # With guidance a second row runs beside the first, without the states and the speaker.
        self._kept = network.mean.new_tensor([1.0, 0.0] if guidance else [1.0])
        condition = network.mean.new_zeros(options.width) if speaker is None else network.xvec_proj(speaker)
        self._speaker = self._kept[:, None] * condition
        self._caches = [[KeyValueCache() for _ in range(options.depth)] for _ in range(steps)]
        self._known = 0

    def draw(self, states: Tensor, patches: Tensor, noise: Tensor) -> Tensor:
        """The patch after `patches`, which are those since the last call. `states` has theirs, and then its own.

        Patches are normalised, [1, some or none, frames, latent], and the noise and the result are one such.
        """
        network, rows, steps = self._network, len(self._kept), len(self._caches)
        states = states * self._kept[:, None, None]
        clean = network.clean_blocks(states[:, :-1], patches.expand(rows, -1, -1, -1))
        new = range(self._known, self._known + patches.shape[1])
        arrangement = arrange(clean.shape[2], new, range(new.stop, new.stop + 1), clean.device)
        self._known, x = new.stop, noise
        for step, caches in enumerate(self._caches):
            noisy = network.noisy_blocks(states[:, -1:], x.expand(rows, -1, -1, -1))
            t = torch.full_like(self._kept, step / steps)
            velocity = network.velocity_field_predictor(clean, noisy, t, self._speaker, arrangement, caches)
            x = x + (velocity[:1] + self._guidance * (velocity[:1] - velocity[-1:])) / steps
        return x


@torch.no_grad()
def draw_patches(
    reader: Reader, flow: Flow, network: Network, history: Tensor, noises: Iterable[Tensor]
) -> Iterator[Patch]:
    """A patch for each noise, going on from the raw `history`, [patches or none, frames, latent]."""
    latest = history[None]
    states = network.mean.new_empty(1, 0, network.options.llm.width)
    for noise in noises:
        states = torch.cat([states[:, -1:], reader.advance(latest)], 1)
        latest = network.denormalize(flow.draw(states, network.normalize(latest), noise[None, None]))
        yield Patch(latest[0, 0], states[0, -1], network.eos_proj(states[0, -1]).softmax(-1)[1].item())
