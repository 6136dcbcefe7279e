"""Evaluations are jobs. Each carries its checkpoint's spec, with the evaluation section that it goes by."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import NewEvaluation, Sample
from dalsegno.spec import RunSpec
from dalsegno.spec.descriptor import needs_its_code, reopen
from dalsegno.spec.gate import empty_keys
from dalsegno.spec.own_code import SCRIPT
from dalsegno.spec.scorers import functions
from dalsegno.storage.pins import pinned_like
from dalsegno.wire.journal import Check, Verdict, verdict_of

from ..checkpoints import checkpoints, finals
from ..code import uploads
from ..db.tables import Checkpoint, Job
from ..errors import NotFound
from ..jobs import jobs
from ..jobs.states import move, note


class _Subject(NamedTuple):
    """What is evaluated: a checkpoint, or one that is still to come."""

    id: str
    run_id: str | None
    step: int
    spec: dict[str, Any]
    descriptor: dict[str, Any] | None

    @classmethod
    def of(cls, session: Session, checkpoint: Checkpoint) -> _Subject:
        spec, descriptor = checkpoints.spec_of(session, checkpoint), checkpoints.descriptor_of(session, checkpoint)
        return cls(checkpoint.id, checkpoint.run_id, checkpoint.step, spec, descriptor)

    @classmethod
    def named(cls, session: Session, field: str, ref: str) -> _Subject:
        if run := finals.unfinished(session, field, ref):
            return cls(ref, run.id, 0, run.spec, run.descriptor)
        return cls.of(session, checkpoints.named_in(session, field, ref))


def request(session: Session, body: NewEvaluation, roots: Sequence[str] | None, owner: str, key: str | None) -> Job:
    subject, spec = _check(session, body, roots)
    warnings = [str(problem).removeprefix("evaluation.") for problem in empty_keys({"gate": body.gate})]
    columns: dict[str, Any] = {
        "owner": owner,
        "idempotency_key": key,
        "request": as_requested(body),
        "warnings": warnings,
    }
    columns["project"] = body.project
    has_doubts = body.data is not None or chooses_code(body) or spec.encoders()
    return _enqueue(session, subject, spec, checked=not has_doubts, **columns)


def renew(session: Session, job: Job, roots: Sequence[str] | None) -> None:
    """Check again one that has waited. A baseline that it had at submission stays the one that it was then."""
    request = pinned_like(job.request, {field: job.spec["evaluation"].get(field) for field in ("data", "scorers")})
    body = NewEvaluation.model_validate(request | {"checkpoint": job.checkpoint_id})
    body.baseline = body.baseline and job.baseline_id
    for column, value in _columns(*_check(session, body, roots)).items():
        setattr(job, column, value)


def _check(session: Session, body: NewEvaluation, roots: Sequence[str] | None) -> tuple[_Subject, RunSpec]:
    subject = _Subject.named(session, "checkpoint", body.checkpoint)
    changes = body.model_dump(exclude={"checkpoint", "project", "candidate_for"}, exclude_none=True)
    if (processes := changes.pop("processes", None)) is not None:
        changes["resources"] = {"processes_per_node": processes}
    stored = subject.spec
    if body.scorers and not functions(body.scorers):  # the run's own go, and with them what was for those
        stored = stored | {"evaluation": stored["evaluation"] | {"code": None, "scores": {}}}
    if subject.run_id is None and body.data is None:
        raise SpecError(Problem("data", "a registered model has no held-out data; say what to evaluate it on"))
    if subject.run_id is None or body.baseline or body.gate is not None:  # then nothing of the run's own gate applies
        changes = {"baseline": None, "gate": []} | changes
    try:
        spec = reopen(merge(stored, {"evaluation": changes}), subject.descriptor)
        if spec.method == SCRIPT and not spec.evaluation.entry:
            raise SpecError(Problem("entry", "this run names no file that scores a checkpoint; give one"))
        is_known = subject.descriptor or not needs_its_code(subject.spec)  # or else its scores and EMAs are not yet
        if is_known and (problems := [one for one in spec.problems() if one.field.startswith("evaluation.")]):
            raise SpecError(*problems)
        jobs.refuse_outside(jobs.paths_to_check("evaluation", spec), roots)
        uploads.require_present(session, spec)
        return subject, with_resolved_baseline(session, spec)
    except SpecError as error:
        raise SpecError(*(Problem(field.removeprefix("evaluation."), text) for field, text in error.problems)) from None


def chooses_code(body: NewEvaluation) -> bool:
    """Otherwise it runs only what the checkpoint's submitter was allowed to."""
    return bool(body.code or functions(body.scorers or []) or body.entry)


def as_requested(body: NewEvaluation) -> dict[str, Any]:
    """Without later fields that are not given, so that an idempotency key from before them still matches."""
    later = ("code", "scorers", "entry", "scores", "project", "processes", "candidate_for")
    return {name: value for name, value in body.model_dump().items() if value or name not in later}


def with_resolved_baseline(session: Session, spec: RunSpec) -> RunSpec:
    """The reference becomes an id, so it means the same checkpoint however long the job waits."""
    if spec.evaluation.baseline is None:
        return spec
    baseline = _Subject.named(session, "evaluation.baseline", spec.evaluation.baseline)
    theirs = baseline.spec
    may_be_akin = (spec.code or theirs.get("code")) and SCRIPT not in (spec.method, theirs["method"])
    if (method := theirs["method"]) != spec.method and not may_be_akin:
        raise SpecError(
            Problem("evaluation.baseline", f"a model of {method} cannot be compared with one of {spec.method}")
        )
    return spec.model_copy(update={"evaluation": spec.evaluation.model_copy(update={"baseline": baseline.id})})


def queue_if_due(session: Session, run: Job, checkpoint: Checkpoint) -> None:
    """Queue the evaluation that the run's spec asks for, in the transaction that commits the checkpoint."""
    when = run.spec["evaluation"]["when"]
    if when == "never" or (when == "final" and (checkpoint.step != run.total_steps or _ends_with_its_best(run))):
        return
    _enqueue_automatic(session, run, checkpoint)


def queue_final(session: Session, run: Job) -> None:
    """A script need not say how long it is, so which checkpoint was its last, or a run's best, is known only now."""
    saved, run.total_steps = checkpoints.committed(session, run.id), run.total_steps or run.step
    if run.spec["evaluation"]["when"] == "never":
        return
    if not saved:
        note(session, run, "notice", "it has saved no checkpoint, so there is nothing to evaluate")
        return
    result, queued = saved[-1], select(Job.id).filter_by(automatic=True)
    if _ends_with_its_best(run):
        queued = queued.where(Job.state != "cancelled")  # a later checkpoint may have taken its place
        with suppress(NotFound):
            result = checkpoints.find(session, f"{run.id}:best")
    if not session.scalar(queued.filter_by(checkpoint_id=result.id).limit(1)):
        _enqueue_automatic(session, run, result)


def _ends_with_its_best(run: Job) -> bool:
    return bool(run.spec.get("train", {}).get("early_stop"))


def _enqueue_automatic(session: Session, run: Job, checkpoint: Checkpoint) -> None:
    # Where checkpoints come faster than evaluations, only the newest waits.
    for older in session.scalars(select(Job).where(Job.run_id == run.id, Job.automatic, Job.state == "queued")):
        move(session, older, "cancelled", f"the checkpoint of step {checkpoint.step} took its place")
    subject = _Subject.of(session, checkpoint)
    _enqueue(session, subject, jobs.spec_of(run), checked=True, owner=run.owner, request={}, automatic=True)


def checks(job: Job) -> list[Check]:
    return [Check(**check) for check in job.result["checks"]] if job.result and job.state == "succeeded" else []


def samples(job: Job) -> list[Sample]:
    listed = job.result["samples"] if job.result and job.state == "succeeded" else []
    return [Sample(**sample, url=f"/evaluations/{job.id}/samples/{quote(sample['name'])}") for sample in listed]


def verdict(job: Job) -> Verdict | None:
    return verdict_of(checks(job))


def _enqueue(session: Session, subject: _Subject, spec: RunSpec, *, checked: bool, **columns: Any) -> Job:
    resources = spec.resources.for_another_job(spec.evaluation.resources.model_dump(exclude_none=True))
    columns["project"] = columns.get("project") or (spec.project if subject.run_id else "default")
    job = jobs.enqueue(session, "evaluation", resources, checked=checked, **columns, **_columns(subject, spec))
    finals.hold(session, job)
    return job


def _columns(subject: _Subject, spec: RunSpec) -> dict[str, Any]:
    return {
        "run_id": subject.run_id,
        "checkpoint_id": subject.id,
        "step": subject.step,
        "descriptor": subject.descriptor,
        "spec": spec.model_dump(mode="json"),
        "baseline_id": spec.evaluation.baseline,
        "primary_score": spec.primary_score,
    }
