"""The diffusion head: an MLP that denoises one patch, given the trunk's vector for it."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from ...nn.timesteps import TimestepEmbedding, modulate
from .spec import Model as Options

EPS = 1e-6


def standardise(x: Tensor) -> Tensor:
    return layer_norm(x, x.shape[-1:], eps=EPS)


class HeadBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, EPS)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.modulation = nn.Linear(width, 3 * width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate = self.modulation(condition).chunk(3, -1)
        return x + gate * self.mlp(modulate(self.norm(x), shift, scale))


class Head(nn.Module):
    def __init__(self, values: int, options: Options) -> None:
        super().__init__()
        self.prediction, self.noise_scale = options.prediction, options.noise_scale
        width = options.head_width
        self.time = TimestepEmbedding(width)
        self.condition = nn.Linear(options.width, width)
        self.input = nn.Linear(values, width)
        self.blocks = nn.ModuleList(HeadBlock(width) for _ in range(options.head_depth))
        self.modulation = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, 2 * values)

    def forward(
        self,
        noisy: Tensor,  # [..., values]
        timesteps: Tensor,  # broadcasts against [...]
        z: Tensor,  # broadcasts against [..., trunk_width]
    ) -> Tensor:  # -> [..., 2 * values]: the estimate, then the code of its variance
        condition = silu(self.time(timesteps) + self.condition(z))
        x = self.input(noisy)
        for block in self.blocks:
            x = block(x, condition)
        return self.output(modulate(standardise(x), *self.modulation(condition).chunk(2, -1))).float()
