"""What an evaluation collects: scores by example, their intervals, and samples."""

from __future__ import annotations

import json
import math
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import AliasChoices, BaseModel, Field

from dalsegno.wire.journal import EXAMPLES, SUMMARY, SampleFile, ScoreValue

from ..seeds import generator

RESAMPLES, AT_ONCE = 4000, 200
MOST_OWN_SCORES, SCORE_NAME = 100, re.compile(r"\w[\w.\-]{0,99}")  # of those that users name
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


def totals_by_file(observations: list[Observation]) -> np.ndarray:  # -> [files, (weighted sum, weight)]
    by_file: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for one in observations:
        by_file[one.file] += (one.value * one.weight, one.weight)
    return np.array([by_file[file] for file in sorted(by_file)])


def resampled_means(totals: np.ndarray) -> np.ndarray:  # [..., files, 2] -> [..., resamples]
    """Whole files are drawn, since the crops of one are correlated."""
    rng, files = generator("bootstrap"), totals.shape[-2]
    draws = (rng.integers(files, size=(AT_ONCE, files)) for _ in range(RESAMPLES // AT_ONCE))
    sums = np.concatenate([totals[..., drawn, :].sum(-2) for drawn in draws], -2)
    return sums[..., 0] / sums[..., 1]


def summarise(observations: list[Observation]) -> ScoreValue:
    """The weighted mean and its 95% interval."""
    totals = totals_by_file(observations)
    value = float(totals[:, 0].sum() / totals[:, 1].sum())
    if len(totals) < 2 or not math.isfinite(value):
        return ScoreValue(value=value, low=None, high=None, n=len(observations))
    low, high = np.quantile(resampled_means(totals), [0.025, 0.975])
    return ScoreValue(value=value, low=min(low, value), high=max(high, value), n=len(observations))


class Results(BaseModel):
    """An evaluation's results. It is stored, so that a later comparison need not repeat it."""

    # The same for evaluations of one model that must give the same scores.
    cache_key: str = Field(validation_alias=AliasChoices("cache_key", "exam"))  # the second in 0.1.0
    code_key: str = ""  # of the code and packages that computed them
    source_files: int
    scores: dict[str, ScoreValue]
    samples: list[SampleFile] = []
    observations: dict[str, list[Observation]] = Field({}, exclude=True)
    incomparable: dict[str, str] = Field({}, exclude=True)  # why, for those of a baseline's scores that are

    def files(self, score: str) -> int:
        """The source files that a score rests on."""
        return len({one.file for one in self.observations[score]}) if score in self.observations else self.source_files

    def write(self, folder: Path) -> None:
        (folder / SUMMARY).write_text(self.model_dump_json(indent=2), "utf-8")
        with (folder / EXAMPLES).open("w") as file:
            for score, observations in self.observations.items():
                file.writelines(json.dumps({"score": score, **one._asdict()}) + "\n" for one in observations)

    @classmethod
    def read(cls, folder: Path) -> Results:
        scored = cls.model_validate_json((folder / SUMMARY).read_bytes())
        with (folder / EXAMPLES).open() as file:
            for record in map(json.loads, file):
                scored.observations.setdefault(record.pop("score"), []).append(Observation(**record))
        return scored


class Gallery:
    def __init__(self, folder: Path, pulse: Callable[[], None] = lambda: None) -> None:
        self.pulse = pulse  # call it during long work that adds nothing, lest that be taken for a stall
        self.samples: list[SampleFile] = []
        self._shelf = folder
        folder.mkdir(parents=True, exist_ok=True)

    def sample(self, name: str, caption: str | None = None) -> Path:
        """Where to write a sample. Its suffix gives its media type."""
        self.samples.append(SampleFile(name=name, media_type=MEDIA_TYPES[Path(name).suffix], caption=caption))
        self.pulse()
        return self._shelf / name


class Report(Gallery):
    def __init__(self, folder: Path, pulse: Callable[[], None] = lambda: None, outputs: Path | None = None) -> None:
        super().__init__(folder / "samples", pulse)
        self.wants_outputs = outputs is not None
        self._folder, self._outputs = folder, outputs
        self._observations: dict[str, list[Observation]] = defaultdict(list)
        self._statistics: dict[str, ScoreValue] = {}

    def add(self, score: str, value: float, *, example: str, file: str, weight: float = 1.0) -> None:
        """One example's value. A score for part of the data is named `score/part`."""
        if weight > 0:
            self._observations[score].append(Observation(example, file, float(value), float(weight)))
        self.pulse()

    def add_output(self, example: Any, output: Any, *, name: str, file: str) -> None:
        """For the scorers, in plain values. They go to disk, since the scorers may run in another process."""
        if self._outputs:
            with self._outputs.open("ab") as stream:
                pickle.dump((name, file, example, output), stream)

    def extend(self, observations: Mapping[str, list[Observation]]) -> None:
        self._observations.update(observations)

    def add_statistic(self, score: str, value: float, *, n: int) -> None:
        """A score of the whole set, which is no mean over examples."""
        self._statistics[score] = ScoreValue(value=float(value), low=None, high=None, n=n)

    def close(self, cache_key: str = "", source_files: int = 0, code_key: str = "") -> Results:
        """Each score is followed by its parts."""
        scores = {
            score: summarise(observations) for score, observations in self._observations.items()
        } | self._statistics
        kinds = list(dict.fromkeys(score.partition("/")[0] for score in scores))
        scores = dict(sorted(scores.items(), key=lambda named: kinds.index(named[0].partition("/")[0])))
        scored = Results(
            cache_key=cache_key,
            code_key=code_key,
            source_files=source_files,
            scores=scores,
            samples=self.samples,
            observations=self._observations,
        )
        scored.write(self._folder)
        return scored


def read_outputs(path: Path) -> Iterator[tuple[str, str, Any, Any]]:
    """What `add_output` was given in this very job; no stored file is ever unpickled."""
    with path.open("rb") as stream:
        while stream.peek(1):
            yield pickle.load(stream)
