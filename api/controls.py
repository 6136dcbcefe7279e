"""What users ask of a job. A request is noted at once, and the state follows when it has been carried out."""

from __future__ import annotations

from typing import Any

from sqlalchemy import delete as delete_rows
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import SpecError
from dalsegno.schemas import ENDED
from dalsegno.spec import restore

from . import attempts, checkpoints
from .refusals import Conflict
from .states import AT_REST, move
from .tables import Alias, Checkpoint, Garbage, Job, now


def cancel(session: Session, job: Job, who: str) -> None:
    if job.state == "cancelled" or job.requested == "cancel":
        return
    if attempt := job.live_attempt:
        job.requested = "cancel"
        attempts.order(session, attempt, "drop", f"cancelled by {who}")
    else:
        move(session, job, "cancelled", f"cancelled by {who}")
        attempts.let_go(session, job)


def pause(session: Session, job: Job, who: str) -> None:
    if job.requested == "cancel":
        raise Conflict(f"run {job.id} is being cancelled")
    if job.state == "paused" or job.requested == "pause":
        return
    if attempt := job.live_attempt:
        job.requested = "pause"
        attempts.order(session, attempt, "stop", f"paused by {who}")
    else:
        move(session, job, "paused", f"paused by {who}")


def resume(session: Session, job: Job, who: str, resources: dict[str, Any] | None) -> None:
    if job.requested == "cancel":
        raise Conflict(f"run {job.id} is being cancelled; resume it once that is done")
    if resources:
        spec = restore(merge(job.spec, {"resources": resources}))
        if problems := list(spec.problems()):
            raise SpecError(*problems)
        if job.live_attempt and not job.requested and spec.resources.model_dump() != job.resources:
            raise Conflict(f"run {job.id} is {job.state}; pause it before you change its resources")
        job.spec, job.resources = spec.model_dump(mode="json"), spec.resources.model_dump()
    if job.state in AT_REST:
        move(session, job, "queued", f"resumed by {who}")
        job.error, job.failures, job.not_before, job.queued_at, job.check_sent_at = None, 0, None, now(), None
    job.requested = None  # a pause that is under way still saves, and then the run queues again


def delete(session: Session, run: Job) -> None:
    if run.state not in ENDED:
        raise Conflict(f"run {run.id} is {run.state}; cancel it first")
    for checkpoint in session.scalars(select(Checkpoint).where(Checkpoint.run_id == run.id)):
        is_held = checkpoint.status == "committed" or session.scalar(
            select(Alias).filter_by(checkpoint_id=checkpoint.id)
        )
        if is_held and (use := checkpoints.use_of(session, checkpoint)):
            raise Conflict(f"the checkpoint of step {checkpoint.step} {use}")
    session.add(Garbage(key=attempts.folder(run)))
    session.execute(delete_rows(Job).where(Job.id == run.id))
