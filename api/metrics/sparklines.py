"""A loss curve in a few points, kept in its run's row so that a list of runs reads no series."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

POINTS = 32
SERIES = "train/loss"

Sparkline = list[Any]  # pairs of a step and a value, None if that is not finite


def extended(line: Sparkline, steps: Iterable[int], values: Iterable[float]) -> Sparkline:
    """The last point is always the newest. Whenever the line is full, every other one before it goes."""
    line = list(line)
    for step, value in zip(steps, values, strict=True):
        if len(line) > 2 and line[-1][0] - line[-2][0] < line[1][0] - line[0][0]:
            line.pop()  # it was only there for being the newest
        if len(line) == POINTS:
            line = line[::2]
        line.append([step, value if math.isfinite(value) else None])
    return line


def up_to(line: Sparkline, step: int) -> Sparkline:
    return [point for point in line if point[0] <= step]


def values(line: Sequence[Any]) -> list[float]:
    return [math.nan if value is None else value for _, value in line]
