"""How a figure is taken, held against its target and printed. A missed target is a result, and no error."""

from __future__ import annotations

import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import psutil


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(*works: Callable[[], object], repeats: int = 5, warm_ups: int = 1) -> list[float]:
    """The median seconds of each. They take turns, so that a machine that slows down slows them all."""
    rounds = [[seconds(work) for work in works] for _ in range(warm_ups + repeats)]
    return [statistics.median(times) for times in zip(*rounds[warm_ups:], strict=True)]


def figure(value: float) -> str:
    """Three significant digits, or all that stand before the point."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


def report(
    work: str,
    ours: float,
    peer: float,
    *,
    unit: str,
    against: str,
    at_least: float | None = None,
    at_most: float | None = None,
    inverse: bool = False,
) -> None:
    """Prints both figures and `ours / peer` against its bound. With `inverse` it is `peer / ours`: times faster."""
    ratio = peer / ours if inverse else ours / peer
    line = f"  {work:<46} {figure(ours):>9} {unit:<9} {against}: {figure(peer)}  ratio {figure(ratio)}"
    if at_least is not None:
        line += f"  (at least {at_least:g}: {'met' if ratio >= at_least else 'MISSED'})"
    if at_most is not None:
        line += f"  (at most {at_most:g}: {'met' if ratio <= at_most else 'MISSED'})"
    print(line, flush=True)


def note(text: str) -> None:
    """Something more about the figure above."""
    print(f"    {text}", flush=True)


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{model[1] if model else platform.machine()}, {cores} of {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )
