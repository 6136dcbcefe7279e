"""Each method's step at its `small` preset against this machine's rate of matrix products, both on one thread.

A step's time is the processor time of the whole process, so it includes the loading of data.
"""

from __future__ import annotations

import argparse
from itertools import islice
from statistics import median

import torch

from dalsegno.spec import METHODS
from dalsegno.training.monitoring.flops import product_rate

from .results import note, report
from .trainings import paces, starter, training

ROUNDS, STEPS = 5, 3


def measure(method: str, compiled: bool) -> None:
    with training(starter(method), {"preset": "small", "train": {"compile": compiled}}) as run:
        rounds = [
            (pace, product_rate(torch.device("cpu"), torch.float32))
            for pace in islice(paces(run, STEPS), 1, 1 + ROUNDS)
        ]
    taken, peaks = zip(*rounds, strict=True)
    ours, peak = median(pace.flops / pace.busy for pace in taken) / 1e9, median(peaks) / 1e9
    work = f"{method}, {'compiled' if compiled else 'eager'}"
    report(work, ours, peak, unit="GFLOP/s", against="matrix products", at_least=0.6)
    waiting = sum(pace.waiting for pace in taken) / sum(pace.seconds for pace in taken)
    note(
        f"{1000 * median(pace.busy for pace in taken) / STEPS:.0f} ms a step, of which loading in other threads is "
        f"{median(pace.loading / pace.busy for pace in taken):.1%}; "
        f"{waiting:.1%} waiting for data (under 3%: {'met' if waiting < 0.03 else 'MISSED'})"
    )
    if run.replica.blocks.uncompiled_calls:
        note(f"{run.replica.blocks.uncompiled_calls} calls of a block ran uncompiled")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument(
        "--mode", action="append", choices=["eager", "compiled"], help="default: eager; compiling takes minutes"
    )
    options = parser.parse_args()
    for mode in options.mode or ["eager"]:
        for method in options.method or METHODS:
            measure(method, mode == "compiled")


if __name__ == "__main__":
    main()
