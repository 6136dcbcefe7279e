"""Rotary positions. Angles can reach the thousands, so they are never held in half precision."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    cos: Tensor  # broadcasts against [batch, heads, tokens, head_size / 2]
    sin: Tensor
    interleaved: bool  # whether angle j turns channels (2j, 2j + 1), or (j, j + head_size / 2)

    @classmethod
    def of(cls, angles: Tensor, interleaved: bool = True) -> Rotation:
        return cls(angles.cos(), angles.sin(), interleaved)

    def last(self, tokens: int) -> Rotation:
        first = self.cos.shape[-2] - tokens
        return Rotation(self.cos[..., first:, :], self.sin[..., first:, :], self.interleaved)

    def apply(self, x: Tensor) -> Tensor:  # [batch, heads, tokens, head_size]
        """The result is always interleaved. Queries and keys are reordered alike, so attention cannot tell."""
        pairs = x.float().unflatten(-1, (-1, 2)) if self.interleaved else x.float().unflatten(-1, (2, -1)).mT
        if torch.compiler.is_compiling():  # which has no complex numbers, and fuses all this
            p, q = pairs.unbind(-1)
            turned = torch.stack([p * self.cos - q * self.sin, p * self.sin + q * self.cos], -1)
        else:
            numbers = torch.view_as_complex(pairs) if self.interleaved else torch.complex(*pairs.unbind(-1))
            turned = torch.view_as_real(numbers * torch.complex(self.cos, self.sin))
        return turned.flatten(-2).type_as(x)


def angles(positions: Tensor, head_size: int, base: float = 10_000.0) -> Tensor:  # [...] -> [..., head_size / 2]
    exponents = torch.arange(0, head_size, 2, dtype=torch.float32, device=positions.device) / head_size
    return positions.float()[..., None] * base**-exponents
