"""The attention layer of the patch encoder and the flow head, with its projections apart as the makers store them."""

from __future__ import annotations

from torch import Tensor, nn

from ...nn.attention import KeyValueCache, attend, split_heads
from ...nn.norms import RMSNorm
from ...nn.rotary import Rotation
from .spec import Stack


def rms_norm(width: int) -> RMSNorm:
    return RMSNorm(width, eps=2**-23)


class Attention(nn.Module):
    def __init__(self, stack: Stack, qk_norm: bool) -> None:
        super().__init__()
        self.heads = stack.heads
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(stack.width, stack.width, bias=False) for _ in range(3))
        self.o_proj = nn.Linear(stack.width, stack.width)
        norm = rms_norm if qk_norm else nn.Identity
        self.q_norm, self.k_norm = norm(stack.width // stack.heads), norm(stack.width // stack.heads)

    def forward(
        self,
        x: Tensor,  # [batch, tokens, width]
        cache: KeyValueCache | None,
        rotation: Rotation | None = None,
        mask: Tensor | None = None,  # without one, attention is causal
    ) -> Tensor:
        """With a mask, only as many of the last tokens as it has rows are queries, and come out."""
        asking = x if mask is None else x[:, x.shape[1] - len(mask) :]
        q, k, v = (split_heads(part, self.heads) for part in (self.q_proj(asking), self.k_proj(x), self.v_proj(x)))
        q, k = self.q_norm(q.float()), self.k_norm(k.float())
        return self.o_proj(attend(q, k, v, rotation=rotation, mask=mask, causal=mask is None, cache=cache))
