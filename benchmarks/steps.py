"""Each method's steps a second at its `small` preset, against 0.1.0 and against the rate of matrix products.

Each version trains in a process of its own, on one compute thread, and they take turns. Times are on the wall clock.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from dalsegno.spec import METHODS
from tests.support import releases

from .results import note, report

ROUNDS, SECONDS = 15, 0.8  # of each version; that a round should take
TARGETS = dict.fromkeys(METHODS, 1.2) | {"world_model": 2.0}
# It uses only what both versions have. Asked for a number of steps, it takes them and says how that went.
TRAINER = """
import json, sys, time, torch
from benchmarks.trainings import starter, training
from dalsegno.training.monitoring.flops import product_rate

with training(starter(sys.argv[1]), json.loads(sys.argv[2])) as run:
    steps, meter = run.feed.steps(1, run.feed.total_steps), run.stepper.speedometer
    for count in map(int, sys.stdin):
        meter.restart()
        began = time.perf_counter()
        losses = [run.stepper.step(next(steps))["train/loss"] for _ in range(count)]
        pace, flops = count / (time.perf_counter() - began), meter.read()["speed/flops_per_second"]
        print(json.dumps([pace, flops / product_rate(torch.device("cpu"), torch.float32), losses]), flush=True)
"""


class Round(NamedTuple):
    pace: float  # steps a second
    share: float  # of the rate of matrix products
    losses: list[float]


@contextmanager
def trainer(method: str, spec: dict[str, Any], environment: Mapping[str, str] | None) -> Iterator[Any]:
    """Gives a function that takes so many steps."""
    program = TRAINER.replace("monitoring.flops", "engine.flops") if environment else TRAINER
    command = [sys.executable, "-c", program, method, json.dumps(spec)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as child:

        def take(steps: int) -> Round:
            assert child.stdin and child.stdout
            print(steps, file=child.stdin, flush=True)
            return Round(*json.loads(child.stdout.readline()))

        yield take


def measure(method: str, compiled: bool, released: Mapping[str, str]) -> None:
    spec = {"preset": "small", "train": {"compile": compiled}}
    with trainer(method, spec, None) as ours, trainer(method, spec, released) as theirs:
        settling = ours(2), theirs(2)
        steps = max(2, round(SECONDS * settling[1].pace))
        rounds = [(ours(steps), theirs(steps)) for _ in range(ROUNDS)]
    ratios = sorted(new.pace / old.pace for new, old in rounds)
    before = median(old.pace for _, old in rounds)
    work = f"{method}, {'compiled' if compiled else 'eager'}"
    report(work, before * median(ratios), before, unit="steps/s", against="0.1.0", at_least=TARGETS[method])
    pairs = [pair for new, old in (settling, *rounds) for pair in zip(new.losses, old.losses, strict=True)]
    note(
        f"the middle half of the rounds: {ratios[ROUNDS // 4]:.2f} to {ratios[-1 - ROUNDS // 4]:.2f}; "
        f"{median(new.share for new, _ in rounds):.0%} of the rate of matrix products, "
        f"against {median(old.share for _, old in rounds):.0%}; "
        f"{len(pairs)} losses differ by at most {max(abs(new / old - 1) for new, old in pairs):.0e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument(
        "--mode", action="append", choices=["eager", "compiled"], help="default: eager; compiling takes minutes"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        released = releases.unpack("0.1.0", folder)
        for mode in options.mode or ["eager"]:
            for method in options.method or METHODS:
                measure(method, mode == "compiled", released)


if __name__ == "__main__":
    main()
