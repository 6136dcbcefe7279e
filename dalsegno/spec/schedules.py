"""Schedules are functions of the step, so they need no state. Step 1 is the first update."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .sections import Ema, Optimizer


def progress(step: int, horizon: int) -> float:
    """The share of the horizon that lies before `step`."""
    return min((step - 1) / horizon, 1.0)


def _cosine(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


def learning_rate(options: Optimizer, step: int, horizon: int) -> float:
    warmup = options.warmup_steps
    if step <= warmup:
        if options.warmup_from is None:
            return options.lr * step / warmup
        return options.lr * (options.warmup_from + (1 - options.warmup_from) * (step - 1) / warmup)
    share = progress(step - warmup, max(horizon - warmup, 1))
    height = {"constant": 1.0, "linear": 1 - share, "cosine": _cosine(share)}[options.schedule]
    return options.lr * (options.floor + (1 - options.floor) * height)


def weight_decay(options: Optimizer, step: int, horizon: int) -> float:
    final = options.final_weight_decay
    if final is None:
        return options.weight_decay
    return final + (options.weight_decay - final) * _cosine(progress(step, horizon))


def ema_decay(ema: Ema, step: int) -> float:
    """The share of the average that the update at `step` keeps."""
    decay = min(ema.decay, (1 + step) / (10 + step)) if ema.warmup else ema.decay
    return decay**ema.every_steps
