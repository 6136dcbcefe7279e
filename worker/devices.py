"""The node's GPUs, through NVML. The worker never touches CUDA itself."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from statistics import fmean
from typing import Any, NamedTuple

import pynvml


class Gpu(NamedTuple):
    uuid: str
    model: str
    gb: float
    handle: Any


def discover() -> list[Gpu]:
    """Those that `CUDA_VISIBLE_DEVICES` leaves visible; none if there is no driver."""
    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        gpus = list(map(_describe, handles))
    except pynvml.NVMLError:
        return []
    return visible(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))


def _describe(handle: Any) -> Gpu:
    gb = 0.0  # for a GPU that has no memory of its own to report
    with suppress(pynvml.NVMLError):
        gb = pynvml.nvmlDeviceGetMemoryInfo(handle).total / 1e9
    return Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), gb, handle)


def visible(gpus: Sequence[Gpu], listed: str | None) -> list[Gpu]:
    """As CUDA reads the variable: indices or beginnings of UUIDs, up to the first that names nothing."""
    if listed is None:
        return list(gpus)

    def named(word: str) -> Gpu | None:
        if word.isdecimal():
            return gpus[int(word)] if int(word) < len(gpus) else None
        return next((gpu for gpu in gpus if word.startswith("GPU-") and gpu.uuid.startswith(word)), None)

    found = takewhile(bool, (named(word.strip()) for word in listed.split(",")))
    return list({gpu.uuid: gpu for gpu in found if gpu}.values())


def readings(gpus: Sequence[Gpu], node: str) -> dict[str, float]:
    """Mean utilisation from 0 to 1, and the fullest GPU's memory. A GPU that will not say is no fault."""
    values: dict[str, float] = {}
    with suppress(pynvml.NVMLError):
        values[f"gpu/memory_gb/{node}"] = max(pynvml.nvmlDeviceGetMemoryInfo(gpu.handle).used for gpu in gpus) / 1e9
        values[f"gpu/utilisation/{node}"] = (
            fmean(pynvml.nvmlDeviceGetUtilizationRates(gpu.handle).gpu for gpu in gpus) / 100
        )
    return values
