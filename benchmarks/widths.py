"""Each method's step at a published width, cut to a few layers, against this machine's rate of matrix products.

On one thread, in fp32. A step's time is the rank's processor time, and includes the optimizer.
"""

from __future__ import annotations

import argparse
from itertools import islice
from statistics import median
from typing import Any

import torch

from dalsegno.documents import merge
from dalsegno.spec import METHODS
from dalsegno.training.monitoring.flops import product_rate

from .gpu import full_size
from .results import note, report
from .trainings import paces, starter, training

ROUNDS = 3
TWO = {"depth": 2}
# The depths, and a micro-batch of some thousands of positions.
CUT: dict[str, dict[str, Any]] = {
    "audio_ssl": {"model": {"depth": 2, "predictor_depth": 1}, "train": {"micro_batch_size": 2}},
    "composer": {"model": {"layers": 2}, "train": {"micro_batch_size": 1}},
    "audio_diffusion": {"model": TWO, "train": {"micro_batch_size": 1}},
    "tts": {"model": dict.fromkeys(("llm", "patch_encoder", "flow_head"), TWO), "train": {"micro_batch_size": 32}},
    "world_model": {"model": TWO},
}


def measure(method: str, compiled: bool) -> None:
    options = {"train": {"precision": "fp32", "compile": compiled, "micro_batches": 2}}
    with training(starter(method), merge(full_size(method), CUT[method], options)) as run:
        rounds = [
            (pace, product_rate(torch.device("cpu"), torch.float32)) for pace in islice(paces(run, 1), 1, 1 + ROUNDS)
        ]
    taken, peaks = zip(*rounds, strict=True)
    ours, peak = median(pace.flops / pace.busy for pace in taken) / 1e9, median(peaks) / 1e9
    work = f"{method} {run.method.spec.preset}, {'compiled' if compiled else 'eager'}"
    report(work, ours, peak, unit="GFLOP/s", against="matrix products", at_least=0.7)
    note(f"{median(pace.busy for pace in taken):.1f} s a step, with {run.started.parameters / 1e6:,.0f}M parameters")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.widths", description=__doc__)
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument("--compiled", action="store_true", help="compiling takes minutes")
    options = parser.parse_args()
    for method in options.method or METHODS:
        measure(method, options.compiled)


if __name__ == "__main__":
    main()
