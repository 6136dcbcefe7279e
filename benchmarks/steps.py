"""Each method's step at its `small` preset, loading included, against this machine's rate of matrix products."""

from __future__ import annotations

import argparse
import statistics
from itertools import islice

import torch

from dalsegno.spec import METHODS
from dalsegno.training.engine.flops import product_rate

from .results import note, report
from .trainings import Pace, paces, starter, training

ROUNDS, STEPS = 5, 4


def measure(method: str, compiled: bool, threads: int) -> None:
    with training(starter(method), {"preset": "small", "train": {"compile": compiled, "threads": threads}}) as run:
        steps, taken, rates = paces(run), [], []
        list(islice(steps, 3))
        for _ in range(ROUNDS):
            taken += islice(steps, STEPS)
            rates.append(product_rate(torch.device("cpu"), torch.float32))
    pace, work = Pace.median(taken), f"{method}, {'compiled' if compiled else 'eager'}"
    ours, peak = pace.flops_per_second / 1e9, statistics.median(rates) / 1e9
    report(work, ours, peak, unit="GFLOP/s", against="matrix products", at_least=0.6)
    note(
        f"{1000 * pace.seconds:.0f} ms a step; {pace.waiting:.1%} of it waiting for data (under 3%: "
        f"{'met' if pace.waiting < 0.03 else 'MISSED'}); other threads ran for {pace.loading:.1%} of it"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument("--mode", action="append", choices=["eager", "compiled"], help="default: both")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for mode in options.mode or ["eager", "compiled"]:
        for method in options.method or METHODS:
            measure(method, mode == "compiled", options.threads)


if __name__ == "__main__":
    main()
