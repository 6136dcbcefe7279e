"""Runs that are set up in this process, on the data that `dalsegno init` writes, to be stepped by a benchmark."""

from __future__ import annotations

import io
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from dalsegno.documents import merge
from dalsegno.spec import read_spec, resolve
from dalsegno.training.engine.setup import Training, set_up
from dalsegno.training.monitoring.reporting import Reporter
from dalsegno.training.parallel.world import World
from dalsegno.training.starters import write_starter
from dalsegno.wire.journal import Assignment, Record, Workspace

SCRATCH = TemporaryDirectory(prefix="dalsegno-bench-")
WORKSPACE = Workspace(Path(SCRATCH.name) / "attempt")


@cache
def starter(method: str) -> dict[str, Any]:
    """A spec that has the starter's data and leaves the rest to its preset."""
    spec = read_spec(write_starter(method, Path(SCRATCH.name) / method)[0])
    return {"method": method, "data": spec["data"], "evaluation": {"when": "never"}}


class Unheard(Reporter):
    def write(self, record: Record) -> None:
        pass


@contextmanager
def training(*layers: dict[str, Any], device: str = "cpu") -> Iterator[Training]:
    """The run that the layers merge into, ready for its first step."""
    spec, world = resolve(merge(*layers)).spec.model_dump(mode="json"), World.join(device)
    assignment = Assignment(kind="run", spec=spec, device=device, cache_dir=Path(SCRATCH.name) / "cache", cache_gb=10)
    with redirect_stdout(io.StringIO()):
        ready = set_up(assignment, WORKSPACE, world, Unheard())
    with closing(ready.feed):
        yield ready


class Pace(NamedTuple):
    """Of some steps together."""

    steps: int
    seconds: float  # on the wall clock, until the device had finished
    busy: float  # seconds of the rank's processor time: on one core, the same less what other programs took
    waiting: float  # seconds that passed before the steps had their data
    flops: float
    mfu: float


def paces(run: Training, steps: int) -> Iterator[Pace]:
    """Takes so many more steps for each that is asked for."""
    batches, meter = run.feed.steps(1, run.feed.total_steps), run.stepper.speedometer
    while True:
        meter.restart()
        began, busy, waiting = time.perf_counter(), time.process_time(), 0.0
        for _ in range(steps):
            asked = time.perf_counter()
            micro_batches = next(batches)
            waiting += time.perf_counter() - asked
            run.stepper.step(micro_batches)
        if run.method.device.type == "cuda":
            torch.cuda.synchronize()
        rates, seconds, busy = meter.read(), time.perf_counter() - began, time.process_time() - busy
        flops = rates["speed/flops_per_second"] * seconds
        yield Pace(steps, seconds, busy, waiting, flops, rates["speed/mfu"])
