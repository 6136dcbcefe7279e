"""What a worker is asked about a job before that may be scheduled, and what follows from its answer."""

from __future__ import annotations

from typing import Any

from sqlalchemy import and_, case, or_, select, update
from sqlalchemy.orm import Session

from dalsegno.documents import merge, storable
from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import Error
from dalsegno.spec import Origin, Resolved, resolve
from dalsegno.spec.descriptor import reopen
from dalsegno.spec.gate import empty_keys
from dalsegno.storage.model_folders import origin_of
from dalsegno.storage.pins import pinned_like
from dalsegno.wire.describing import Question, Resolution
from dalsegno.wire.protocol import CheckRequest, CheckResult, CodeCheck

from ..checkpoints import checkpoints, finals
from ..code import builds, uploads
from ..db.tables import Checkpoint, Job
from ..errors import Conflict
from ..jobs import jobs
from ..jobs.states import move
from . import forecasts, sizing, submissions


def request_for(session: Session, job: Job) -> CheckRequest:
    request = CheckRequest(locations=jobs.paths_to_check(job.kind, jobs.spec_of(job)))
    request.encoders = jobs.encoders_to_check(job.kind, jobs.spec_of(job))
    code, scoring = (uploads.stored(session, one.get("code")) for one in (job.spec, job.spec["evaluation"]))
    if code or scoring:
        question, priority = _question(session, job), job.resources["priority"]
        request.own = CodeCheck(code=code, evaluation_code=scoring, question=question, priority=priority)
    return request


def _question(session: Session, job: Job) -> Question:
    if job.kind == "evaluation" or not forecasts.is_unresolved(job):
        return Question(document=job.spec, is_resolved=True)
    question = Question(document=as_submitted(job))
    if run := finals.find(session, job.checkpoint_id):
        if forecasts.is_unresolved(run):
            raise Conflict(f"{job.id} is checked once run {run.id} has been")  # and the check is sent again until then
        if job.spec.get("fork_from"):
            question.parent = run.spec, *forecasts.as_parent(run)[1:3]
        else:
            question.origin = forecasts.as_origin(session, run, question.document)
    elif checkpoint := job.checkpoint_id and session.get(Checkpoint, job.checkpoint_id):
        theirs = checkpoints.spec_of(session, checkpoint)
        if job.forked_from:
            parent = submissions.parent_in_service(session, checkpoint)
            question.parent = theirs, checkpoint.step, parent.total_steps if parent else job.total_steps or 0
        else:
            question.origin = origin_of(theirs)
    return question


def as_submitted(job: Job) -> dict[str, Any]:
    """With its references resolved, and whatever has been edited since."""
    settled: dict[str, Any] = {
        field: job.spec[field]
        for field in ("name", "project", "tags", "resources", "env", "secrets")
        if field in job.spec
    }
    if "train" in job.spec and not forecasts.is_unresolved(job):  # what a resume may have changed
        settled["train"] = {field: job.spec["train"][field] for field in ("loader_workers", "debug")}
    start = "fork_from" if job.spec.get("fork_from") else "init_from"
    baseline = {"evaluation": {"baseline": job.baseline_id}} if job.baseline_id else {}
    return merge(pinned_like(job.request, job.spec), settled, {start: job.spec.get(start)}, baseline)


def take_result(session: Session, job: Job, result: CheckResult) -> None:
    """It also holds for the jobs with the same paths that were waiting when it was sent."""
    for digest, packages in result.packages.items():
        builds.take_resolution(session, digest, result.node, packages)
    alike = and_(Job.check_key.is_not(None), Job.check_key == job.check_key, Job.check_sent_at.is_not(None))
    waiting = and_(Job.state == "queued", ~Job.checked, or_(Job.id == job.id, alike))
    if result.problems or result.origin or result.resolution:
        for one in session.scalars(select(Job).where(waiting)).all():
            _settle(session, one, result)
    else:
        reason = case((Job.awaits_run, Job.reason), else_=jobs.UNSCHEDULED)
        session.execute(update(Job).where(waiting).values(checked=True, reason=reason))


def _settle(session: Session, job: Job, result: CheckResult) -> None:
    if result.resolution and _is_outdated(job, result.resolution):
        return
    problems = [Problem(one.field, f"{one.message} (seen from node {result.node})") for one in result.problems]
    try:
        if result.resolution and not problems:
            _take_resolution(session, job, result.resolution)
        elif result.origin and not problems:
            _take_spec(job, resolve(as_submitted(job), Origin(*result.origin)))
    except SpecError as error:
        problems = list(error.problems)
    if problems:
        move(session, job, "failed", "; ".join(map(str, problems)))
        job.error = Error(
            message=str(job.reason), traceback=result.traceback and storable(result.traceback)
        ).model_dump()
    else:
        job.checked, job.reason = True, job.reason if job.awaits_run else jobs.UNSCHEDULED


def _is_outdated(job: Job, resolution: Resolution) -> bool:
    """It was asked for while the job waited for a checkpoint, which has come since."""
    spec = resolution.spec
    named = spec.get("fork_from") or spec.get("init_from"), spec.get("evaluation", {}).get("baseline")
    return any(
        finals.run_of(ref) and ref != own for ref, own in zip(named, (job.checkpoint_id, job.baseline_id), strict=True)
    )


def _take_resolution(session: Session, job: Job, resolution: Resolution) -> None:
    """What was admitted at submission, or has been edited since, is not the code's to change."""
    kept = {field: job.spec[field] for field in ("name", "project", "tags", "resources", "code", "env", "secrets")}
    spec = reopen(resolution.spec | kept, resolution.descriptor)
    submissions.refuse_if_large(submissions.size_of(resolution.spec), "code")
    _take_spec(job, Resolved(spec, sizing.estimate_memory(session, spec)[1]))
    job.descriptor, job.warnings = resolution.descriptor, [*map(storable, resolution.warnings), *job.warnings]


def _take_spec(job: Job, resolved: Resolved) -> None:
    warnings = [*resolved.warnings, *empty_keys(job.request.get("evaluation"))]
    for column, value in submissions.columns_of(resolved._replace(warnings=warnings)).items():
        setattr(job, column, value)
