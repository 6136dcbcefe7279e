"""What an evaluation collects: scores by example, outputs for the scorers, and samples."""

from __future__ import annotations

import json
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import merge
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from dalsegno.wire.journal import EXAMPLES, SUMMARY, SampleFile, ScoreValue

from .jackknife import Statistic, pseudo_values
from .observations import Observation, summarise
from .sharing import Team, Turn

MOST_OWN_SCORES, SCORE_NAME = 100, re.compile(r"\w[\w.\-]{0,99}")  # of those that users name
MEDIA_TYPES = {
    ".wav": "audio/wav",
    ".mid": "audio/midi",
    ".png": "image/png",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
    ".txt": "text/plain",
}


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

    def sample(self, name: str, caption: str | None = None, prompt: str | None = None) -> Path:
        """Where to write a sample. Its suffix gives its media type, and `prompt` is the text that it was made from."""
        media_type = MEDIA_TYPES[Path(name).suffix]
        self.samples.append(SampleFile(name=name, media_type=media_type, caption=caption, prompt=prompt))
        self.pulse()
        return self._shelf / name


class Report(Gallery):
    """With several processes each has one. What they add in `share` or `map` is joined, and the rest is the first's."""

    def __init__(
        self,
        folder: Path,
        pulse: Callable[[], None] = lambda: None,
        outputs: Path | None = None,
        team: Team | None = None,
    ) -> None:
        super().__init__(folder / "samples", pulse)
        self.wants_outputs = outputs is not None
        self._folder, self._outputs, self._team = folder, outputs, team or Team()
        self.share, self.map = self._team.share, self._team.map
        self._observations: dict[str, list[Observation]] = defaultdict(list)
        self._statistics: dict[str, ScoreValue] = {}
        self._added: list[tuple[Turn, tuple[str, Observation] | SampleFile]] = []  # until the processes join
        self._unwanted = TemporaryDirectory(prefix="dalsegno-") if self._team.rank else None
        if outputs:
            self._part(self._team.rank).unlink(missing_ok=True)  # of a try that failed

    def sample(self, name: str, caption: str | None = None, prompt: str | None = None) -> Path:
        path = super().sample(name, caption, prompt)
        self._keep(self.samples[-1])
        return Path(self._unwanted.name, name) if self._unwanted and not self._team.turn else path

    def add(self, score: str, value: float, *, example: str, file: str, weight: float = 1.0) -> None:
        """One example's value. A score for part of the data is named `score/part`."""
        if weight > 0:
            self._observe(score, Observation(example, file, float(value), float(weight)))
        self.pulse()

    def add_set_statistic(
        self, score: str, statistic: Statistic, *, examples: Sequence[str], files: Sequence[str]
    ) -> None:
        """A score that is no mean over examples, with an interval. `statistic` is called up to 51 times."""
        for one in pseudo_values(statistic, examples, files, self.pulse) if self._team.turn else ():
            self._observe(score, one)

    def add_statistic(self, score: str, value: float, *, n: int) -> None:
        """A bare value, with no interval. Not inside shared work."""
        self._statistics[score] = ScoreValue(value=float(value), low=None, high=None, n=n)

    def add_output(self, example: Any, output: Any, *, name: str, file: str) -> None:
        """For the scorers, in plain values. They go to disk, since the scorers may run in another process."""
        if self._outputs and (turn := self._team.turn):
            with self._part(self._team.rank).open("ab") as stream:
                pickle.dump((turn, pickle.dumps((name, file, example, output))), stream)

    def join(self) -> None:
        """After the method's work: every process then has all that was added, in the order of one process alone."""
        added = merge(*self._team.gather(self._added), key=itemgetter(0))
        if self._team.size > 1:
            self.samples, self._observations = [], defaultdict(list)
            for _, one in added:
                if isinstance(one, SampleFile):
                    self.samples.append(one)
                else:
                    self._observations[one[0]].append(one[1])
        if self._unwanted:
            self._unwanted.cleanup()
        elif self._outputs and (parts := [*filter(Path.exists, map(self._part, range(self._team.size)))]):
            with self._outputs.open("wb") as stream:
                stream.writelines(content for _, content in merge(*map(read_outputs, parts), key=itemgetter(0)))
            for part in parts:
                part.unlink()
        self._team.gather(None)

    def extend(self, observations: Mapping[str, list[Observation]]) -> None:
        self._observations.update(observations)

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
        if not self._team.rank:
            scored.write(self._folder)
        return scored

    def _observe(self, score: str, observation: Observation) -> None:
        self._observations[score].append(observation)
        self._keep((score, observation))

    def _keep(self, added: tuple[str, Observation] | SampleFile) -> None:
        if self._team.size > 1 and (turn := self._team.turn):
            self._added.append((turn, added))

    def _part(self, rank: int) -> Path:
        assert self._outputs
        return self._outputs.with_suffix(f".{rank}")


def read_outputs(path: Path) -> Iterator[Any]:
    """What `add_output` was given in this very job; no stored file is ever unpickled."""
    with path.open("rb") as stream:
        while stream.peek(1):
            yield pickle.load(stream)
