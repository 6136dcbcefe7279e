"""From a submitted document to a run that may be scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import DataError, Problem, SpecError
from dalsegno.locations import is_absolute
from dalsegno.model_folders import origin_of, read_origin
from dalsegno.protocol import CheckResult
from dalsegno.schemas import Error
from dalsegno.spec import Origin, Resolved, resolve
from dalsegno.store import StoreUnavailable, open_store

from . import checkpoints, evaluations, jobs
from .database import Database
from .refusals import NotFound
from .states import move
from .tables import Job, Tag


class Examined(NamedTuple):
    resolved: Resolved
    parent_id: str | None  # the checkpoint that `init_from` refers to


def examine(database: Database, document: Any, roots: Sequence[str] | None) -> Examined:
    """Resolve and check a spec. It may read a folder, so it runs outside any transaction."""
    init_from = document.get("init_from") if isinstance(document, dict) else None
    origin = parent_id = None
    try:
        if isinstance(init_from, str) and is_absolute(init_from):
            jobs.refuse_outside({"init_from": init_from}, roots)
            origin = _origin_if_visible(init_from)
        elif isinstance(init_from, str):
            with database.reading() as session:
                parent = checkpoints.find(session, init_from)
                origin, parent_id = origin_of(checkpoints.spec_of(session, parent)), parent.id
            document = {**document, "init_from": parent_id}
    except (NotFound, DataError) as error:
        raise SpecError(Problem("init_from", str(error))) from None
    resolved = resolve(document, origin)
    jobs.refuse_outside(jobs.paths_to_check("run", resolved.spec), roots)
    with database.reading() as session:
        return Examined(resolved._replace(spec=evaluations.with_resolved_baseline(session, resolved.spec)), parent_id)


def _origin_if_visible(location: str) -> Origin | None:
    """The API need not have the nodes' disks. What it cannot see, the worker's check reports."""
    with suppress(OSError, StoreUnavailable):
        if next(open_store(location).list(), None):
            return read_origin(location)
    return None


def create(session: Session, document: dict[str, Any], examined: Examined, owner: str, key: str | None) -> Job:
    spec = examined.resolved.spec
    for ref in filter(None, (examined.parent_id, spec.evaluation.baseline)):
        checkpoints.find(session, ref)  # it may have been deleted since it was examined
    columns = {"owner": owner, "idempotency_key": key, "request": document, "checkpoint_id": examined.parent_id}
    job = jobs.enqueue(session, "run", spec.resources, checked=False, **columns, **_columns(examined.resolved))
    session.add_all(Tag(job_id=job.id, tag=tag) for tag in set(spec.tags))
    return job


def _columns(resolved: Resolved) -> dict[str, Any]:
    spec = resolved.spec
    return {
        "spec": spec.model_dump(mode="json"),
        "warnings": list(map(str, resolved.warnings)),
        "baseline_id": spec.evaluation.baseline,
        "name": spec.name,
        "method": spec.method,
        "project": spec.project,
        "total_steps": spec.train.steps,
        "parameters": spec.parameter_count(),
    }


def take_check(session: Session, job: Job, result: CheckResult) -> None:
    if job.checked or job.state != "queued":
        return
    problems = [Problem(one.field, f"{one.message} (seen from node {result.node})") for one in result.problems]
    if result.origin and not problems:
        settled = {"resources": job.resources, "evaluation": {"baseline": job.baseline_id}}
        try:
            resolved = resolve(merge(job.request, settled), Origin(*result.origin))
        except SpecError as error:
            problems = list(error.problems)
        else:
            for column, value in _columns(resolved).items():
                setattr(job, column, value)
    if problems:
        move(session, job, "failed", "; ".join(map(str, problems)))
        job.error = Error(message=str(job.reason)).model_dump()
    else:
        job.checked, job.reason = True, "waiting to be scheduled"
