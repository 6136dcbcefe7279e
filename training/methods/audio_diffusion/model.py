"""The diffusion transformer, in its two forms, and the frozen copy that tuning measures it against."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from ...nn.attention import CrossAttention, SelfAttention, as_bias
from ...nn.feed_forward import FeedForward
from ...nn.norms import RMSNorm
from ...nn.rotary import Rotation, angles
from ...nn.timesteps import TimestepEmbedding
from .conditions import Conditions
from .options import Model as Options
from .options import Semantic, Text

EMBEDDING_SPREAD = 0.5
# These start at zero, so that a new block changes nothing and a new model predicts 0.
ZEROED = ("attention.proj", "feed_forward.fc2", "output", "skip")

norm = partial(RMSNorm, eps=1e-6)


class HeadNorm(RMSNorm):
    """In fp32, since autocast hands it half-precision queries and keys."""

    def __init__(self, size: int) -> None:
        super().__init__(size, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def patched(frames: Tensor, size: int) -> Tensor:  # [batch, frames, channels] -> [batch, patches, size × channels]
    return frames.unflatten(1, (-1, size)).flatten(2)


class Embedded(NamedTuple):
    tokens: Tensor  # [batch, tokens, width]; the noisy latents come last
    positions: Tensor  # [tokens]
    time: Tensor  # [batch, 1, width]
    text: Tensor | None  # [batch, text length, width], for cross-attention


class Embedder(nn.Module):
    """Lays out [time | text | semantic | contexts | noisy latents]; `cross_attention` leaves the ids out of it."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        width, patch, self.crosses = options.width, options.patch_frames, options.form == "cross_attention"
        ids: dict[str, Text | Semantic] = {"text": options.text, "semantic": options.semantic}
        self.time = TimestepEmbedding(width)
        self.tables = nn.ModuleDict({k: nn.Embedding(v.vocabulary - 1, width) for k, v in ids.items() if v.length})
        projected = dict.fromkeys(["noisy", *map(self._projection, options.heard)])
        self.projections = nn.ModuleDict({k: nn.Linear(patch * options.channels, width) for k in projected})
        joins_codes = self.crosses and options.semantic.length and patch > 1
        self.code_patches = nn.Linear(patch * width, width, bias=False) if joins_codes else nn.Identity()
        kinds = dict.fromkeys(self.tables, 1) | dict.fromkeys(options.heard, patch)
        self.pads = nn.ParameterDict({kind: torch.empty(places * width) for kind, places in kinds.items()})
        self.types = nn.ParameterDict({kind: torch.empty(width) for kind in ("time", *kinds, "noisy")})
        if self.crosses and options.text.length:  # cross-attention has no rotary positions to tell the order by
            self.text_positions = nn.Parameter(torch.empty(options.text.length, width))
        self.pads.requires_grad_(not options.freeze_pads)

    def _projection(self, kind: str) -> str:
        return "contexts" if self.options.share_context_projection else kind

    def _masked(self, kind: str, vectors: Tensor, known: Tensor) -> Tensor:  # known: [batch, tokens, places in one]
        """Each place in a patch has a pad of its own, so a token tells which of its frames are masked."""
        pads = torch.where(known[..., None], 0, self.pads[kind].view(known.shape[-1], -1)).mean(-2)
        return torch.where(known.any(-1, keepdim=True), vectors.float(), 0) + pads + self.types[kind]

    def _heard(self, kind: str, latents: Tensor, known: Tensor) -> Tensor:
        patch, known = self.options.patch_frames, known[..., None]
        vectors = self.projections[self._projection(kind)](patched(torch.where(known, latents, 0), patch))
        return self._masked(kind, vectors, patched(known, patch))

    def _looked_up(self, kind: str, ids: Tensor) -> Tensor:
        table = self.tables[kind]
        known = ids < len(table.weight)  # type: ignore[arg-type]
        return self._masked(kind, table(ids * known), known[..., None])

    def forward(self, noisy: Tensor, t: Tensor, conditions: Conditions) -> Embedded:
        options, count = self.options, partial(torch.arange, device=noisy.device)
        patch, patches = options.patch_frames, options.frames // options.patch_frames
        with torch.autocast(noisy.device.type, enabled=False):
            time = self.time(1000 * t)[:, None]
        frames = self.projections["noisy"](patched(noisy, patch)) + self.types["noisy"] + time
        parts, text = [(time + self.types["time"], count(1))], None

        if options.text.length:
            words = self._looked_up("text", conditions.text)
            if self.crosses:
                text = words + self.text_positions
            else:
                parts.append((words, count(options.text.length)))
        if length := options.semantic.length:
            codes = self._looked_up("semantic", conditions.semantic)
            if self.crosses:
                by_frame = codes[:, count(options.frames) * length // options.frames]
                frames = frames + self.code_patches(patched(by_frame, patch))
            else:
                parts.append((codes, count(length) * (patches / length)))
        for kind, length in options.heard.items():
            positions = count(-length // patch, 0) if kind == "context" else count(length // patch)
            parts.append((self._heard(kind, conditions.latents[kind], conditions.known[kind]), positions))

        tokens, places = zip(*parts, (frames, count(patches)), strict=True)
        return Embedded(torch.cat(tokens, 1), torch.cat([part.float() for part in places]), time, text)


class Block(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        width, heads = options.width, options.width // options.head_size
        self.attention_norm, self.feed_forward_norm = norm(width), norm(width)
        self.attention = SelfAttention(width, heads, qkv_bias=False, proj_bias=False, qk_norm=HeadNorm)
        if options.form == "cross_attention" and options.text.length:
            self.text_norm = norm(width)
            self.text_attention = CrossAttention(width, width, heads, bias=False, qk_norm=HeadNorm)
        self.feed_forward = FeedForward(width, int(options.mlp_ratio * width), silu, gated=True, bias=False)

    def forward(self, x: Tensor, rotation: Rotation, mask: Tensor | None, text: Tensor | None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), rotation, mask)
        if text is not None:
            x = x + self.text_attention(self.text_norm(x), text)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Denoiser(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.embedder = Embedder(options)
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.depth))
        self.output = nn.Linear(options.width, options.patch_frames * options.channels)
        # Much of every target is a multiple of the input that depends on t alone, so that part bypasses the blocks.
        self.skip = nn.Linear(options.width, options.channels)

    def forward(
        self,
        noisy: Tensor,  # [batch, frames, channels]
        t: Tensor,  # [batch]
        conditions: Conditions,
        valid: Tensor | None = None,  # [batch, frames]: False on padding, which nothing attends to
    ) -> Tensor:  # -> [batch, frames, channels], in fp32
        patch, patches = self.options.patch_frames, self.options.frames // self.options.patch_frames
        # A patch may be padding in part. It is a copy either way, since a view would be compiled apart.
        seen = noisy.clone() if valid is None else torch.where(valid[..., None], noisy, 0)
        x, positions, time, text = self.embedder(seen, t, conditions)
        rotation, mask = Rotation.of(angles(positions, self.options.head_size)), None
        if valid is not None:
            attended = patched(valid[..., None], patch).any(-1)
            mask = as_bias(pad(attended, (x.shape[1] - patches, 0), value=True)[:, None, None])
        for block in self.blocks:
            x = block(x, rotation, mask, text)
        with torch.autocast(noisy.device.type, enabled=False):  # bf16's spacing is as large as a reward
            return self.output(x[:, -patches:]).reshape(noisy.shape) + self.skip(time) * noisy


class Networks(nn.Module):
    def __init__(self, options: Options, with_reference: bool) -> None:
        super().__init__()
        self.policy = Denoiser(options)
        self.reference = Denoiser(options).requires_grad_(False) if with_reference else None


def initialize(name: str, module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.RMSNorm):
        module.reset_parameters()
        if name.endswith(ZEROED):
            for parameter in module.parameters():
                nn.init.zeros_(parameter)
    else:
        for parameter in module.parameters(recurse=False):
            nn.init.normal_(parameter, std=EMBEDDING_SPREAD)
