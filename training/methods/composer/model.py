"""The transformer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...nn.attention import CrossAttention, KeyValueCache, SelfAttention, as_bias
from ...nn.feed_forward import FeedForward
from ...nn.norms import RMSNorm
from ...nn.rotary import Rotation, angles
from .batches import Inputs
from .positions import BAR_NUMBER, INDEX, STEP, TICK
from .spec import BAR_CYCLE, Model
from .vocabulary import vocabulary_of

EPS = 1e-6


class LayerCache(NamedTuple):
    music: KeyValueCache
    caption: KeyValueCache


class Scalar(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.initial = initial
        self.weight = nn.Parameter(torch.full((1,), initial))

    def reset_parameters(self) -> None:
        nn.init.constant_(self.weight, self.initial)


class MusicalEmbedding(nn.Module):
    def __init__(self, width: int, bar_steps: int) -> None:
        super().__init__()
        self.step, self.step_scale = nn.Embedding(bar_steps, width), Scalar(1.0)
        self.bar, self.bar_scale = nn.Embedding(BAR_CYCLE, width), Scalar(1.0)

    def forward(self, positions: Tensor) -> Tensor:
        step, bar = self.step(positions[..., STEP]), self.bar(positions[..., BAR_NUMBER] % BAR_CYCLE)
        return self.step_scale.weight * step + self.bar_scale.weight * bar


class GatedCrossAttention(nn.Module):
    """While its gate is 0 it adds nothing, so a model that knew no text can take it on unharmed."""

    def __init__(self, options: Model) -> None:
        super().__init__()
        self.norm = RMSNorm(options.width, EPS)
        self.attention = CrossAttention(options.width, options.width, options.heads, bias=False)
        self.gate = Scalar(options.initial_gate)

    def forward(self, x: Tensor, captions: Tensor, mask: Tensor | None, cache: KeyValueCache | None) -> Tensor:
        return self.gate.weight.tanh() * self.attention(self.norm(x), captions, mask, cache)


class Block(nn.Module):
    def __init__(self, options: Model) -> None:
        super().__init__()
        width = options.width
        self.attention_norm = RMSNorm(width, EPS)
        self.attention = SelfAttention(width, options.heads, qkv_bias=False, proj_bias=False)
        self.text = GatedCrossAttention(options) if options.target == "text" and options.cross_attention else None
        self.feed_forward_norm = RMSNorm(width, EPS)
        self.feed_forward = FeedForward(width, options.hidden, silu, gated=True, bias=False)
        self.dropout = nn.Dropout(options.dropout)

    def forward(
        self,
        x: Tensor,
        rotation: Rotation,
        mask: Tensor | None,
        captions: Tensor | None,
        caption_mask: Tensor | None,
        cache: LayerCache | None,
    ) -> Tensor:
        music_cache, caption_cache = cache or (None, None)
        x = x + self.dropout(self.attention(self.attention_norm(x), rotation, mask, mask is None, music_cache))
        if self.text is not None:
            x = x + self.dropout(self.text(x, captions, caption_mask, caption_cache))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Network(nn.Module):
    def __init__(self, options: Model, text_width: int | None) -> None:
        super().__init__()
        width, self.options, self.vocabulary = options.width, options, vocabulary_of(options.vocabulary)
        self.embedding = nn.Embedding(options.vocabulary.size, width)
        self.musical = MusicalEmbedding(width, options.vocabulary.bar_steps) if options.positions == "musical" else None
        self.text = nn.Sequential(RMSNorm(text_width, EPS), nn.Linear(text_width, width)) if text_width else None
        self.dropout = nn.Dropout(options.dropout)
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.layers))
        self.norm = RMSNorm(width, EPS)
        self.head = nn.Linear(width, options.vocabulary.size, bias=False)

    def new_cache(self) -> list[LayerCache]:
        return [LayerCache(KeyValueCache(), KeyValueCache()) for _ in self.blocks]

    def forward(self, inputs: Inputs, cache: Sequence[LayerCache] | None = None) -> Tensor:
        """Logits of the shape [rows, length, vocabulary]. With a cache, `inputs` go on from those of the last call."""
        tokens, positions, owners, captions, caption_owners = inputs
        x = self.embedding(tokens)
        if self.musical is not None:
            x = x + self.musical(positions)
        mask = None if owners is None else as_bias(_may_see(owners, owners).tril())
        caption_mask = None
        if self.text is not None and captions is not None and caption_owners is not None:
            owners = torch.ones_like(tokens) if owners is None else owners
            is_new = cache is None or cache[0].music.keys is None  # or else the cache holds what came of the caption
            if is_new:
                captions = self.text(captions)
            if self.options.cross_attention:
                caption_mask = as_bias(_may_see(owners, caption_owners))
            elif is_new:
                x = torch.cat([captions.type_as(x), x], 1)
                positions = torch.cat([_before_the_start(caption_owners), positions], 1)
                owners = torch.cat([caption_owners, owners], 1)
                mask = as_bias(_may_see(owners, owners).tril())
        x, rotation = self.dropout(x), self._rotation(positions)
        for number, block in enumerate(self.blocks):
            x = block(x, rotation, mask, captions, caption_mask, cache[number] if cache else None)
        return self.head(self.norm(x[:, -tokens.shape[1] :]))

    def _rotation(self, positions: Tensor) -> Rotation:
        """Half of the heads measure distance in tokens, and half in sixteenths, by which a chord is one point."""
        heads = self.options.heads
        clocks = positions[:, None, :, INDEX].float()  # [rows, heads or 1, length]
        if self.musical is not None:
            sixteenths = positions[:, None, :, TICK] * (1 / self.options.vocabulary.steps_per_beat)
            clocks = torch.cat([clocks, sixteenths], 1).repeat_interleave(heads // 2, 1)
        return Rotation.of(angles(clocks, self.options.width // heads), interleaved=False)


def _may_see(queries: Tensor, keys: Tensor) -> Tensor:  # -> [rows, 1, queries, keys]
    """An example sees only what is its own. Padding sees all, since a query with no keys has no softmax."""
    queries, keys = queries[:, None, :, None], keys[:, None, None, :]
    return (queries == keys) | (queries == 0)


def _before_the_start(owners: Tensor) -> Tensor:  # [rows, words] -> [rows, words, 4]
    """Positions for captions as a prefix: each one's last word has the index -1, and all lie at beat 0."""
    positions = owners.new_zeros(*owners.shape, 4)
    positions[..., INDEX] = -(owners[:, :, None] == owners[:, None, :]).triu().sum(-1)
    return positions


def initialize(name: str, module: nn.Module, options: Model) -> None:
    if isinstance(module, nn.Embedding):
        nn.init.normal_(module.weight, std=options.width**-0.5)
    elif isinstance(module, nn.Linear):
        ends_branch = name.endswith((".proj", ".fc2"))  # scaled down, so that the stream's size owes nothing to depth
        gain = 1 / math.sqrt(2 * options.layers) if ends_branch else 1
        nn.init.normal_(module.weight, std=gain / math.sqrt(3 * module.in_features))
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    else:
        module.reset_parameters()  # type: ignore[operator]
