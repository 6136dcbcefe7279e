"""A transformer block's feed-forward layer, plain or gated."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn.functional import gelu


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
        if self.gated:
            gate, value = hidden.chunk(2, -1)
            hidden = self.activation(gate) * value
        else:
            hidden = self.activation(hidden)
        return self.dropout(self.fc2(self.dropout(hidden)))
