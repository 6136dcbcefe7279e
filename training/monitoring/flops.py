"""The arithmetic that a model needs, and the most that a device can do: the two sides of utilisation."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# NVIDIA's figures for dense bf16 and fp16, in TFLOP/s. The first whose words are all in the device's name applies.
PUBLISHED_PEAKS = {
    ("A100",): 312,
    ("H100", "PCIe"): 756,
    ("H100", "NVL"): 835,
    ("H100",): 989,
    ("H200", "NVL"): 835,
    ("H200",): 989,
    ("L40S",): 362,
}
PROBE_SECONDS = 0.004  # a product that takes this long is large enough to show the rate
PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
LAYERS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)


class FlopCounter(TorchFunctionMode):
    """Watches a forward pass, and adds up its matrix products and those that its backward pass will need.

    Attention counts every query with every key, masked or not, as in PaLM's definition of utilisation. torch's own
    counter has to watch the backward pass too, where it would take recomputed blocks for useful work.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **kwargs or {})
        if function in LAYERS:
            self._add(result.numel() * args[1][0].numel(), args[0], args[1])
        elif function in PRODUCTS:
            self._add(result.numel() * args[0].shape[-1], args[0], args[1])
        elif function is functional.scaled_dot_product_attention:
            q, k, v = args[:3]
            self._add(q.numel() * k.shape[-2], q, k)
            self._add(result.numel() * k.shape[-2], result, v)
        return result

    def _add(self, multiplications: int, *factors: Tensor) -> None:
        gradients = sum(factor.requires_grad for factor in factors) if torch.is_grad_enabled() else 0
        self.flops += 2 * multiplications * (1 + gradients)


def published_peak(name: str) -> float | None:
    words = set(name.replace("-", " ").split())
    return next((1e12 * peak for needed, peak in PUBLISHED_PEAKS.items() if words.issuperset(needed)), None)


@cache
def peak_flops(device: torch.device, dtype: torch.dtype, threads: int) -> float:
    """FLOP/s: the maker's figure if there is one for this device and type, and otherwise a measurement."""
    is_half_on_gpu = device.type == "cuda" and dtype != torch.float32
    return (is_half_on_gpu and published_peak(torch.cuda.get_device_name(device))) or product_rate(device, dtype)


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of the fastest of five square products, at torch's present number of threads."""
    generator = torch.Generator(device).manual_seed(0)

    def fastest(side: int, tries: int) -> float:
        matrix = torch.randn(side, side, generator=generator, device=device).to(dtype)
        product, times = torch.empty_like(matrix), []
        for _ in range(tries):
            product[0, 0].item()  # waits for a GPU
            began = time.perf_counter()
            torch.mm(matrix, matrix, out=product)[0, 0].item()
            times.append(time.perf_counter() - began)
        return min(times)

    side = 128
    while side < 8192 and fastest(side, 2) < PROBE_SECONDS:
        side *= 2
    return 2 * side**3 / fastest(side, 5)
