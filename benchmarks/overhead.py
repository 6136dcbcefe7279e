"""Steps a second under the service, against a bare PyTorch loop on the same model and batches."""

from __future__ import annotations

import time
from itertools import islice, pairwise
from statistics import median
from typing import Any

import torch

from dalsegno.documents import merge
from dalsegno.training.parallel.building import materialize

from .results import note, report
from .services import Up, until
from .trainings import starter, training

METHOD, ROUNDS, STEPS, SETTLING = "composer", 7, 12, 3


def bare(spec: dict[str, Any]) -> float:
    """It logs, checks and saves nothing, and finds its batches in memory."""
    with training(spec) as run:
        method, steps = run.method, list(run.feed.steps(1, SETTLING + STEPS))
        model, options = materialize(method, None), method.spec.optimizer
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    ends = []
    for micro_batches in steps:
        tokens = sum(micro.counts["loss"] for micro in micro_batches)
        for micro in micro_batches:
            (method.sums(model, micro.batch)["loss"] / tokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), options.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return STEPS / sum(after - before for before, after in islice(pairwise(ends), SETTLING - 1, None))


def served(up: Up, spec: dict[str, Any]) -> float:
    """By the rates that the run logs, which are on the wall clock."""
    run = up.client.submit(spec)
    until(lambda: up.client.run(run.id).ended_at, every=2)
    rates = up.client.metrics(run.id, ["speed/steps_per_second"]).series["speed/steps_per_second"].values
    return STEPS / sum(1 / rate for rate in rates[SETTLING:])


def main() -> None:
    train = {"steps": SETTLING + STEPS, "log_every": 1, "validation_batches": 1}
    spec = merge(starter(METHOD), {"preset": "small", "train": train})
    with Up() as up:
        rounds = [(served(up, spec), bare(spec)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    report(f"{METHOD} small under the service", ours, theirs, unit="steps/s", against="a bare loop", at_least=0.99)
    note(f"round by round: {', '.join(f'{one / other:.3f}' for one, other in rounds)}")


if __name__ == "__main__":
    main()
