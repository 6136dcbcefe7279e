"""Rotary positions. Angles can reach the thousands, so they are never held in half precision."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    turns: Tensor  # cosines and sines; broadcasts against [batch, heads, tokens, head_size / 2, 2]
    interleaved: bool  # whether angle j turns channels (2j, 2j + 1), or (j, j + head_size / 2)

    @classmethod
    def of(cls, angles: Tensor, interleaved: bool = True) -> Rotation:
        return cls(torch.stack([angles.cos(), angles.sin()], -1), interleaved)

    def last(self, tokens: int) -> Rotation:
        return Rotation(self.turns[..., self.turns.shape[-3] - tokens :, :, :], self.interleaved)

    def apply(self, x: Tensor) -> Tensor:  # [batch, heads, tokens, head_size]
        """The result is always interleaved. Queries and keys are reordered alike, so attention cannot tell."""
        if not torch.compiler.is_compiling():  # which has no complex numbers, and fuses all that follows
            return _AsComplex.apply(x.float(), torch.view_as_complex(self.turns), self.interleaved).type_as(x)
        p, q = x.float().unflatten(-1, (-1, 2)).unbind(-1) if self.interleaved else x.float().chunk(2, -1)
        cos, sin = self.turns.unbind(-1)
        return torch.stack([p * cos - q * sin, p * sin + q * cos], -1).flatten(-2).type_as(x)


class _AsComplex(torch.autograd.Function):
    """One product each way. Autograd's own way back copies the gradient three times, and out of its layout."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, turns: Tensor, interleaved: bool) -> Tensor:
        ctx.turns, ctx.interleaved = turns, interleaved
        turned = _numbers(x) * turns if interleaved else torch.complex(*x.chunk(2, -1)).mul_(turns)
        return torch.view_as_real(turned).flatten(-2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        back = _numbers(gradient) * ctx.turns.conj()
        if ctx.interleaved:
            return torch.view_as_real(back).flatten(-2), None, None
        first, second = (of_x := torch.empty_like(gradient)).chunk(2, -1)
        first.copy_(back.real)
        second.copy_(back.imag)
        return of_x, None, None


def _numbers(x: Tensor) -> Tensor:
    return torch.view_as_complex((x if x.stride(-1) == 1 else x.contiguous()).unflatten(-1, (-1, 2)))


def angles(positions: Tensor, head_size: int, base: float = 10_000.0) -> Tensor:  # [...] -> [..., head_size / 2]
    exponents = torch.arange(0, head_size, 2, dtype=torch.float32, device=positions.device) / head_size
    return positions.float()[..., None] * base**-exponents
