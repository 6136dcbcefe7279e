"""Users' scorers: functions from an example and the model's output to numbers. They never see the model."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dalsegno.errors import DalSegnoError
from dalsegno.spec import RunSpec
from dalsegno.spec.registry import import_own
from dalsegno.wire.journal import Assignment

from .other_process import Pulse, call_under
from .scores import MOST_OWN_SCORES, SCORE_NAME, Observation, read_outputs


def score_outputs(spec: RunSpec, outputs: Path, assignment: Assignment, pulse: Pulse) -> dict[str, list[Observation]]:
    """`outputs` is the file that a `Report` wrote them to. It is used up."""
    if not outputs.exists():
        print("evaluation.scorers: the model made no outputs for them, as the spec has it score none", flush=True)
        return {}
    scored = outputs.with_suffix(".json")
    arguments: dict[str, Any] = {"scorers": spec.evaluation.scorers, "taken": list(spec.scores)}
    arguments |= {"outputs": str(outputs), "scored": str(scored)}
    if assignment.evaluation_code and spec.evaluation.code != spec.code:
        call_under(assignment.evaluation_code, assignment, pulse, run_scorers, arguments, spec.env)
    else:
        run_scorers(pulse, **arguments)
    outputs.unlink()
    return {score: [Observation(*one) for one in found] for score, found in json.loads(scored.read_text()).items()}


def run_scorers(pulse: Pulse, scorers: list[str], taken: Collection[str], outputs: str, scored: str) -> None:
    found: dict[str, list[Observation]] = defaultdict(list)
    givers = dict.fromkeys(taken, "the method")
    for number, scorer in enumerate(dict.fromkeys(scorers)):
        function = import_own(scorer, field := f"evaluation.scorers.{number}")
        for name, file, example, output in read_outputs(Path(outputs)):  # anew, since a scorer may write on them
            for score, value in _numbers(function(example, output), scorer, f"{field}: for {name}").items():
                if (giver := givers.setdefault(score, scorer)) != scorer:
                    raise DalSegnoError(f"{field}: {giver} has a score named '{score}' too; give it another name")
                found[score].append(Observation(name, file, value, 1.0))
            if len(found) > MOST_OWN_SCORES:
                raise DalSegnoError(f"{field}: scorers may give {MOST_OWN_SCORES} scores in all")
            pulse()
    Path(scored).write_text(json.dumps(found))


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
