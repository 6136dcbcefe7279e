"""Multi-head attention, on torch's fused kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .rotary import Rotation

FEW_KEYS = 32  # over all heads; up to here the CPU's kernel takes longer to begin on a head than to finish it


class KeyValueCache:
    """One layer's keys and values so far, for decoding step by step."""

    def __init__(self) -> None:
        self.keys: Tensor | None = None  # [batch, heads, tokens, head_size]
        self.values: Tensor | None = None

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys, values = torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        self.keys, self.values = keys, values
        return keys, values


def split_heads(x: Tensor, heads: int) -> Tensor:  # [batch, tokens, width] -> [batch, heads, tokens, head_size]
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def avoid_cudnn_attention() -> None:
    """For the whole process, so that it holds in other libraries' layers too.

    torch prefers cuDNN's kernel on an H100. That plans anew for each shape, and packing, padding and decoding make
    hundreds; with a mask it can also give NaN gradients (pytorch/pytorch#196678).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def as_bias(mask: Tensor) -> Tensor:
    """A mask as the fused kernels take it. Add no axis to the result, since its stride would not be aligned.

    Given booleans, or strides that are no multiples of 8, each layer would make such a copy and keep it.
    """
    device = mask.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    keys = mask.shape[-1]
    room = keys + 8 - keys % 8  # always some more, so that the compiler meets one layout at every length
    padded = torch.full((*mask.shape[:-1], room), -torch.inf, dtype=dtype, device=mask.device)
    return padded[..., :keys].masked_fill_(mask, 0)


def attend(
    q: Tensor,  # [batch, heads, queries, head_size]
    k: Tensor,  # [batch, heads, keys, head_size]
    v: Tensor,
    *,
    rotation: Rotation | None = None,
    mask: Tensor | None = None,  # True or 0.0 where a query may look; broadcasts to [batch, heads, queries, keys]
    causal: bool = False,  # in place of a mask
    cache: KeyValueCache | None = None,
    scale: float | None = None,
) -> Tensor:  # -> [batch, queries, width]
    """Where there are fewer queries than keys, causality and rotation take them for the last ones."""
    if rotation is not None:
        q, k = rotation.last(q.shape[2]).apply(q), rotation.apply(k)
    if cache is not None:
        k, v = cache.extend(k, v)
    queries, keys = q.shape[2], k.shape[2]
    if causal and queries != keys:
        mask, causal = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries), False
    q, k, is_plain = q.type_as(v), k.type_as(v), mask is None and not torch.compiler.is_compiling()
    if is_plain and q.device.type == "cpu" and q.shape[1] * max(queries, keys) <= FEW_KEYS:
        return _as_one_head(q, k, v, causal, scale)
    return scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale).transpose(1, 2).flatten(2)


def _as_one_head(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Tensor:
    """All heads' tokens in one sequence, with a mask that keeps the heads apart."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    q, k, v = (part.transpose(1, 2).flatten(1, 2)[:, None] for part in (q, k, v))
    mask = _own_head(heads, queries, keys, causal)
    return scaled_dot_product_attention(q, k, v, mask, scale=scale).reshape(batch, queries, -1)


@cache
def _own_head(heads: int, queries: int, keys: int, causal: bool) -> Tensor:  # -> [queries * heads, keys * heads]
    return torch.kron(torch.ones(queries, keys).tril(0 if causal else keys), torch.eye(heads)).bool()


class SelfAttention(nn.Module):
    """One fused projection, laid out as (q/k/v, head, channel)."""

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        qkv_bias: bool = True,
        proj_bias: bool = True,
        qk_norm: Callable[[int], nn.Module] = nn.Identity,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        self.heads, self.scale = heads, scale
        self.qkv = nn.Linear(width, 3 * width, qkv_bias)
        self.q_norm, self.k_norm = qk_norm(width // heads), qk_norm(width // heads)
        self.proj = nn.Linear(width, width, proj_bias)

    def forward(
        self,
        x: Tensor,  # [batch, tokens, width]
        rotation: Rotation | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, -1))
        q, k = self.q_norm(q), self.k_norm(k)
        return self.proj(attend(q, k, v, rotation=rotation, mask=mask, causal=causal, cache=cache, scale=self.scale))


class CrossAttention(nn.Module):
    def __init__(
        self,
        width: int,
        context_width: int,
        heads: int,
        *,
        bias: bool = True,
        qk_norm: Callable[[int], nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.q = nn.Linear(width, width, bias)
        self.kv = nn.Linear(context_width, 2 * width, bias)
        self.q_norm, self.k_norm = qk_norm(width // heads), qk_norm(width // heads)
        self.proj = nn.Linear(width, width, bias)

    def forward(
        self, x: Tensor, context: Tensor, mask: Tensor | None = None, cache: KeyValueCache | None = None
    ) -> Tensor:
        """With a cache, the context is projected at the first call only."""
        if cache is not None and cache.keys is not None and cache.values is not None:
            k, v = cache.keys, cache.values
        else:
            k, v = (split_heads(part, self.heads) for part in self.kv(context).chunk(2, -1))
            if cache is not None:
                cache.extend(k, v)
        return self.proj(attend(self.q_norm(split_heads(self.q(x), self.heads)), self.k_norm(k), v, mask=mask))
