"""Runs that are set up in this process, on the data that `dalsegno init` writes, to be stepped by a benchmark."""

from __future__ import annotations

import io
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from dalsegno.documents import merge
from dalsegno.journal import Assignment, Record, Workspace
from dalsegno.spec import read_spec, resolve
from dalsegno.training.engine.feed import MicroBatch
from dalsegno.training.engine.reporting import Reporter
from dalsegno.training.engine.setup import Training, set_up
from dalsegno.training.engine.world import World
from dalsegno.training.starters import write_starter

SCRATCH = TemporaryDirectory(prefix="dalsegno-bench-")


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
    with TemporaryDirectory(dir=SCRATCH.name) as folder:
        with redirect_stdout(io.StringIO()):
            ready = set_up(assignment, Workspace(Path(folder)), world, Unheard())
        with closing(ready.feed):
            yield ready


class Pace(NamedTuple):
    """Of one step, or the medians of several."""

    seconds: float
    flops_per_second: float
    waiting: float  # the share of the time that passed before the step had its data
    loading: float  # processor time of the other threads, as a share of the time

    @classmethod
    def median(cls, paces: list[Pace]) -> Pace:
        """But the mean of the two shares, to which a few steps may give all that they have."""
        seconds, flops, waiting, loading = zip(*paces, strict=True)
        mean = statistics.fmean
        return cls(statistics.median(seconds), statistics.median(flops), mean(waiting, seconds), mean(loading, seconds))


def batches(run: Training) -> Iterator[list[MicroBatch]]:
    return run.feed.steps(run.stepper.progress.step + 1, run.feed.total_steps)


def paces(run: Training) -> Iterator[Pace]:
    """Takes a step for each that is asked for."""
    steps = batches(run)
    while True:
        run.stepper.speedometer.restart()
        began, others = time.perf_counter(), time.process_time() - time.thread_time()
        micro_batches = next(steps)
        waited = time.perf_counter() - began
        run.stepper.step(micro_batches)
        seconds, others = time.perf_counter() - began, time.process_time() - time.thread_time() - others
        yield Pace(
            seconds, run.stepper.speedometer.read()["speed/flops_per_second"], waited / seconds, others / seconds
        )
