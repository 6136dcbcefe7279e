"""A baseline's scores on the candidate's examples, and which of them can be compared when their code differs."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno.code.tracebacks import in_users_terms
from dalsegno.documents import merge, storable
from dalsegno.errors import DalSegnoError, DataError
from dalsegno.spec import restore
from dalsegno.spec.registry import spec_class, trusted_folders
from dalsegno.storage.store import StoreUnavailable
from dalsegno.wire.journal import Assignment, Record

from ..data.corpus import Corpus
from ..data.files import Files
from ..engine.setup import configure_torch
from ..identity import builtin_of, note_installed
from ..monitoring.reporting import Reporter
from ..own.specs import PlainSpec
from ..parallel.world import World, pick_device
from .evaluator import Evaluator
from .observations import Observation, summarise
from .other_process import OtherProcessFailed, Pulse, call_under
from .scorers import score_outputs
from .scores import Report, Results
from .sharing import Team

# What makes a model. A baseline brings these, and takes all else, such as how data is cut, from the candidate.
_MODELS_OWN = ("preset", "model", "objective", "emas", "init_from", "init_weights")
_AGREEMENT = 1e-3  # relative, of one example's score under two codes; it leaves room for other kernels' rounding
_ADVICE = "to compare the models' outputs, gate on one of evaluation.scorers"


class Comparison:
    def __init__(
        self, assignment: Assignment, candidate: Evaluator, corpus: Corpus, scratch: Path, reporter: Reporter
    ) -> None:
        assert assignment.baseline
        self._assignment, self._given, self._candidate = assignment, assignment.baseline, candidate
        self._corpus, self._scratch, self._reporter = corpus, scratch, reporter
        self._spec = candidate.method.spec
        builtin = builtin_of(self._spec)
        # A built-in's scores do not follow its objective, but the score of a user's method is its loss.
        self._brought = [field for field in _MODELS_OWN if field != "objective" or builtin]
        # Options that a user has added to `data`, such as a sample rate, may be part of how a model hears.
        base = spec_class(builtin) if builtin else PlainSpec
        self._shared_data = set(base.model_fields["data"].annotation.model_fields)  # type: ignore[union-attr]

    def baseline_results(self, folder: Path, of_scorers: Collection[str]) -> Results | str | None:
        """Its results, or why there are none, for the first process. `of_scorers` names the scorers' scores."""
        obstacle, world = None, self._candidate.world
        if not self._is_of_other_code():
            try:
                with Team(world).together():
                    return self._under_candidates_code(folder, world, with_scorers=bool(of_scorers))
            except DataError as error:
                obstacle = str(error)
            if not of_scorers:
                return obstacle
        return None if world.rank else self._across_code(folder, of_scorers, obstacle)

    def _is_of_other_code(self) -> bool:
        ours, theirs = self._assignment, self._given
        environments = {code and code.environment for code in (ours.code, theirs.code)}
        return len(environments) > 1 or self._measure(ours.spec) != self._measure(theirs.spec)

    def _measure(self, spec: dict[str, Any]) -> list[Any]:
        """All of a spec that a user's code may score by, and that a baseline does not bring along."""
        fields = ["method", "code", *(field for field in _MODELS_OWN if field not in self._brought)]
        return [*map(spec.get, fields), *([spec["env"], self._own_data(spec)] if spec.get("code") else ())]

    def _own_data(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in spec["data"].items() if key not in self._shared_data}

    def _under_candidates_code(self, folder: Path, world: World, with_scorers: bool) -> Results:
        ours, theirs, method = self._assignment.spec, self._given.spec, self._candidate.method
        mixed = ours | {field: _taken(ours[field], theirs[field]) for field in self._brought}
        spec = restore(merge(mixed, {"evaluation": {"weights": theirs["evaluation"]["weights"]}}))
        baseline = Evaluator(spec, self._given.folder, method.files, world, self._reporter)
        if baseline.method.comparison_key() != method.comparison_key():
            raise DataError("it has another tokenizer or codec, or was scaled to other data, or scores other windows")
        corpus = Corpus(baseline.pinned.train, self._corpus.validation, [])
        if scored := _earlier(baseline, corpus, self._given.earlier_results):
            return scored
        print("evaluating the baseline on the same examples", flush=True)
        outputs = self._scratch / "baseline-outputs" if with_scorers else None
        report = baseline.evaluate(corpus, folder, outputs)
        if outputs:
            report.extend(self._score(outputs, baseline.team))
        if not world.rank:
            shutil.rmtree(folder / "samples")
        return baseline.close(report, corpus)

    def _score(self, outputs: Path, team: Team) -> dict[str, list[Observation]]:
        device = self._candidate.world.device
        return score_outputs(self._spec, outputs, self._assignment, device, team, self._reporter.pulse)

    def _across_code(self, folder: Path, of_scorers: Collection[str], obstacle: str | None) -> Results | str:
        """A method's score counts if both codes give the baseline the same. A scorer's needs only its own code."""
        compared = {rule.score for rule in self._spec.gate_rules() if rule.comparisons}
        of_method, under_ours = compared - set(of_scorers), None
        if of_method and not obstacle:
            try:
                under_ours = self._under_candidates_code(
                    folder, World(self._candidate.world.device), with_scorers=False
                )
            except (StoreUnavailable, MemoryError):
                raise
            except Exception as error:  # whatever one's code makes of another's weights
                why = error if isinstance(error, DalSegnoError) else in_users_terms(error, trusted_folders())[0]
                obstacle = storable(f"it cannot be opened under the candidate's code ({why}); {_ADVICE}")
        outputs = self._scratch / "baseline-outputs" if compared - of_method else None
        if not (under_ours or outputs):
            return obstacle or "no rule compares with it"
        try:
            results = self._under_its_own_code(outputs)
        except OtherProcessFailed as error:
            return f"it cannot be scored under its own code ({error})"
        for score in of_method:
            if under_ours is None:
                results.incomparable[score] = str(obstacle)
            elif reason := _disagreement(score, results, under_ours):
                results.incomparable[score] = f"{reason}; {_ADVICE}"
        if under_ours:
            results.scores, results.observations = under_ours.scores, under_ours.observations
        if outputs:
            for score, found in self._score(outputs, Team()).items():
                results.scores[score], results.observations[score] = summarise(found), found
        return results

    def _under_its_own_code(self, outputs: Path | None) -> Results:
        print("the baseline's code or options differ from the candidate's, so it is scored under its own", flush=True)
        ours, theirs = self._assignment.spec, self._given.spec
        spec = theirs | {
            field: _taken(theirs[field], ours[field]) for field in ("data", "samples", "evaluation", "seed")
        }
        spec["data"] |= self._own_data(theirs)
        # Its class need not know the candidate's gate, and the scorers run here.
        unjudged: dict[str, Any] = {"gate": [], "scorers": [], "scores": {}, "code": None}
        spec["evaluation"] = _taken(spec["evaluation"], unjudged | {"weights": theirs["evaluation"]["weights"]})
        spec["train"] = theirs["train"] | {"micro_batch_size": ours["train"]["micro_batch_size"]}
        own = self._assignment.model_copy(update={"spec": spec, "code": self._given.code})
        Corpus([], self._corpus.validation, []).write(index := self._scratch / "examples")
        folder = self._scratch / "baseline"
        arguments = {"given": own, "index": index, "folder": folder, "outputs": outputs}
        call_under(
            self._given.code, self._assignment, self._reporter.pulse, score_baseline, arguments, theirs.get("env", {})
        )
        return Results.read(folder)


def score_baseline(pulse: Pulse, given: dict[str, Any], index: str, folder: str, outputs: str | None) -> None:
    """In a process of the baseline's code, which may be another version of this module: only add to the arguments."""
    assignment = Assignment.model_validate(given)
    assert assignment.baseline
    spec, device = restore(assignment.spec), pick_device(assignment.device)
    note_installed(assignment.code)
    configure_torch(spec.train, device)
    baseline = Evaluator(spec, assignment.baseline.folder, Files.of(assignment), World(device), _Pulsing(pulse))
    corpus = Corpus(baseline.pinned.train, baseline.prepared_anew(Corpus.read(Path(index)).validation), [])
    if not corpus.validation:
        raise DataError("it can use none of the candidate's examples")
    if not outputs and (scored := _earlier(baseline, corpus, assignment.baseline.earlier_results)):
        Path(folder).mkdir()
        scored.write(Path(folder))
        return
    report: Report = baseline.evaluate(corpus, Path(folder), Path(outputs) if outputs else None)
    baseline.close(report, corpus)


class _Pulsing(Reporter):
    def __init__(self, pulse: Pulse) -> None:
        self._pulse = pulse

    def write(self, record: Record) -> None:
        self._pulse()

    def pulse(self) -> None:
        self._pulse()


def _taken(frame: Any, values: Any) -> Any:
    """A section with the other's values, for the options that it has itself."""
    if not (isinstance(frame, dict) and isinstance(values, dict)):
        return values
    return {key: values.get(key, value) for key, value in frame.items()}


def _earlier(baseline: Evaluator, corpus: Corpus, folders: list[Path]) -> Results | None:
    earlier, cache_key = list(map(Results.read, folders)), baseline.cache_key(corpus)
    if scored := next((one for one in earlier if one.cache_key == cache_key), None):
        print("the baseline has been evaluated on these examples before", flush=True)
    elif earlier and baseline.code_key() not in {one.code_key for one in earlier}:
        print("the baseline's earlier scores are not reused, since other code or packages computed them", flush=True)
    return scored


def _disagreement(score: str, own: Results, ours: Results) -> str | None:
    if score not in ours.observations:  # the verdict says why
        return None
    if score not in own.observations:
        return "its own code has no such score"
    before, now = (sorted(results.observations[score]) for results in (own, ours))
    if [one[:2] for one in before] == [one[:2] for one in now]:
        old, new = (np.array([one[2:] for one in found]) for found in (before, now))
        if np.allclose(old, new, _AGREEMENT, _AGREEMENT * np.nan_to_num(np.abs(old).mean(0)), equal_nan=True):
            return None
    was, became = own.scores[score].value, ours.scores[score].value
    return (
        f"it scores {was:.4g} under its own code and options and {became:.4g} under the candidate's, "
        "so the two do not measure the same"
    )
