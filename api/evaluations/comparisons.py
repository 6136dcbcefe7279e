"""Several models' scores side by side, each with its paired difference from the first. Nothing is evaluated anew."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.documents import flatten, is_under
from dalsegno.errors import Problem, SpecError
from dalsegno.spec.gate import FEWEST_FILES
from dalsegno.spec.own_code import is_own_method
from dalsegno.spec.run import Score
from dalsegno.storage.store import Store
from dalsegno.wire.journal import EXAMPLES, ScoreValue

from ..checkpoints import ancestry, checkpoints
from ..db.tables import Job
from ..jobs import jobs
from . import run_scores
from .differences import Tally, paired, read_tallies

MOST_MODELS = 20
SEARCHED = 100  # of a run's or a checkpoint's evaluations, the newest
# Fields of `evaluation` that say what is scored or judged, and not how it is measured.
_NO_MEASURE = ("when", "data", "weights", "baseline", "gate", "scores", "resources")
_OTHER_TERMS = "have another tokenizer or codec, other windows, or were scaled to other data"


class Entrant(NamedTuple):
    """A model with one of its evaluations, read out of the database."""

    model: schemas.Compared
    spec: dict[str, Any]
    result: dict[str, Any]
    known_scores: dict[str, Score]
    examples_key: str


def choose(session: Session, refs: Sequence[str]) -> list[Entrant]:
    """An evaluation for each, and all on one test set if there is one that all have been evaluated on."""
    offered = [_evaluations(session, ref) for ref in refs]
    common = set.intersection(*({_test_set(job) for job in own} for own in offered))
    shared = next((_test_set(job) for job in offered[0] if _test_set(job) in common), None)
    chosen = (next((job for job in own if _test_set(job) == shared), own[0]) for own in offered)
    return [_entrant(session, ref, job) for ref, job in zip(refs, chosen, strict=True)]


def _evaluations(session: Session, ref: str) -> list[Job]:
    """Those that may stand for `ref`, which is an evaluation, a run or a checkpoint. The most fitting comes first."""
    job = session.scalar(select(Job).where(Job.id == ref, Job.kind.in_(["run", "evaluation"])))
    if job and job.kind == "evaluation":
        if job.state != "succeeded":
            raise SpecError(Problem(ref, f"this evaluation is {job.state}, so it has no scores"))
        return [job]
    if job is None and not (":" in ref or ref.startswith(("@", "c"))):
        raise SpecError(Problem(ref, "there is no such run or evaluation"))
    checkpoint = None if job else checkpoints.named_in(session, ref, ref)
    whose = {"checkpoint_id": checkpoint.id} if checkpoint else {"run_id": ref}
    done = select(Job).filter_by(kind="evaluation", state="succeeded", **whose)
    found = session.scalars(done.order_by(Job.step.desc(), Job.number.desc()).limit(SEARCHED)).all()
    if not (found := [one for one in found if one.result]):
        raise SpecError(Problem(ref, f"it has no scores yet; run `dalsegno evaluate {ref}{':latest' * bool(job)}`"))
    run = job or session.scalar(select(Job).filter_by(id=found[0].run_id))
    if run is None:
        return found
    weights = run.spec["evaluation"].get("weights")
    found.sort(key=lambda one: (not run_scores.counts_for(one, run), one.spec["evaluation"].get("weights") != weights))
    return found


def _test_set(job: Job) -> str:
    """0.1.0 recorded none, so there the spec's sources stand in."""
    data = job.spec["data"]
    return (job.result or {}).get("test_set") or str(
        job.spec["evaluation"]["data"] or data["validation"] or data["train"]
    )


def _entrant(session: Session, ref: str, job: Job) -> Entrant:
    assert job.result and job.checkpoint_id
    model = schemas.Compared(
        ref=ref,
        name=session.scalar(select(Job.name).filter_by(id=job.run_id)) or job.spec["name"],
        run_id=job.run_id,
        checkpoint_id=job.checkpoint_id,
        step=job.step,
        evaluation_id=job.id,
        weights=job.spec["evaluation"].get("weights", "raw"),
        test_set=job.result.get("test_set"),
    )
    result, key = job.result | {"test_set": _test_set(job)}, f"{job.attempts[-1].prefix}/{EXAMPLES}"
    return Entrant(model, job.spec, result, jobs.spec_of(job).known_scores, key)


def compare(entrants: Sequence[Entrant], store: Store, pulse: Callable[[], None]) -> schemas.Comparison:
    """It reads the store, so it runs outside any transaction. `pulse` is called now and then."""
    first, *others = entrants
    told = ((one.model.ref, warning) for one in entrants for warning in one.result.get("warnings", []))
    warnings = [f"{ref}: {warning}" for ref, warning in told if not warning.startswith(ancestry.BASELINE)]

    def tallies(one: Entrant) -> dict[str, Tally]:
        def pieces() -> Iterator[bytes]:
            for piece in store.stream(one.examples_key):
                pulse()
                yield piece

        try:
            return read_tallies(pieces())
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            warnings.append(f"{one.model.ref}: its values by example are missing or damaged, so nothing is paired")
            return {}

    anchor, differences = tallies(first), [dict[str, ScoreValue | None]()]
    for other in others:
        pair = f"{other.model.ref} and {first.model.ref}"
        if obstacle := _other_test_sets(first, other):
            warnings.append(f"{pair} {obstacle}")
            differences.append({})
            continue
        alike, apart = _shared_scorers(first, other)
        if apart:
            warnings.append(f"{pair} differ in the encoder or window of {_some(apart)}, so that does not rank them")
        fit = {name for name in anchor if name.partition("/")[0] not in apart}
        if len({one.result.get("comparison_key") for one in (first, other)} - {None}) > 1:
            # A built-in scorer sees only outputs and recordings, whatever terms each model works in.
            fit = {name for name in fit if name.partition("/")[0] in alike}
            outcome = "only their built-in scorers' scores are paired" if fit else "they are not paired"
            warnings.append(f"{pair} {_OTHER_TERMS}, so {outcome}")
        own = tallies(other) if fit else {}
        differences.append({name: paired(anchor[name], tally) for name, tally in own.items() if name in fit})
        if unpaired := [name for name, difference in differences[-1].items() if difference is None]:
            warnings.append(f"{pair} were scored on other examples, so these are not paired: {_some(unpaired)}")
        if fields := _other_measures(first, other):
            warnings.append(f"{pair} differ in {_some(fields)}, so their scores may not measure the same")
    if few := [
        name
        for name, tally in anchor.items()
        if len(tally.totals) < FEWEST_FILES and any(one.get(name) for one in differences)
    ]:
        warnings.append(f"with fewer than {FEWEST_FILES} source files, these intervals are rough: {_some(few)}")

    known = {name: score for one in reversed(entrants) for name, score in one.known_scores.items()}
    scores = {
        name: schemas.ComparedScore(
            better=about.better if (about := known.get(name.partition("/")[0])) else None,
            values=[one.result["scores"].get(name) for one in entrants],
            differences=[own.get(name) for own in differences],
        )
        for name in dict.fromkeys(name for one in entrants for name in one.result["scores"])
    }
    return schemas.Comparison(models=[one.model for one in entrants], scores=scores, warnings=warnings)


def _other_test_sets(first: Entrant, other: Entrant) -> str | None:
    """Then no difference between the two would mean anything."""
    if first.result["test_set"] == other.result["test_set"]:
        return None
    is_sure = first.model.test_set and other.model.test_set
    return (
        f"{'were' if is_sure else 'may have been'} scored on different test sets, so their scores do not rank "
        "them; evaluate both with the same --data"
    )


def _shared_scorers(first: Entrant, other: Entrant) -> tuple[list[str], list[str]]:
    """The names that both give to a built-in scorer: those with the same settings, and those with others."""
    ours, theirs = (
        {one.get("name") or one["score"]: one for one in scorers if isinstance(one, dict)}
        for scorers in (entrant.spec["evaluation"].get("scorers", []) for entrant in (first, other))
    )
    shared = [name for name in ours if name in theirs]
    return [one for one in shared if ours[one] == theirs[one]], [one for one in shared if ours[one] != theirs[one]]


def _other_measures(first: Entrant, other: Entrant) -> list[str]:
    """The score of a user's method is its loss, and so follows its objective."""
    sections = ["method", "code", "evaluation", *["objective"] * is_own_method(first.spec["method"])]
    ours, theirs = flatten(first.spec), flatten(other.spec)
    return [
        field
        for field in ours
        if is_under(field, *sections) and not is_under(field.removeprefix("evaluation."), *_NO_MEASURE)
        if theirs.get(field, ours[field]) != ours[field]
    ]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
