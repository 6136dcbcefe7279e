"""A transformer block's feed-forward layer, plain or gated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, silu


class FeedForward(nn.Module):
    """Gated, the activated first half of `fc1` multiplies the second half; with SiLU that is SwiGLU."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: Callable[[Tensor], Tensor] = gelu,
        *,
        gated: bool = False,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.activation, self.gated = activation, gated
        self.fc1 = nn.Linear(width, 2 * hidden if gated else hidden, bias)
        self.fc2 = nn.Linear(hidden, width, bias)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.fc1(x)
        if self.gated and self.activation is silu and not torch.compiler.is_compiling():
            hidden = _SwiGlu.apply(hidden)
        elif self.gated:
            gate, value = hidden.chunk(2, -1)
            hidden = self.activation(gate) * value
        else:
            hidden = self.activation(hidden)
        return self.dropout(self.fc2(self.dropout(hidden)))


class _SwiGlu(torch.autograd.Function):
    """Writes the halves' gradients where they belong. Autograd would make them apart, and then join them."""

    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        gate, value = both.chunk(2, -1)
        ctx.save_for_backward(both, opening := silu(gate))
        return opening * value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        both, opening = ctx.saved_tensors
        (gate, value), (of_gate, of_value) = both.chunk(2, -1), (of_both := torch.empty_like(both)).chunk(2, -1)
        torch.mul(gradient, opening, out=of_value)
        torch.ops.aten.silu_backward(torch.mul(gradient, value, out=of_gate), gate, grad_input=of_gate)
        return of_both
