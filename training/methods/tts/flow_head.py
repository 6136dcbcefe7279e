"""The diffusion transformer that draws a patch, given the language model's state and the patches before it.

Its input is made of blocks, each a state followed by a patch's frames: first clean blocks, which are the history,
and then noisy ones. A noisy block sees itself and the clean blocks of earlier patches. So one pass over all blocks
of both kinds, as in training, gives what drawing the patches one after another would.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm

from ...nn.attention import KeyValueCache, as_bias
from ...nn.feed_forward import FeedForward
from ...nn.rotary import Rotation, angles
from ...nn.timesteps import TimestepEmbedding, modulate
from .attention import Attention
from .spec import FlowHead as Options


class Arrangement(NamedTuple):
    positions: Tensor  # [queries]
    mask: Tensor  # [queries, keys]: True where a query may look


def arrange(block_size: int, clean: range, noisy: range, device: torch.device) -> Arrangement:
    """For the blocks of these patches. The clean blocks before `clean` are keys only, from a cache.

    No block sees a later patch, so rows that are padded at the end need no mask of their own.
    """
    history = torch.arange(clean.stop * block_size, device=device)
    position = torch.cat([history, torch.arange(noisy.start * block_size, noisy.stop * block_size, device=device)])
    patch, is_noisy = position // block_size, torch.arange(len(position), device=device) >= len(history)
    queries = slice(clean.start * block_size, None)
    from_noisy = torch.where(is_noisy, patch == patch[queries, None], patch < patch[queries, None])
    from_clean = ~is_noisy & (position <= position[queries, None])
    return Arrangement(position[queries], torch.where(is_noisy[queries, None], from_noisy, from_clean))


def _adapt(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return modulate(layer_norm(x, x.shape[-1:]), shift, scale)


class FlowBlock(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.attn = Attention(options, qk_norm=True)
        self.ffn = FeedForward(options.width, options.ffn_width, partial(gelu, approximate="tanh"))
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(options.width, 6 * options.width))

    def forward(
        self, x: Tensor, condition: Tensor, rotation: Rotation, mask: Tensor, cache: KeyValueCache | None
    ) -> Tensor:
        shift, scale, gate, ffn_shift, ffn_scale, ffn_gate = self.adaLN_modulation(condition)[:, None].chunk(6, -1)
        x = x[:, x.shape[1] - len(mask) :].addcmul(gate, self.attn(_adapt(x, shift, scale), cache, rotation, mask))
        return x.addcmul(ffn_gate, self.ffn(_adapt(x, ffn_shift, ffn_scale)))


class OutputLayer(nn.Module):
    def __init__(self, width: int, latent_dim: int) -> None:
        super().__init__()
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 2 * width))
        self.linear = nn.Linear(width, latent_dim)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        return self.linear(_adapt(x, *self.adaLN_modulation(condition)[:, None].chunk(2, -1)))


class FlowHead(nn.Module):
    def __init__(self, options: Options, latent_dim: int) -> None:
        super().__init__()
        self.options = options
        self.time_embedder = TimestepEmbedding(options.width)
        self.input_layer = nn.Linear(options.width, options.width)
        self.blocks = nn.ModuleList(FlowBlock(options) for _ in range(options.depth))
        self.output_layer = OutputLayer(options.width, latent_dim)

    def forward(
        self,
        clean: Tensor,  # [batch, patches, 1 + frames, width]
        noisy: Tensor,  # the same, for the patches to be drawn
        t: Tensor,  # [batch]: 0 is noise and 1 is speech
        speaker: Tensor,  # [batch, width]
        arrangement: Arrangement,
        caches: Sequence[KeyValueCache] | None = None,  # these gain the clean blocks alone
    ) -> Tensor:  # -> the velocity, [batch, noisy patches, frames, latent]
        options, drawn = self.options, noisy.shape[1] * noisy.shape[2]
        rotation = Rotation.of(
            angles(arrangement.positions, options.width // options.heads, options.rope_base), interleaved=False
        )
        condition = self.time_embedder(t) + speaker
        x = self.input_layer(torch.cat([clean, noisy], 1).flatten(1, 2)).float()
        mask = as_bias(arrangement.mask)
        for number, block in enumerate(self.blocks):
            is_last = number == len(self.blocks) - 1  # nothing reads what the clean blocks would become in it
            x = block(x, condition, rotation, mask[-drawn:] if is_last else mask, caches[number] if caches else None)
        for cache in caches or ():
            assert cache.keys is not None and cache.values is not None
            cache.keys, cache.values = cache.keys[:, :, :-drawn], cache.values[:, :, :-drawn]
        return self.output_layer(x, condition).unflatten(1, noisy.shape[1:3])[:, :, 1:]
