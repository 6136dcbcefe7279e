"""Evaluations are jobs. Each carries its checkpoint's spec, with the evaluation section that it goes by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import NewEvaluation, Sample
from dalsegno.spec import RunSpec, restore
from dalsegno.wire.journal import Check, Verdict, verdict_of

from ..checkpoints import checkpoints
from ..db.tables import Checkpoint, Job
from ..jobs import jobs
from ..jobs.states import move


def request(session: Session, body: NewEvaluation, roots: Sequence[str] | None, owner: str, key: str | None) -> Job:
    checkpoint = checkpoints.named_in(session, "checkpoint", body.checkpoint)
    changes = body.model_dump(exclude={"checkpoint"}, exclude_none=True)
    if checkpoint.origin and body.data is None:
        raise SpecError(Problem("data", "a registered model has no held-out data; say what to evaluate it on"))
    if checkpoint.origin or body.baseline or body.gate is not None:  # then nothing of the run's own gate applies
        changes = {"baseline": None, "gate": []} | changes
    try:
        spec = restore(merge(checkpoints.spec_of(session, checkpoint), {"evaluation": changes}))
        if problems := [problem for problem in spec.problems() if problem.field.startswith("evaluation.")]:
            raise SpecError(*problems)
        jobs.refuse_outside(jobs.paths_to_check("evaluation", spec), roots)
        spec = with_resolved_baseline(session, spec)
    except SpecError as error:
        raise SpecError(*(Problem(field.removeprefix("evaluation."), text) for field, text in error.problems)) from None
    columns = {"owner": owner, "idempotency_key": key, "request": body.model_dump()}
    return _enqueue(session, checkpoint, spec, checked=body.data is None, **columns)


def with_resolved_baseline(session: Session, spec: RunSpec) -> RunSpec:
    """The reference becomes an id, so it means the same checkpoint however long the job waits."""
    if spec.evaluation.baseline is None:
        return spec
    baseline = checkpoints.named_in(session, "evaluation.baseline", spec.evaluation.baseline)
    if (method := checkpoints.spec_of(session, baseline)["method"]) != spec.method:
        raise SpecError(
            Problem("evaluation.baseline", f"a model of {method} cannot be compared with one of {spec.method}")
        )
    return spec.model_copy(update={"evaluation": spec.evaluation.model_copy(update={"baseline": baseline.id})})


def follow(session: Session, run: Job, checkpoint: Checkpoint) -> None:
    """Queue the evaluation that the run's spec asks for, in the transaction that commits the checkpoint."""
    when = run.spec["evaluation"]["when"]
    if when == "never" or (when == "final" and checkpoint.step != run.total_steps):
        return
    # Where checkpoints come faster than evaluations, only the newest waits.
    for older in session.scalars(select(Job).where(Job.run_id == run.id, Job.automatic, Job.state == "queued")):
        move(session, older, "cancelled", f"the checkpoint of step {checkpoint.step} took its place")
    _enqueue(session, checkpoint, restore(run.spec), checked=True, owner=run.owner, request={}, automatic=True)


def checks(job: Job) -> list[Check]:
    return [Check(**check) for check in job.result["checks"]] if job.result and job.state == "succeeded" else []


def samples(job: Job) -> list[Sample]:
    listed = job.result["samples"] if job.result and job.state == "succeeded" else []
    return [Sample(**sample, url=f"/evaluations/{job.id}/samples/{quote(sample['name'])}") for sample in listed]


def verdict(job: Job) -> Verdict | None:
    return verdict_of(checks(job))


def _enqueue(session: Session, checkpoint: Checkpoint, spec: RunSpec, *, checked: bool, **columns: Any) -> Job:
    resources = spec.resources.model_copy(update=spec.evaluation.resources.model_dump(exclude_none=True))
    columns |= {"run_id": checkpoint.run_id, "checkpoint_id": checkpoint.id, "step": checkpoint.step}
    columns |= {"spec": spec.model_dump(mode="json"), "baseline_id": spec.evaluation.baseline}
    return jobs.enqueue(session, "evaluation", resources, checked=checked, primary_score=spec.primary_score, **columns)
