"""The files that a live run makes besides its checkpoints: samples, and profiles on request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.documents import storable
from dalsegno.spec.own_code import SCRIPT
from dalsegno.wire.journal import ProfileRequest, Rendered
from dalsegno.wire.protocol import UploadedFiles

from ..db.tables import Attempt, Job, Profile, Sample, new_id, now
from ..errors import Conflict, NotFound
from ..evaluations import evaluations, run_scores
from ..jobs import attempts, bad_records
from ..jobs.states import note

_WANTED = select(Profile.attempt_id, Profile.id, Profile.steps).where(  # built once, since each heartbeat asks
    Profile.attempt_id.in_(bindparam("attempts", expanding=True)), ~Profile.is_complete
)


def record_upload(session: Session, attempt_id: str, message: UploadedFiles) -> None:
    attempt = attempts.live_placement(session, attempt_id, message).attempt
    if why := bad_records.flaw(message.record) or bad_records.try_out(
        session, lambda: _record(session, attempt, message)
    ):
        raise Conflict(why)


def _record(session: Session, attempt: Attempt, message: UploadedFiles) -> None:
    record = message.record
    if isinstance(record, Rendered):
        for one in record.samples:
            texts = {"caption": one.caption, "prompt": one.prompt}
            about = {"media_type": one.media_type} | {field: text and storable(text) for field, text in texts.items()}
            session.merge(Sample(job_id=attempt.job_id, step=record.step, name=one.name, **about))
    elif profile := session.scalar(select(Profile).filter_by(id=record.profile, attempt_id=attempt.id)):
        profile.parts = profile.parts | {str(message.rank): message.sizes}
        profile.first_step, profile.last_step = record.first_step, record.last_step
        profile.is_complete = len(profile.parts) == attempt.ranks
    elif message.rank == 0:
        note(
            session, attempt.job, "notice", f"profile {record.profile} is lost: the database no longer has its request"
        )


def sample_sets(session: Session, run: Job) -> list[schemas.SampleSet]:
    """Oldest first; at one step, what was rendered while training comes before the evaluations'."""
    rendered = defaultdict(list)
    for row in session.scalars(select(Sample).filter_by(job_id=run.id).order_by(Sample.name)):
        url = f"/runs/{run.id}/samples/{row.step}/{quote(row.name)}"
        rendered[row.step].append(schemas.Sample.model_validate(vars(row) | {"url": url}))
    about = _origin(run, run, (run.data or {}).get("validation_set"))
    sets = [schemas.SampleSet(step=step, samples=samples, **about) for step, samples in rendered.items()]
    for job in session.scalars(select(Job).filter_by(run_id=run.id, kind="evaluation").order_by(Job.number)):
        if samples := evaluations.samples(job):
            about = _origin(job, run, (job.result or {}).get("test_set"))
            sets.append(schemas.SampleSet(step=job.step, samples=samples, **about))
    return sorted(sets, key=lambda one: one.step)


def _origin(job: Job, run: Job, data_digest: str | None) -> dict[str, Any]:
    """What a set of samples says of the job that made it: the run itself, or one of its evaluations."""
    return {
        "evaluation_id": None if job is run else job.id,
        "measured_on": run_scores.measured_on(job.spec, is_evaluation=job is not run),
        "data_digest": data_digest,
        "weights": job.spec["evaluation"].get("weights", "raw"),
        "is_own": run_scores.counts_for(job, run),
    }


def request_profile(session: Session, run: Job, steps: int, who: str) -> Profile:
    attempt = run.live_attempt
    if run.method == SCRIPT:
        raise Conflict(f"run {run.id} is a script; use torch.profiler in it")
    if attempt is None or run.state not in ("starting", "running") or attempt.order:
        raise Conflict(f"run {run.id} is {'stopping' if attempt else run.state}; only a live run can be profiled")
    if earlier := wanted_profiles(session, [attempt.id]).get(attempt.id):
        raise Conflict(f"profile {earlier.id} of run {run.id} is still being taken")
    profile = Profile(id=new_id("f"), attempt=attempt, steps=steps, parts={}, is_complete=False, created_at=now())
    session.add(profile)
    note(session, run, "request", f"{who} asked for a profile of {steps} steps")
    return profile


def wanted_profiles(session: Session, attempt_ids: Iterable[str]) -> dict[str, ProfileRequest]:
    wanted = session.connection().execute(_WANTED, {"attempts": list(attempt_ids)})
    return {row.attempt_id: ProfileRequest(id=row.id, steps=row.steps) for row in wanted}


def find_profile(session: Session, run_id: str, profile_id: str) -> Profile:
    profile = session.scalar(select(Profile).filter_by(id=profile_id))
    if profile is None or profile.attempt.job_id != run_id:
        raise NotFound(f"run {run_id} has no profile '{profile_id}'")
    return profile
