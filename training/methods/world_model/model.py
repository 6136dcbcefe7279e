"""The space-time trunk, and the weights that each domain has to itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn

from ...nn.attention import CrossAttention, KeyValueCache, attend, split_heads
from ...nn.feed_forward import FeedForward
from ...nn.timesteps import modulate
from .head import EPS, Head, standardise
from .layout import Domain, Layout
from .spec import Model as Options


def to_patches(cells: Tensor, patch: int) -> Tensor:  # [..., height, width, channels] -> [..., patches, values]
    return rearrange(cells, "... (h p) (w q) c -> ... (h w) (p q c)", p=patch, q=patch)


def to_cells(patches: Tensor, patch: int, height: int) -> Tensor:
    return rearrange(patches, "... (h w) (p q c) -> ... (h p) (w q) c", h=height // patch, p=patch, q=patch)


def attention_scale(options: Options) -> float:
    head_size = options.width // options.heads
    return 8 / head_size if options.mup else head_size**-0.5


class Attention(nn.Module):
    """Self-attention in which queries and keys share one norm."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.heads, self.scale = options.heads, attention_scale(options)
        self.qkv = nn.Linear(options.width, 3 * options.width, options.qkv_bias)
        self.norm = nn.LayerNorm(options.width // options.heads) if options.qk_norm else nn.Identity()
        self.proj = nn.Linear(options.width, options.width, options.proj_bias)

    def forward(self, x: Tensor, causal: bool = False, cache: KeyValueCache | None = None) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, -1))
        return self.proj(attend(self.norm(q), self.norm(k), v, causal=causal, cache=cache, scale=self.scale))


class Layer(nn.Module):
    """Space, action, time, feed-forward. The action step is the domain's own, so it is handed in."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        width, norm = options.width, nn.Identity if options.qk_norm else nn.LayerNorm
        self.norm1, self.norm2 = norm(width), norm(width)
        self.spatial, self.temporal = Attention(options), Attention(options)
        self.mlp = FeedForward(width, int(options.mlp_ratio * width), bias=options.mlp_bias, dropout=options.dropout)

    def forward(
        self,
        x: Tensor,  # [batch, frames, slots, width]
        act: Callable[[Tensor], Tensor] | None,
        past: KeyValueCache | None,
    ) -> Tensor:
        x = x + self.spatial(self.norm1(x).flatten(0, 1)).view_as(x)
        if act is not None:
            x = x + act(x)
        through_time = self.temporal(x.transpose(1, 2).flatten(0, 1), causal=True, cache=past)
        x = x + through_time.unflatten(0, (len(x), -1)).transpose(1, 2)
        return x + self.mlp(self.norm2(x))


# An action step takes tokens [batch, frames, slots, width] and embedded actions [batch, frames so far, width].
# The tokens are those of the last of these frames.


class Modulation(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        width = options.width
        self.shift_and_scale = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 2 * width))
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, actions: Tensor) -> Tensor:
        shift, scale = self.shift_and_scale(actions[:, -x.shape[1] :, None]).chunk(2, -1)
        return self.output(modulate(standardise(x), shift, scale))


class ActionAttention(nn.Module):
    """Each token attends to the actions up to its own frame."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.empty(options.frames, options.width))
        self.attention = CrossAttention(options.width, options.width, options.heads)
        self.gain = attention_scale(options) * math.sqrt(options.width // options.heads)  # over the usual scale

    def forward(self, x: Tensor, actions: Tensor) -> Tensor:
        (_, frames, slots, _), known = x.shape, actions.shape[1]
        visible = torch.ones(frames, known, dtype=torch.bool, device=x.device).tril(known - frames)
        queries, context = self.gain * standardise(x).flatten(1, 2), actions + self.positions[:known]
        return self.attention(queries, context, visible.repeat_interleave(slots, 0)).view_as(x)


class ActionSum(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()

    def forward(self, x: Tensor, actions: Tensor) -> Tensor:
        return actions[:, -x.shape[1] :, None]


ACTION_STEPS = {"modulate": Modulation, "cross_attention": ActionAttention, "mlp": ActionSum}


class DomainWeights(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, options: Options, domain: Domain) -> None:
        super().__init__()
        width = options.width
        for name, values in (("mean", domain.mean), ("std", domain.std)):
            self.register_buffer(name, torch.tensor(values * domain.stride), persistent=False)
        self.stem = nn.Sequential(
            nn.Linear(domain.chunk_width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)
        )
        step = ACTION_STEPS.get(options.action_network.removeprefix("concat+"))
        self.steps = nn.ModuleList([step(options) for _ in range(options.depth)] if step else [])
        if options.predict_actions:
            self.action_head = Head(domain.chunk_width, options)

    def normalise(self, actions: Tensor) -> Tensor:  # [..., stride * raw width]
        return (actions - self.mean) / (self.std + 1e-10)


class Network(nn.Module):
    """The domains' weights lie apart from the layers, since every rank must run the same sharded blocks."""

    def __init__(self, options: Options, layout: Layout) -> None:
        super().__init__()
        self.options, self.layout = options, layout
        width, frames, shape = options.width, options.frames, layout.shape
        self.patches, self.patch_values = shape.patches(options.patch), shape.patch_values(options.patch)

        self.mask_token = nn.Parameter(torch.empty(1, 1, shape.channels))
        self.embedding = nn.Linear(self.patch_values, width, bias=False)
        # HMA sizes this table by cells, though it uses a slot only for each patch. Its checkpoints need that shape.
        self.positions = nn.Parameter(torch.empty(1, frames, shape.height * shape.width + options.action_slots, width))
        self.input_norm = nn.LayerNorm(width, EPS)
        self.layers = nn.ModuleList(Layer(options) for _ in range(options.depth))
        self.readout = nn.Linear(width, width)
        self.output_norm = nn.LayerNorm(width, EPS)
        self.head_positions = nn.Parameter(torch.empty(1, frames * self.patches, width))
        self.head = Head(self.patch_values, options)
        acting = layout.domains if options.takes_actions else []
        self.domains = nn.ModuleList(DomainWeights(options, domain) for domain in acting)
        if options.predict_actions:
            self.action_mask_tokens = nn.Parameter(torch.empty(frames, width))

    def domain(self, number: int) -> DomainWeights:
        return self.domains[number]  # type: ignore[return-value]

    def forward(
        self,
        latents: Tensor,  # [batch, frames, height, width, channels]
        mask: Tensor | None,  # [batch, frames, height, width]; True hides a cell
        actions: Tensor,  # [batch, earlier frames + frames, stride * raw width]; those taken after each frame
        domain: int,
        *,
        past: Sequence[KeyValueCache] | None = None,  # each layer's memory of the earlier frames; these are added
        hidden_actions: Tensor | None = None,  # [batch, earlier frames + frames]; True hides a frame's actions
    ) -> tuple[Tensor, Tensor]:  # -> z [batch, frames, patches, width], action tokens [batch, frames, slots, width]
        frames = slice(actions.shape[1] - latents.shape[1], actions.shape[1])
        if mask is not None:
            latents = torch.where(mask[..., None], self.mask_token, latents)
        x = self.embedding(to_patches(latents, self.options.patch))

        steps: list[Callable[[Tensor], Tensor]] = []
        if self.domains:
            own = self.domain(domain)
            embedded = own.stem(own.normalise(actions))
            if hidden_actions is not None:
                embedded = torch.where(hidden_actions[..., None], self.action_mask_tokens[: frames.stop], embedded)
            x = torch.cat([x, embedded[:, frames, None].expand(-1, -1, self.options.used_action_slots, -1)], 2)
            steps = [partial(step, actions=embedded) for step in own.steps]

        x = self.input_norm(x + self.positions[:, frames, : x.shape[2]])
        for number, layer in enumerate(self.layers):
            x = layer(x, steps[number] if steps else None, past[number] if past else None)
        z = self.output_norm(self.readout(x[:, :, : self.patches] / self.options.width_ratio))
        return z + self.head_positions.unflatten(1, (-1, self.patches))[:, frames], x[:, :, self.patches :]
