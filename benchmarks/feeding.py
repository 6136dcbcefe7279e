"""Loading on two cores against one and against torch's `DataLoader`, and the cores that would feed an H100.

The audio is FLAC at 44.1 kHz in stereo, which `audio_ssl` decodes and resamples for every crop. The MIDI files have
2,000 notes. The other methods read what `dalsegno init` writes, or noise, from the node's cache of prepared data.
"""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterable
from contextlib import closing, redirect_stdout
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.data import DataLoader

from dalsegno.documents import merge
from dalsegno.spec import resolve
from dalsegno.training.data.corpus import Corpus
from dalsegno.training.engine.feed import Feed, map_tensors
from dalsegno.training.engine.method import AnyMethod
from dalsegno.training.engine.preparation import Preparation
from dalsegno.training.engine.setup import fit, open_method
from dalsegno.training.monitoring.flops import FlopCounter, published_peak
from dalsegno.training.parallel.world import World
from dalsegno.wire.journal import Assignment

from ._loading import write
from .corpus import write_piece
from .gpu import full_size
from .results import note, report
from .trainings import SCRATCH, WORKSPACE, Unheard, starter

ROUNDS, SECONDS, UTILISATION = 5, 1.0, 0.45
ALONE, SHAPES_ONLY = World(torch.device("cpu")), FakeTensorMode(allow_non_fake_inputs=True)
FULL_SIZE = {
    "audio_ssl": ("m2d_tiny", "base", "large"),
    "composer": ("base", "large"),
    "audio_diffusion": ("base", "large"),
    "tts": ("dots_tts",),
    "world_model": ("hma_d128", "hma_d256", "hma_d512"),
}


@cache
def tracks() -> dict[str, Any]:
    (folder := Path(SCRATCH.name) / "tracks").mkdir()
    for number in range(4):
        write(folder / f"{number}.flac", 44_100, 2, 120)
    return {"method": "audio_ssl", "data": {"train": str(folder)}}


@cache
def pieces() -> dict[str, Any]:
    (folder := Path(SCRATCH.name) / "pieces").mkdir()
    for number in range(20):
        write_piece(folder / f"{number}.mid", np.random.default_rng(number), notes=2000)
    return {"method": "composer", "data": {"train": str(folder)}}


def opened(*layers: dict[str, Any]) -> tuple[AnyMethod, Corpus]:
    """With no model, and one micro-batch a step."""
    spec = resolve(merge(*layers, {"train": {"micro_batches": 1, "precision": "fp32"}})).spec.model_dump(mode="json")
    assignment = Assignment(kind="run", spec=spec, device="cpu", cache_dir=Path(SCRATCH.name) / "cache", cache_gb=10)
    with redirect_stdout(io.StringIO()):
        method = open_method(assignment, WORKSPACE, ALONE)
        fit(method, corpus := Preparation(method, ALONE, Unheard()).corpus(), ALONE)
    return method, corpus


class SameBatches:
    """A feed with no loaders, as torch's data set of whole micro-batches."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return self._feed.total_steps

    def __getitem__(self, index: int) -> Any:
        return next(self._feed.steps(index + 1, index + 1))[0].batch


def rate(batches: Iterable[Any]) -> float:
    """A second, once all that was loaded ahead of the start has been taken."""
    remaining, count = islice(batches, 8, None), 0
    next(remaining)
    began = time.perf_counter()
    while time.perf_counter() - began < SECONDS or count % 2:
        next(remaining)
        count += 1
    return count / (time.perf_counter() - began)


def on_cores(count: int, method: AnyMethod, corpus: Corpus) -> tuple[float, float]:
    """Ours and torch's, each with a process for each core. The one that takes the batches shares those cores."""
    allowed = os.sched_getaffinity(0)
    with closing(Feed(method, corpus, ALONE)) as feed:
        os.sched_setaffinity(0, sorted(allowed)[:count])
        try:
            theirs = rate(DataLoader(SameBatches(feed), None, num_workers=count))  # type: ignore[arg-type]
            feed.start_loaders(count)
            return rate(feed.steps(1, feed.total_steps)), theirs
        finally:
            os.sched_setaffinity(0, allowed)


def compare_scaling(work: str, spec: dict[str, Any]) -> None:
    data = opened(spec)
    rounds = [(*on_cores(1, *data), *on_cores(2, *data)) for _ in range(ROUNDS)]
    one, _, two, theirs = map(median, zip(*rounds, strict=True))
    report(f"{work}, 2 cores", two, one, unit="batches/s", against="1 core", at_least=1.8)
    report(f"{work}, 2 cores", two, theirs, unit="batches/s", against="DataLoader", at_least=1)


def count_cores(name: str, preset: str) -> None:
    """The FLOPs are those of the whole preset, counted on a model that has shapes and no values."""
    data = tracks() if name == "audio_ssl" else pieces() if name == "composer" else starter(name)
    method, corpus = opened(data, full_size(name), {"preset": preset})
    with closing(Feed(method, corpus, ALONE)) as feed:
        steps = feed.steps(1, 4)
        next(steps)
        began = time.process_time()
        batches = [step[0].batch for step in steps]
        loading = time.process_time() - began
    with SHAPES_ONLY:
        model = method.build()
        with FlopCounter() as counter:
            for batch in batches:
                method.sums(model, map_tensors(batch, SHAPES_ONLY.from_tensor))
    computing = counter.flops / (UTILISATION * (published_peak("H100") or 0))
    each = 1000 / len(batches)
    report(f"loading {name} {preset}", each * loading, each * computing, unit="ms", against="an H100 at 45%")


def main() -> None:
    compare_scaling("audio_ssl base, 2 crops", merge(tracks(), {"preset": "base", "train": {"micro_batch_size": 2}}))
    compare_scaling("composer small", merge(starter("composer"), {"preset": "small", "train": {"steps": 100_000}}))
    note("below, for one micro-batch; each ratio is the number of such cores that would feed one H100")
    for name, presets in FULL_SIZE.items():
        for preset in presets:
            count_cores(name, preset)


if __name__ == "__main__":
    main()
