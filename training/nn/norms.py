"""Root-mean-square normalisation, with a backward pass that suits CPUs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class RMSNorm(nn.RMSNorm):
    """torch's, over the last axis. torch fuses it on GPUs alone, and elsewhere passes over the input a dozen times."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or x.device.type != "cpu" or not x.dtype == self.weight.dtype == torch.float32:
            return super().forward(x)
        return _InFewPasses.apply(x, self.weight, torch.finfo(x.dtype).eps if self.eps is None else self.eps)


class _InFewPasses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        x = x.contiguous()
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """A layer norm's fused kernel, told that the mean is zero. It still centres the gradient, which is undone."""
        (x, weight, scale), gradient = ctx.saved_tensors, gradient.contiguous()
        of_x, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, torch.zeros_like(scale), scale, weight, None, [True, True, False]
        )
        centre = gradient.view(-1, len(weight)).mv(weight).view_as(scale)
        return of_x.add_(centre.mul_(scale), alpha=1 / len(weight)), of_weight, None
