"""From a submitted document to a run that may be scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import to_json
from sqlalchemy import and_, or_, select, update
from sqlalchemy.orm import Session

from dalsegno.documents import merge
from dalsegno.errors import DataError, Problem, SpecError
from dalsegno.schemas import DryRun, Error, ForkPoint, Join, NewPreparation
from dalsegno.spec import Origin, Parent, Resolved, rates_at_join, resolve, resolve_fork, restore
from dalsegno.storage.locations import is_absolute
from dalsegno.storage.model_folders import origin_of, read_origin, read_parent
from dalsegno.storage.store import StoreUnavailable, open_store
from dalsegno.wire.protocol import CheckResult

from ..checkpoints import checkpoints
from ..db.database import Database
from ..db.tables import Job, Tag
from ..errors import NotFound
from ..evaluations import evaluations
from ..jobs import jobs
from ..jobs.states import move, note
from ..metrics import metrics
from . import sizing

MAX_SPEC = 256 << 10  # bytes


def refuse_if_large(size: int, field: str) -> None:
    if size > MAX_SPEC:
        raise SpecError(Problem(field, f"a spec may hold at most {MAX_SPEC >> 10} KiB, and this has {size >> 10:,}"))


def size_of(document: Any) -> int:
    return len(to_json(document))


class Submission(NamedTuple):
    resolved: Resolved
    parent_id: str | None  # the checkpoint that `fork_from` refers to, or else `init_from`
    parent: Parent | None = None  # of a fork
    memory_gb: float = 0

    def dry_run(self) -> DryRun:
        spec, join = self.resolved.spec, None
        if self.parent:
            before, after = rates_at_join(spec, self.parent)
            join = Join(step=self.parent.step, lr_before=before, lr_after=after)
        return DryRun(
            spec=spec.model_dump(mode="json"),
            warnings=list(map(str, self.resolved.warnings)),
            parameters=spec.parameter_count(),
            global_batch=spec.train.micro_batches * spec.train.micro_batch_size,
            memory_gb=self.memory_gb,
            join=join,
        )


def check_spec(database: Database, document: Any, roots: Sequence[str] | None) -> Submission:
    """Resolve and check a spec. It may read a folder, so it runs outside any transaction."""
    is_fork = isinstance(document, dict) and document.get("fork_from") is not None
    submission = _check_fork(database, document) if is_fork else _check_new(database, document, roots)
    spec, warnings = submission.resolved
    jobs.refuse_outside(jobs.paths_to_check("run", spec), roots)
    with database.reading() as session:
        memory_gb, shortages = sizing.estimate_memory(session, spec)
        resolved = Resolved(evaluations.with_resolved_baseline(session, spec), [*warnings, *shortages])
    return submission._replace(resolved=resolved, memory_gb=memory_gb)


def _check_new(database: Database, document: Any, roots: Sequence[str] | None) -> Submission:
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
    return Submission(resolve(document, origin), parent_id)


def _check_fork(database: Database, document: dict[str, Any]) -> Submission:
    if not isinstance(ref := document["fork_from"], str) or is_absolute(ref):
        raise SpecError(Problem("fork_from", "give a checkpoint reference; `dalsegno register` makes one of a folder"))
    with database.reading() as session:
        checkpoint = checkpoints.named_in(session, "fork_from", ref)
        run = jobs.find(session, "run", checkpoint.run_id) if checkpoint.run_id else None
    try:
        parent = (
            Parent(restore(run.spec), checkpoint.step, run.total_steps or 0)
            if run
            else read_parent(str(checkpoint.origin))
        )
    except (DataError, OSError) as error:
        raise SpecError(Problem("fork_from", str(error))) from None
    return Submission(resolve_fork({**document, "fork_from": checkpoint.id}, parent), checkpoint.id, parent)


def _origin_if_visible(location: str) -> Origin | None:
    """The API need not have the nodes' disks. What it cannot see, the worker's check reports."""
    with suppress(OSError, StoreUnavailable):
        if next(open_store(location, patient=False).list(), None):
            return read_origin(location)
    return None


def create(session: Session, document: dict[str, Any], submission: Submission, owner: str, key: str | None) -> Job:
    spec = submission.resolved.spec
    # Either may have been deleted since it was checked.
    parent, _ = (ref and checkpoints.find(session, ref) for ref in (submission.parent_id, spec.evaluation.baseline))
    columns = {"owner": owner, "idempotency_key": key, "request": document, "checkpoint_id": submission.parent_id}
    job = jobs.enqueue(session, "run", spec.resources, checked=False, **columns, **_columns(submission.resolved))
    session.add_all(Tag(job_id=job.id, tag=tag) for tag in set(spec.tags))
    if parent and submission.parent:
        job.step = parent.step
        job.forked_from = ForkPoint(run_id=parent.run_id, checkpoint_id=parent.id, step=parent.step).model_dump()
        note(session, job, "notice", f"forked from step {parent.step} of {parent.run_id or parent.origin}")
        if parent.run_id:
            metrics.inherit(session, job, jobs.find(session, "run", parent.run_id), parent.step)
    return job


def create_preparation(session: Session, body: NewPreparation, submission: Submission, owner: str) -> Job:
    """It takes whatever devices are free, and gives way to any run of its spec's priority."""
    spec = submission.resolved.spec
    if spec.fork_from:
        raise SpecError(Problem("fork_from", "a fork has its parent's data, so there is nothing to prepare"))
    shape = body.model_dump(exclude={"spec"}, exclude_none=True) | {"priority": spec.resources.priority - 1}
    columns = _columns(submission.resolved) | {"request": body.spec, "checkpoint_id": submission.parent_id}
    resources = spec.resources.model_copy(update=shape)
    return jobs.enqueue(session, "preparation", resources, checked=False, owner=owner, **columns)


def _columns(resolved: Resolved) -> dict[str, Any]:
    spec = resolved.spec
    return {
        "spec": spec.model_dump(mode="json"),
        "warnings": list(map(str, resolved.warnings)),
        "baseline_id": spec.evaluation.baseline,
        "name": spec.name,
        "method": spec.method,
        "project": spec.project,
        "primary_score": spec.primary_score,
        "total_steps": spec.train.steps,
        "parameters": spec.parameter_count(),
    }


def take_check(session: Session, job: Job, result: CheckResult) -> None:
    """It also holds for the jobs with the same paths that were waiting when it was sent."""
    alike = and_(Job.check_key.is_not(None), Job.check_key == job.check_key, Job.check_sent_at.is_not(None))
    waiting = and_(Job.state == "queued", ~Job.checked, or_(Job.id == job.id, alike))
    if result.problems or result.origin:
        for one in session.scalars(select(Job).where(waiting)).all():
            _settle_check(session, one, result)
    else:
        session.execute(update(Job).where(waiting).values(checked=True, reason=jobs.UNSCHEDULED))


def _settle_check(session: Session, job: Job, result: CheckResult) -> None:
    problems = [Problem(one.field, f"{one.message} (seen from node {result.node})") for one in result.problems]
    if result.origin and not problems:
        settled = {field: job.spec[field] for field in ("name", "project", "tags", "resources")}
        settled["evaluation"] = {"baseline": job.baseline_id}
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
        job.checked, job.reason = True, jobs.UNSCHEDULED
