"""Conditioning on a diffusion time."""

import torch
from torch import Tensor, nn

from .rotary import angles

FEATURES = 256


class TimestepEmbedding(nn.Module):
    """Cosines, then sines, of the time at 128 frequencies from 1 down to 1/10,000, through an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(FEATURES, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, t: Tensor) -> Tensor:  # [...] -> [..., width]
        phases = angles(t, FEATURES)
        return self.mlp(torch.cat([phases.cos(), phases.sin()], -1))


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Adaptive layer norm's affine step; zeros leave `x` as it is."""
    return torch.addcmul(shift, x, 1 + scale)
