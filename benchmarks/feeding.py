"""Loading on two cores against one and against torch's `DataLoader`, and the cores that would feed an H100.

The audio is FLAC at 44.1 kHz in stereo, which `audio_ssl` decodes and resamples for every crop.
"""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.utils.data import DataLoader

from dalsegno.documents import merge
from dalsegno.spec import resolve
from dalsegno.training.engine.feed import Feed, map_tensors
from dalsegno.training.engine.method import AnyMethod
from dalsegno.training.engine.preparation import Preparation
from dalsegno.training.engine.setup import fit, open_method
from dalsegno.training.monitoring.flops import FlopCounter, published_peak
from dalsegno.training.parallel.world import World
from dalsegno.wire.journal import Assignment

from ._loading import write
from .gpu import full_size
from .results import note, report
from .trainings import SCRATCH, WORKSPACE, Unheard, starter

ROUNDS, SECONDS, UTILISATION = 5, 1.5, 0.45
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


@contextmanager
def fed(*layers: dict[str, Any]) -> Iterator[tuple[AnyMethod, Feed]]:
    """With no model, and no loaders yet."""
    spec, world = resolve(merge(*layers)).spec.model_dump(mode="json"), World(torch.device("cpu"))
    assignment = Assignment(kind="run", spec=spec, device="cpu", cache_dir=Path(SCRATCH.name) / "cache", cache_gb=10)
    with redirect_stdout(io.StringIO()):
        method = open_method(assignment, WORKSPACE, world)
        fit(method, corpus := Preparation(method, world, Unheard()).corpus(), world)
    with closing(Feed(method, corpus, world)) as feed:
        yield method, feed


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


def on_cores(count: int, spec: dict[str, Any]) -> tuple[float, float]:
    """Ours and torch's, each with a process for each core. The one that takes the batches shares those cores."""
    allowed = os.sched_getaffinity(0)
    with fed(spec, {"train": {"loader_workers": count, "micro_batches": 1}}) as (_, feed):
        os.sched_setaffinity(0, sorted(allowed)[:count])
        try:
            theirs = rate(DataLoader(SameBatches(feed), None, num_workers=count))  # type: ignore[arg-type]
            feed.start_loaders()
            return rate(feed.steps(1, feed.total_steps)), theirs
        finally:
            os.sched_setaffinity(0, allowed)


def compare_scaling(work: str, spec: dict[str, Any]) -> None:
    rounds = [(*on_cores(1, spec), *on_cores(2, spec)) for _ in range(ROUNDS)]
    one, _, two, theirs = map(median, zip(*rounds, strict=True))
    report(f"{work}, 2 cores", two, one, unit="batches/s", against="1 core", at_least=1.8)
    report(f"{work}, 2 cores", two, theirs, unit="batches/s", against="DataLoader", at_least=1)


def count_cores(name: str, preset: str) -> None:
    """The FLOPs are those of the whole preset, counted on a model that has shapes and no values."""
    data = tracks() if name == "audio_ssl" else starter(name)
    options = {"preset": preset, "train": {"precision": "fp32", "micro_batches": 1}}
    with fed(data, full_size(name), options) as (method, feed):
        steps = feed.steps(1, 9)
        next(steps)
        began = time.process_time()
        batches = [step[0].batch for step in steps]
        loading = time.process_time() - began
        with torch.device("meta"):
            model = method.build().to("meta")
        with FlopCounter() as counter:
            for batch in batches:
                method.sums(model, map_tensors(batch, lambda tensor: tensor.to("meta")))
    computing = counter.flops / (UTILISATION * (published_peak("H100") or 0))
    each = 1000 / len(batches)
    report(f"loading {name} {preset}", each * loading, each * computing, unit="ms", against="an H100 at 45%")


def main() -> None:
    compare_scaling("audio_ssl base, 8 crops", merge(tracks(), {"preset": "base", "train": {"micro_batch_size": 8}}))
    compare_scaling("composer small", merge(starter("composer"), {"preset": "small", "train": {"steps": 100_000}}))
    note("below, for one micro-batch; each ratio is the number of such cores that would feed one H100")
    for name, presets in FULL_SIZE.items():
        for preset in presets:
            count_cores(name, preset)


if __name__ == "__main__":
    main()
