"""Schedules are functions of the step, so they need no state. Step 1 is the first update."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..errors import Problem

if TYPE_CHECKING:
    from .sections import Ema, Optimizer


def progress(step: int, horizon: int) -> float:
    """The share of the horizon that lies before `step`."""
    return min((step - 1) / horizon, 1.0)


def _cosine(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


def cooldown_start(options: Optimizer, horizon: int) -> int:
    """The last step of the stable part of a `wsd` schedule."""
    length = math.ceil(horizon / 5) if options.cooldown_steps is None else options.cooldown_steps
    return max(horizon - length, options.warmup_steps)


def learning_rate(options: Optimizer, step: int, horizon: int) -> float:
    warmup = options.warmup_steps
    if step <= warmup:
        if options.warmup_from is None:
            return options.lr * step / warmup
        return options.lr * (options.warmup_from + (1 - options.warmup_from) * (step - 1) / warmup)
    start = cooldown_start(options, horizon) if options.schedule == "wsd" else warmup
    if step <= start or options.cooldown_steps == 0:
        return options.lr
    share = progress(step - start, max(horizon - start, 1))
    height = {"constant": 1.0, "linear": 1 - share, "wsd": 1 - share, "cosine": _cosine(share)}[options.schedule]
    return options.lr * (options.floor + (1 - options.floor) * height)


def weight_decay(options: Optimizer, step: int, horizon: int) -> float:
    final = options.final_weight_decay
    if final is None:
        return options.weight_decay
    return final + (options.weight_decay - final) * _cosine(progress(step, horizon))


def ema_decay(ema: Ema, step: int) -> float:
    """The share of the average that the update at `step` keeps."""
    age = step - ema.warmup_steps
    if age < ema.every_steps:  # so the average begins from a copy, whether or not an update falls on `warmup_steps`
        return 0.0
    decay = min(ema.decay, (1 + age) / (10 + age)) if ema.warmup else ema.decay
    return decay**ema.every_steps


def ema_warnings(emas: Sequence[Ema], steps: int | None) -> Iterator[Problem]:
    if steps is None:
        return
    for index, ema in enumerate(emas):
        if ema.warmup_steps >= steps:
            yield Problem(f"emas.{index}.warmup_steps", f"the run ends after {steps:,} steps, before any are averaged")
        elif not ema.warmup and (horizon := 1 / (1 - ema.decay)) > steps - ema.warmup_steps:
            start = f"the model of step {ema.warmup_steps:,}" if ema.warmup_steps else "the starting model"
            yield Problem(
                f"emas.{index}.decay", f"it averages over {horizon:,.0f} steps, so after {steps:,} it is mostly {start}"
            )


def optimizer_problems(options: Optimizer, steps: int | None) -> Iterator[Problem]:
    if options.matrices and options.kind != "muon":
        yield Problem("optimizer.matrices", f"is for optimizer.kind: muon, and that is {options.kind}")
    cooldown, horizon = options.cooldown_steps, options.decay_steps or steps
    if cooldown is not None and options.schedule != "wsd":
        yield Problem("optimizer.cooldown_steps", f"is for optimizer.schedule: wsd, and that is {options.schedule}")
    elif cooldown and horizon and options.warmup_steps + cooldown > horizon:
        yield Problem(
            "optimizer.cooldown_steps",
            f"{cooldown} do not fit between the warm-up's {options.warmup_steps} steps and the end at step {horizon}",
        )
