"""Evaluations are jobs. Each carries its run's spec, with the evaluation section that it goes by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import NewEvaluation
from dalsegno.spec import RunSpec, restore

from . import checkpoints, jobs
from .refusals import NotFound
from .states import move
from .tables import Checkpoint, Job


def request(session: Session, body: NewEvaluation, roots: Sequence[str] | None, owner: str, key: str | None) -> Job:
    try:
        checkpoint = checkpoints.find(session, body.checkpoint)
    except NotFound as error:
        raise SpecError(Problem("checkpoint", str(error))) from None
    changes = {"evaluation": body.model_dump(exclude={"checkpoint"}, exclude_none=True)}
    try:
        spec = restore(merge(jobs.find(session, "run", checkpoint.run_id).spec, changes))
        if problems := list(spec.problems()):
            raise SpecError(*problems)
        jobs.refuse_outside(jobs.paths_to_check("evaluation", spec), roots)
    except SpecError as error:
        raise SpecError(*(Problem(field.removeprefix("evaluation."), text) for field, text in error.problems)) from None
    columns = {"owner": owner, "idempotency_key": key, "request": body.model_dump()}
    return _enqueue(session, checkpoint, spec, checked=body.data is None, **columns)


def follow(session: Session, run: Job, checkpoint: Checkpoint) -> None:
    """Queue the evaluation that the run's spec asks for, in the transaction that commits the checkpoint."""
    when = run.spec["evaluation"]["when"]
    if when == "never" or (when == "final" and checkpoint.step != run.total_steps):
        return
    # Where checkpoints come faster than evaluations, only the newest waits.
    for older in session.scalars(select(Job).where(Job.run_id == run.id, Job.automatic, Job.state == "queued")):
        move(session, older, "cancelled", f"the checkpoint of step {checkpoint.step} took its place")
    _enqueue(session, checkpoint, restore(run.spec), checked=True, owner=run.owner, request={}, automatic=True)


def _enqueue(session: Session, checkpoint: Checkpoint, spec: RunSpec, *, checked: bool, **columns: Any) -> Job:
    resources = spec.resources.model_copy(update=spec.evaluation.resources.model_dump(exclude_none=True))
    columns |= {"run_id": checkpoint.run_id, "checkpoint_id": checkpoint.id, "step": checkpoint.step}
    return jobs.enqueue(session, "evaluation", resources, checked=checked, spec=spec.model_dump(mode="json"), **columns)
