"""Examples and outputs as plain values: arrays, numbers and text, in lists and dicts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.datasets import outline


def plain(value: Any) -> Any:
    """None stands for what is not plain, such as a model's cache, since a scorer's process may lack its class."""
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value if isinstance(value, np.ndarray | np.generic | int | float | str | bytes | PurePath) else None


def only_one(outputs: Any) -> Any:
    """The plain outputs of a batch of one, without the batch's axis."""
    if isinstance(outputs, dict):
        return {key: only_one(item) for key, item in outputs.items()}
    if isinstance(outputs, tuple):
        return tuple(map(only_one, outputs))
    has_axis = isinstance(outputs, list) or (isinstance(outputs, np.ndarray) and outputs.ndim)
    return outputs[0] if has_axis and len(outputs) == 1 else outputs


def in_words(value: Any) -> str:
    """A plain value, for `dalsegno batch`."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {in_words(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(in_words, value[:20]))
    is_numbers = isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fiu"
    return outline(value) if is_numbers else str(value)
