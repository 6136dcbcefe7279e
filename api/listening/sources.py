"""The sets of samples that a reference may stand for."""

from __future__ import annotations

from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.errors import Problem, SpecError
from dalsegno.wire.protocol import samples_key

from ..checkpoints import checkpoints
from ..db.tables import Job
from ..evaluations import evaluations
from ..runs import outputs

SEARCHED = 20  # of a step's evaluations, the newest


class Source(NamedTuple):
    side: schemas.ListeningSide
    project: str
    folder: str  # in the store
    samples: list[schemas.Sample]
    data: Any  # that the examples were drawn from, as the spec names it
    test_set: str | None  # a digest of that, which only evaluations have


def find(session: Session, field: str, ref: str) -> list[Source]:
    """The newest first. Samples outlast their checkpoint, so `RUN:STEP` may be one that retention has taken."""
    job_id, _, step = ref.partition(":")
    job = session.scalar(select(Job).where(Job.id == job_id, Job.kind.in_(["run", "evaluation"])))
    if job and job.kind == "evaluation" and not step:
        found = [_evaluated(session, job)] if evaluations.samples(job) else []
    elif job and job.kind == "run" and (not step or step.isdecimal()):
        found = _of_run(session, job, int(step) if step else None)
    elif (checkpoint := checkpoints.named_in(session, field, ref)).run_id:
        found = _of_run(session, session.scalars(select(Job).filter_by(id=checkpoint.run_id)).one(), checkpoint.step)
    else:
        done = select(Job).filter_by(kind="evaluation", checkpoint_id=checkpoint.id).order_by(Job.number.desc())
        found = [_evaluated(session, one) for one in session.scalars(done.limit(SEARCHED)) if evaluations.samples(one)]
    if not found:
        raise SpecError(Problem(field, f"{ref} has no samples yet; `dalsegno evaluate` renders a checkpoint's"))
    return found


def _of_run(session: Session, run: Job, step: int | None) -> list[Source]:
    sets = outputs.sample_sets(session, run)
    step = sets[-1].step if step is None and sets else step
    return [
        _evaluated(session, session.scalars(select(Job).filter_by(id=one.evaluation_id)).one())
        if one.evaluation_id
        else _rendered(run, one)
        for one in [one for one in reversed(sets) if one.step == step][:SEARCHED]
    ]


def _rendered(run: Job, rendered: schemas.SampleSet) -> Source:
    side = schemas.ListeningSide(
        name=run.spec["name"], run_id=run.id, step=rendered.step, evaluation_id=None, weights=_weights(run)
    )
    return Source(side, run.spec["project"], samples_key(run.id, rendered.step), rendered.samples, _held_out(run), None)


def _evaluated(session: Session, job: Job) -> Source:
    assert job.result
    name = session.scalar(select(Job.name).filter_by(id=job.run_id)) or job.spec["name"]
    side = schemas.ListeningSide(
        name=name, run_id=job.run_id, step=job.step, evaluation_id=job.id, weights=_weights(job)
    )
    data, folder = job.spec["evaluation"].get("data") or _held_out(job), f"{job.attempts[-1].prefix}/samples"
    return Source(side, job.project or "default", folder, evaluations.samples(job), data, job.result.get("test_set"))


def _weights(job: Job) -> str:
    return job.spec["evaluation"].get("weights", "raw")


def _held_out(job: Job) -> Any:
    data = job.spec.get("data") or {}
    return data.get("validation") or data.get("train")
