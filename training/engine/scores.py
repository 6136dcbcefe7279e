"""What an evaluation collects: scores by example, their intervals, and samples."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dalsegno.journal import Evaluated, SampleFile, ScoreValue

from ..seeds import generator

RESAMPLES = 2000
MEDIA_TYPES = {
    ".wav": "audio/wav",
    ".mid": "audio/midi",
    ".png": "image/png",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
    ".txt": "text/plain",
}


class Observation(NamedTuple):
    example: str
    file: str
    value: float
    weight: float


def summarise(observations: list[Observation]) -> ScoreValue:
    """The weighted mean and its 95% interval. Whole files are resampled, since crops of one are correlated."""
    by_file: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for one in observations:
        by_file[one.file] += (one.value * one.weight, one.weight)
    totals = np.array([by_file[file] for file in sorted(by_file)])  # [files, (sum, weight)]
    value = float(totals[:, 0].sum() / totals[:, 1].sum())
    if len(totals) < 2 or not math.isfinite(value):
        return ScoreValue(value=value, low=None, high=None, n=len(observations))
    rng = generator("bootstrap")
    sums = np.array([totals[rng.integers(len(totals), size=len(totals))].sum(0) for _ in range(RESAMPLES)])
    low, high = np.quantile(sums[:, 0] / sums[:, 1], [0.025, 0.975])
    return ScoreValue(value=value, low=min(low, value), high=max(high, value), n=len(observations))


class Report:
    def __init__(self, folder: Path, pulse: Callable[[], None] = lambda: None) -> None:
        self.pulse = pulse  # call it during long work that adds nothing, lest that be taken for a stall
        self._folder = folder
        self._observations: dict[str, list[Observation]] = defaultdict(list)
        self._statistics: dict[str, ScoreValue] = {}
        self._samples: list[SampleFile] = []
        (folder / "samples").mkdir(parents=True, exist_ok=True)

    def add(self, score: str, value: float, *, example: str, file: str, weight: float = 1.0) -> None:
        """One example's value. A score for part of the data is named `score/part`."""
        if weight > 0:
            self._observations[score].append(Observation(example, file, float(value), float(weight)))
        self.pulse()

    def add_statistic(self, score: str, value: float, *, n: int) -> None:
        """A score of the whole set, which is no mean over examples."""
        self._statistics[score] = ScoreValue(value=float(value), low=None, high=None, n=n)

    def sample(self, name: str, caption: str | None = None) -> Path:
        """Where to write a sample. Its suffix gives its media type."""
        self._samples.append(SampleFile(name=name, media_type=MEDIA_TYPES[Path(name).suffix], caption=caption))
        self.pulse()
        return self._folder / "samples" / name

    def close(self) -> Evaluated:
        with (self._folder / "examples.jsonl").open("w") as file:
            for score, observations in self._observations.items():
                file.writelines(json.dumps({"score": score, **one._asdict()}) + "\n" for one in observations)
        means = {score: summarise(observations) for score, observations in self._observations.items()}
        return Evaluated(scores=means | self._statistics, samples=self._samples)
