"""Real tokens a second of processor time in packed `composer` batches of short pieces, against the same run padded."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from dalsegno.training.engine.setup import Training

from .corpus import write_piece
from .results import note, report
from .trainings import SCRATCH, starter, training

ROUNDS, TOKENS = 5, 6000


def rates(run: Training) -> Iterator[float]:
    """Each over at least `TOKENS` more tokens."""
    batches, counters = run.feed.steps(1, run.feed.total_steps), run.stepper.progress.counters
    while True:
        began, before = time.process_time(), counters.get("tokens", 0)
        while counters.get("tokens", 0) < before + TOKENS:
            run.stepper.step(next(batches))
        yield (counters["tokens"] - before) / (time.process_time() - began)


def mixed_lengths() -> dict[str, Any]:
    """Melodies whose lengths are drawn evenly from 4 to 64 notes."""
    folder, rng = Path(SCRATCH.name) / "mixed", np.random.default_rng(0)
    folder.mkdir()
    for number in range(400):
        write_piece(folder / f"{number}.mid", rng, notes=rng.integers(4, 65))
    return {"method": "composer", "data": {"train": str(folder)}, "evaluation": {"when": "never"}}


def compare(work: str, spec: dict[str, Any]) -> None:
    small = [spec, {"preset": "small"}]
    with ExitStack() as stack:
        packed = stack.enter_context(training(*small, {"data": {"packing": True}}))
        pieces = round(median(packed.method.size(micro.batch).examples for micro in next(packed.feed.steps(1, 1))))
        runs = [packed] + [
            stack.enter_context(training(*small, {"data": {"packing": False}, "train": train}))
            for train in ({}, {"micro_batch_size": pieces})
        ]
        rounds = islice(zip(*map(rates, runs), strict=True), 1, 1 + ROUNDS)
        ours, padded, as_many = map(median, zip(*rounds, strict=True))
    report(f"packed composer batches of {work}", ours, padded, unit="tokens/s", against="padded", at_least=1.5)
    note(f"padded to the longest of {pieces} pieces, as many as a packed micro-batch has: {as_many:,.0f} tokens/s")


def main() -> None:
    compare("four-bar tunes", starter("composer"))
    compare("4 to 64 notes", mixed_lengths())


if __name__ == "__main__":
    main()
