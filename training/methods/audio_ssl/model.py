"""The student, teacher and predictor. Module names are those of the makers' weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, silu

from ...media.mel import LogMel
from ...nn.attention import SelfAttention
from ...nn.feed_forward import FeedForward
from ...nn.norms import RMSNorm
from ...nn.rotary import Rotation
from .spec import Model as Options

Grid = tuple[int, int]  # patches along time and along the mel bands; token index = time * bands + band


class MelStatistics(NamedTuple):
    mean: float
    std: float


PUBLISHED_STATISTICS = MelStatistics(-4.089994845986366, 2.0242277159094813 + 1e-8)


def front_end(options: Options) -> LogMel:
    return LogMel(
        options.sample_rate, options.n_fft, options.hop, options.mels,
        window=options.window, fmin=options.fmin, fmax=options.fmax,
    )  # fmt: skip


def grid_angles(grid: Grid, head_size: int, device: torch.device) -> Tensor:  # -> [tokens, head_size / 2]
    """Each axis runs from -1 to 1 whatever its length, so features depend on the length of the clip."""
    frequencies = math.pi * 112 ** torch.linspace(0, 1, head_size // 4, dtype=torch.float64, device=device)
    axes = (torch.linspace(-1, 1, length, dtype=torch.float64, device=device) for length in grid)
    return (torch.cartesian_prod(*axes)[..., None] * frequencies).flatten(1).float()


def _norm(options: Options, width: int) -> nn.Module:
    return nn.LayerNorm(width) if options.norm == "layer" else RMSNorm(width)


def _take(tokens: Tensor, index: Tensor) -> Tensor:  # [batch, tokens, width], [batch, some] -> [batch, some, width]
    return tokens.gather(1, index[..., None].expand(-1, -1, tokens.shape[-1]))


class PatchEmbedding(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        patch = (options.patch_frames, options.patch_mels)
        self.proj = nn.Conv2d(1, options.width, patch, stride=patch)
        self.norm_layer = _norm(options, options.width)

    def forward(self, mel: Tensor) -> tuple[Tensor, Grid]:  # [batch, frames, mels] -> [batch, tokens, width]
        patches = self.proj(mel[:, None])
        return self.norm_layer(patches.flatten(2).mT.float()), (patches.shape[2], patches.shape[3])


class Block(nn.Module):
    def __init__(self, options: Options, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = _norm(options, width), _norm(options, width)
        self.attn = SelfAttention(width, heads)
        self.mlp = FeedForward(
            width, int(options.mlp_ratio * width), silu if options.swiglu else gelu, gated=options.swiglu
        )
        self.gamma_1, self.gamma_2 = (
            nn.Parameter(torch.empty(width)) if options.layer_scale else None for _ in range(2)
        )

    def forward(self, x: Tensor, rotation: Rotation, kept: Tensor | None) -> Tensor:
        """`kept` [2, batch, 1, 1] scales each clip's two branches, for stochastic depth."""
        first, second = (None, None) if kept is None else kept.unbind()
        x = x + _scaled(self.attn(self.norm1(x), rotation), self.gamma_1, first)
        return x + _scaled(self.mlp(self.norm2(x)), self.gamma_2, second)


def _scaled(x: Tensor, *factors: Tensor | None) -> Tensor:
    for factor in factors:
        x = x if factor is None else x * factor
    return x


class Transformer(nn.Module):
    def __init__(self, options: Options, width: int, heads: int, drop_paths: list[float]) -> None:
        super().__init__()
        self.head_size, self.drop_paths = width // heads, drop_paths
        self.blocks = nn.ModuleList(Block(options, width, heads) for _ in drop_paths)
        self.norm = _norm(options, width)

    def forward(self, x: Tensor, grid: Grid, index: Tensor | None = None) -> Tensor:
        """`index` [batch, tokens] gives each token's cell, where `x` is not the whole grid."""
        angles = grid_angles(grid, self.head_size, x.device)
        rotation = Rotation.of(angles if index is None else angles[index][:, None])
        drops = self.training and any(self.drop_paths)
        for block, drop_path in zip(self.blocks, self.drop_paths, strict=True):
            # Drawn out here, or each block's own rate would need a compiled graph of its own.
            x = block(x, rotation, dropout(x.new_ones(2, len(x), 1, 1), drop_path) if drops else None)
        return self.norm(x)


class Predictor(Transformer):
    def __init__(self, options: Options) -> None:
        width = options.predictor_width
        super().__init__(options, width, options.predictor_heads, [0.0] * options.predictor_depth)
        self.proj_in = nn.Identity() if width == options.width else nn.Linear(options.width, width)
        self.proj_out = nn.Linear(width, options.width)
        self.mask_token = nn.Parameter(torch.empty(1, 1, width))

    def predict(self, context: Tensor, grid: Grid, visible: Tensor, masked: Tensor) -> Tensor:
        x = torch.cat([self.proj_in(context), self.mask_token.expand(*masked.shape, -1)], 1)
        return self.proj_out(self(x, grid, torch.cat([visible, masked], 1))[:, visible.shape[1] :])


class Network(nn.Module):
    def __init__(self, options: Options, statistics: MelStatistics) -> None:
        super().__init__()
        self.statistics = statistics if options.normalize else MelStatistics(0.0, 1.0)
        self.front_end = front_end(options)
        self.patch_embed = PatchEmbedding(options)  # one for both encoders, outside the moving average
        depth = options.depth
        rising = [options.drop_path * (1 if options.drop_path_uniform else n / max(depth - 1, 1)) for n in range(depth)]
        self.student = Transformer(options, options.width, options.heads, rising)
        self.teacher = Transformer(options, options.width, options.heads, [0.0] * depth).requires_grad_(False)
        self.predictor = Predictor(options)

    def mel(self, waveform: Tensor) -> Tensor:  # [batch, samples] -> [batch, frames, mels]
        return (self.front_end(waveform) - self.statistics.mean) / self.statistics.std

    def forward(self, mel: Tensor, visible: Tensor, masked: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction and its target, both [batch, masked, width]."""
        tokens, grid = self.patch_embed(mel)
        with torch.no_grad():  # the teacher sees the masked patches alone; shown all, it collapses
            target = self.teacher(_take(tokens, masked), grid, masked)
        context = self.student(_take(tokens, visible), grid, visible)
        return self.predictor.predict(context, grid, visible, masked), target

    def features(self, mel: Tensor) -> Tensor:  # [batch, frames, mels] -> [batch, time, bands, width]
        tokens, grid = self.patch_embed(mel)
        return self.teacher(tokens, grid).unflatten(1, grid)


def initialize(module: nn.Module, options: Options) -> None:
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.xavier_uniform_(module.weight.flatten(1))
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    elif isinstance(module, nn.LayerNorm | nn.RMSNorm):
        module.reset_parameters()
    elif isinstance(module, Predictor):
        nn.init.normal_(module.mask_token, std=0.02)
    elif options.layer_scale:
        for gain in module.parameters(recurse=False):
            nn.init.constant_(gain, options.layer_scale)
