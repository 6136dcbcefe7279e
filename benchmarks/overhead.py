"""Steps a second under the service, against a bare PyTorch loop on the same model and batches.

A shared machine's pace drifts by more than the difference. So the two take turns every few steps on one core: the rank
is frozen while the bare loop runs, and the steps that a freeze fell into are left out.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import cycle
from statistics import fmean, stdev
from typing import Any

import psutil
import torch

from dalsegno.documents import merge
from dalsegno.training.parallel.building import materialize
from dalsegno.wire.journal import Workspace

from .results import note, report
from .services import Up, until
from .trainings import starter, training

METHOD, TURNS, STEPS, SETTLING = "composer", 24, 4, 3


def bare(spec: dict[str, Any]) -> Iterator[float]:
    """Each step's seconds. It logs, checks and saves nothing, and finds its batches in memory."""
    with training(spec) as run:
        method, steps = run.method, list(run.feed.steps(1, TURNS * STEPS))
        model, options = materialize(method, None), method.spec.optimizer
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    for micro_batches in cycle(steps):
        began, tokens = time.perf_counter(), sum(micro.counts["loss"] for micro in micro_batches)
        for micro in micro_batches:
            (method.sums(model, micro.batch)["loss"] / tokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), options.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        yield time.perf_counter() - began


def main() -> None:
    spec = merge(starter(METHOD), {"preset": "small", "train": {"log_every": 1, "validation_batches": 1}})
    plain, theirs, core = bare(spec), list[float](), psutil.Process().cpu_affinity()[:1]
    step_seconds = [next(plain) for _ in range(SETTLING)][-1]
    with Up() as up:
        run = up.client.submit(spec)
        until(lambda: up.client.run(run.id).step >= SETTLING, every=0.5)
        [attempt] = up.folder.glob("nodes/*/attempts/*")
        rank = psutil.Process(int(Workspace(attempt).pulse(0).read_text()))
        for process in (rank, psutil.Process()):
            process.cpu_affinity(core)
        for _ in range(TURNS):
            rank.suspend()
            theirs += [next(plain) for _ in range(STEPS)]
            rank.resume()
            time.sleep((STEPS + 1) * step_seconds)
        rates = up.client.metrics(run.id, ["speed/steps_per_second"]).series["speed/steps_per_second"].values
    ours = sorted(1 / rate for rate in rates[SETTLING:])[:-TURNS]  # as the run logs them, on the wall clock
    work = f"{METHOD} small under the service"
    report(work, 1 / fmean(ours), 1 / fmean(theirs), unit="steps/s", against="a bare loop", at_least=0.99)
    error = sum((stdev(times) / fmean(times)) ** 2 / len(times) for times in (ours, theirs)) ** 0.5
    note(f"{len(ours)} and {len(theirs)} steps; the ratio's standard error is {error:.3f}")


if __name__ == "__main__":
    main()
