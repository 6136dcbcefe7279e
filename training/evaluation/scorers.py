"""Scorers turn examples and the model's outputs into numbers. They never see the model."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dalsegno.errors import DalSegnoError
from dalsegno.spec import RunSpec
from dalsegno.spec.registry import import_own
from dalsegno.spec.scorers import built_in, functions
from dalsegno.wire.journal import Assignment

from .built_in import REAL_SIDE, Embedded, Embedder, observations
from .jackknife import pseudo_values
from .observations import Observation
from .other_process import Pulse, call_under
from .scores import MOST_OWN_SCORES, SCORE_NAME, read_outputs
from .sharing import Team

Observed = dict[str, list[Observation]]


def score_outputs(
    spec: RunSpec, outputs: Path, assignment: Assignment, device: torch.device, team: Team, pulse: Pulse
) -> Observed:
    """`outputs` is the file that a `Report` wrote them to. It is used up."""
    if not outputs.exists():
        print("evaluation.scorers: the model made no outputs for them, as the spec has it score none", flush=True)
        return {}
    embedded, found = _embed(spec, outputs, device, team, pulse), {}
    if not team.rank:  # alone, since a user's function may keep a state
        for name, scorer in ((scorer.called, scorer) for scorer in built_in(spec.evaluation.scorers).values()):
            if embedded[name]:
                found[name] = observations(scorer.score, embedded[name], pulse)
            else:
                keys = " or ".join(map(repr, REAL_SIDE[scorer.about.use]))
                print(f"{name} is left out, since no example has {keys}", flush=True)
            if recoded := [one._replace(made=one.recoded) for one in embedded[name] if one.recoded is not None]:
                found[f"{name}/codec"] = observations(scorer.score, recoded, pulse)
        found |= _by_functions(spec, outputs, assignment, pulse)
    found = team.gather(found)[0]
    outputs.unlink(missing_ok=True)
    return found


def left_out(spec: RunSpec, found: Observed) -> Iterator[str]:
    """A warning for each built-in score that was asked for and is missing."""
    for scorer in built_in(spec.evaluation.scorers).values():
        if scorer.called not in found:
            real = "text" if scorer.about.use == "text_audio" else "recording"
            yield f"{scorer.called} is left out, since nothing was generated that has a {real} to be judged by"


def _embed(spec: RunSpec, outputs: Path, device: torch.device, team: Team, pulse: Pulse) -> dict[str, list[Embedded]]:
    """By score. Those that would get the same vectors share them."""
    by_setting: dict[Any, list[Embedded]] = {}
    by_score = {}
    for number, scorer in built_in(spec.evaluation.scorers).items():
        if (setting := (scorer.encoder, scorer.about.use, scorer.window_seconds)) not in by_setting:
            embedder = Embedder(scorer, number, device, pulse)
            by_setting[setting] = [one for one in team.map(embedder.embed, read_outputs(outputs)) if one]
        by_score[scorer.called] = by_setting[setting]
    return by_score


def _by_functions(spec: RunSpec, outputs: Path, assignment: Assignment, pulse: Pulse) -> Observed:
    listed = spec.evaluation.scorers
    if not functions(listed):
        return {}
    scored = outputs.with_suffix(".json")
    arguments: dict[str, Any] = {"scorers": [functions(listed).get(number) for number in range(len(listed))]}
    arguments["taken"] = [*spec.scores, *(scorer.called for scorer in built_in(listed).values())]
    arguments |= {"outputs": str(outputs), "scored": str(scored)}
    if assignment.evaluation_code and spec.evaluation.code != spec.code:
        call_under(assignment.evaluation_code, assignment, pulse, run_scorers, arguments, spec.env)
    else:
        run_scorers(pulse, **arguments)
    return {score: [Observation(*one) for one in found] for score, found in json.loads(scored.read_text()).items()}


def run_scorers(pulse: Pulse, scorers: list[str | None], taken: Collection[str], outputs: str, scored: str) -> None:
    """None holds the place of a built-in one."""
    found: Observed = defaultdict(list)
    givers = dict.fromkeys(taken, "the method")
    for scorer in dict.fromkeys(filter(None, scorers)):
        function = import_own(scorer, field := f"evaluation.scorers.{scorers.index(scorer)}")
        observe = _of_the_set if hasattr(function, "statistic") else _of_each
        for score, observation in observe(function, scorer, field, Path(outputs), pulse):
            if (giver := givers.setdefault(score, scorer)) != scorer:
                raise DalSegnoError(f"{field}: {giver} has a score named '{score}' too; give it another name")
            found[score].append(observation)
            if len(found) > MOST_OWN_SCORES:
                raise DalSegnoError(f"{field}: scorers may give {MOST_OWN_SCORES} scores in all")
    Path(scored).write_text(json.dumps(found))


def _of_each(
    function: Callable[..., Any], scorer: str, field: str, outputs: Path, pulse: Pulse
) -> Iterator[tuple[str, Observation]]:
    for name, file, example, output in read_outputs(outputs):  # anew, since a scorer may write on them
        for score, value in _numbers(function(example, output), scorer, f"{field}: for {name}").items():
            yield score, Observation(name, file, value, 1.0)
        pulse()


def _of_the_set(
    function: Any, scorer: str, field: str, outputs: Path, pulse: Pulse
) -> Iterator[tuple[str, Observation]]:
    """The function gives whatever its `statistic` needs of an example, and that gets a list of those."""
    names, files, values = [], [], []
    for name, file, example, output in read_outputs(outputs):
        if (value := function(example, output)) is not None:
            names.append(name)
            files.append(file)
            values.append(value)
        pulse()

    @cache
    def numbers(kept: tuple[int, ...]) -> dict[str, float]:
        return _numbers(function.statistic([values[n] for n in kept]), scorer, f"{field}: for the whole set")

    def one_of(score: str, kept: np.ndarray) -> float:
        return numbers(tuple(kept.tolist())).get(score, math.nan)

    for score in numbers(tuple(range(len(values)))) if values else ():
        for observation in pseudo_values(partial(one_of, score), names, files, pulse):
            yield score, observation


def _numbers(returned: Any, scorer: str, where: str) -> dict[str, float]:
    """None leaves an example out of a score."""
    named = returned if isinstance(returned, Mapping) else {scorer.partition(":")[2]: returned}
    numbers = {}
    for score, value in named.items():
        if not (isinstance(score, str) and SCORE_NAME.fullmatch(score)):
            raise DalSegnoError(f"{where}, {scorer} names a score {score!r:.60}; use up to 100 letters, digits and '_'")
        if hasattr(value, "__float__") and not getattr(value, "ndim", 0) and not isinstance(value, str):
            numbers[score] = float(value)
        elif value is not None:
            raise DalSegnoError(f"{where}, {scorer} should return a number or a dict of numbers, not {value!r:.60}")
    return numbers
