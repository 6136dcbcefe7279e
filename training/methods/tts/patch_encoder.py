"""From patches of latents to inputs of the language model."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...nn.attention import KeyValueCache
from ...nn.feed_forward import FeedForward
from .attention import Attention, rms_norm
from .spec import Model, Stack


class EncoderLayer(nn.Module):
    """It has no positions and no QK-norm, whatever a release's config says: the makers' code ignores those keys."""

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.attn_norm, self.attn = rms_norm(stack.width), Attention(stack, qk_norm=False)
        self.ffn_norm, self.ffn = rms_norm(stack.width), FeedForward(stack.width, stack.ffn_width, silu)

    def forward(self, x: Tensor, cache: KeyValueCache | None) -> Tensor:
        x = x + self.attn(self.attn_norm(x), cache)
        return x + self.ffn(self.ffn_norm(x))


class EncoderMemory:
    """What the encoder keeps of an utterance between two calls."""

    def __init__(self, depth: int) -> None:
        self.last_frame: Tensor | None = None
        self.layers = [KeyValueCache() for _ in range(depth)]


class PatchEncoder(nn.Module):
    def __init__(self, options: Model) -> None:
        super().__init__()
        stack = options.patch_encoder
        self.ds_proj = nn.Conv1d(options.latent_dim, options.latent_dim, 2, stride=2)
        self.in_proj = nn.Linear(options.latent_dim, stack.width)
        self.encoder: Any = nn.ModuleDict({"layers": nn.ModuleList(EncoderLayer(stack) for _ in range(stack.depth))})
        self.out_proj = nn.Linear(stack.width * options.patch_size // 2, options.llm.width)

    def forward(self, patches: Tensor, memory: EncoderMemory | None = None) -> Tensor:
        """Raw latents [batch, patches, frames, latent] -> [batch, patches, llm width]."""
        frames = patches.flatten(1, 2)
        # The convolution is causal, so a patch's last frame first shows in the next patch's embedding.
        before = torch.zeros_like(frames[:, :1]) if memory is None or memory.last_frame is None else memory.last_frame
        if memory:
            memory.last_frame = frames[:, -1:]
        x = self.in_proj(self.ds_proj(torch.cat([before, frames[:, :-1]], 1).mT).mT).float()
        for number, layer in enumerate(self.encoder.layers):
            x = layer(x, memory.layers[number] if memory else None)
        return self.out_proj(x.unflatten(1, (patches.shape[1], -1)).flatten(2))
