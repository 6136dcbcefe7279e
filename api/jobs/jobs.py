"""What all kinds of job have in common: being found, and joining the queue."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from dalsegno.errors import Problem, SpecError
from dalsegno.spec import RunSpec, locations
from dalsegno.spec.descriptor import reopen
from dalsegno.spec.encoders import Encoder
from dalsegno.spec.sections import Resources
from dalsegno.storage.locations import outside_roots, within
from dalsegno.wire.kinds import KINDS, JobKind

from ..accounts import audit
from ..db.tables import Job, new_id, now
from ..errors import Conflict
from .states import note

UNCHECKED = "waiting for a worker to check its paths"
UNSCHEDULED = "waiting to be scheduled"

_BY_ID = select(Job).where(Job.id == bindparam("id"), Job.kind == bindparam("kind"))


def find(session: Session, kind: JobKind, job_id: str) -> Job:
    job = session.scalar(_BY_ID, {"id": job_id, "kind": kind})
    if job is None:
        raise audit.absence(session, kind, job_id)
    return job


def repeated(session: Session, kind: JobKind, owner: str, key: str | None, request: Any) -> Job | None:
    """The job that an earlier request with this idempotency key made."""
    if key is None:
        return None
    job = session.scalar(select(Job).where(Job.kind == kind, Job.owner == owner, Job.idempotency_key == key))
    if job and job.request != request:
        raise Conflict(f"this Idempotency-Key made {kind} {job.id}, from another body")
    return job


def enqueue(session: Session, kind: JobKind, resources: Resources, *, checked: bool, **columns: Any) -> Job:
    moment = now()
    job = Job(
        id=columns.pop("id", None) or new_id(KINDS[kind].letter),
        kind=kind,
        resources=resources.model_dump(),
        state="queued",
        reason=UNSCHEDULED if checked else UNCHECKED,
        checked=checked,
        created_at=moment,
        queued_at=moment,
        moved_at=moment,
        **columns,
    )
    if not checked and (code := job.spec.get("code") or job.spec["evaluation"].get("code")):
        job.check_key = f"{code}/{job.id}"
    elif not checked:
        asked = paths_to_check(kind, spec := spec_of(job)), encoders_to_check(kind, spec)
        job.check_key = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
    session.add(job)
    session.flush()
    note(session, job, "submitted", f"submitted by {job.owner}")
    return job


def spec_of(job: Job) -> RunSpec:
    return reopen(job.spec, job.descriptor)


def paths_to_check(kind: JobKind, spec: RunSpec) -> dict[str, str]:
    wanted = KINDS[kind].checked_paths
    return {field: place for field, place in locations(spec).items() if field.startswith(wanted)}


def encoders_to_check(kind: JobKind, spec: RunSpec) -> list[Encoder]:
    evaluates = kind == "evaluation" or (kind == "run" and spec.evaluation.when != "never")
    return spec.encoders_to_look_for() if evaluates else []


def refuse_outside(places: dict[str, str], roots: Sequence[str] | None) -> None:
    """The nodes check again, since only they see where the links on their disks lead."""
    if outside := [
        Problem(field, outside_roots(place, roots)) for field, place in places.items() if not within(place, roots)
    ]:
        raise SpecError(*outside)
