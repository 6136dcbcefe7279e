"""What is known of an alias: its versions, their evaluations, and the line that its checkpoint comes from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import func, select, union
from sqlalchemy.orm import Session

from dalsegno.schemas import Generation, ModelVersion
from dalsegno.storage.locations import is_absolute

from ..db.tables import Alias, AliasLimit, AliasMove, Checkpoint, Job
from . import checkpoints
from .ancestry import GENERATIONS, training_sources

MOST_MOVES, MOST_EVALUATIONS = 50, 10
_COUNTS = (Job.kind == "evaluation") & (Job.state != "cancelled")
_CANDIDATE_FOR = Job.request["candidate_for"].as_string()
# A name that was removed keeps its history, and one may have a limit or candidates before it is first set.
NAMES = union(
    select(Alias.name),
    select(AliasMove.name),
    select(AliasLimit.name),
    select(_CANDIDATE_FOR).where(_COUNTS, _CANDIDATE_FOR.is_not(None)),
).subquery()


def version(session: Session, checkpoint_id: str) -> ModelVersion:
    if (checkpoint := session.get(Checkpoint, checkpoint_id)) is None:
        return ModelVersion(checkpoint_id=checkpoint_id, status="deleted")
    run = session.execute(select(Job.name, Job.method).where(Job.id == checkpoint.run_id)).first()
    return ModelVersion(
        checkpoint_id=checkpoint_id,
        status=checkpoint.status,
        step=checkpoint.step,
        method=run.method if run else checkpoints.spec_of(session, checkpoint)["method"],
        run_id=checkpoint.run_id,
        run_name=run.name if run else None,
        origin=checkpoint.origin,
        pinned=checkpoint.pinned,
    )


def moves(session: Session, name: str, limit: int) -> Sequence[AliasMove]:
    return session.scalars(select(AliasMove).filter_by(name=name).order_by(AliasMove.id.desc()).limit(limit)).all()


def move_count(session: Session, name: str) -> int:
    return session.scalars(select(func.count(AliasMove.id)).filter_by(name=name)).one()


def evaluations_of(session: Session, checkpoint_id: str) -> Sequence[Job]:
    return _evaluations(session, Job.checkpoint_id == checkpoint_id)


def candidates(session: Session, name: str) -> Sequence[Job]:
    if (alias := session.get(Alias, name)) is None:
        return _evaluations(session, _CANDIDATE_FOR.in_([name]))
    return _evaluations(session, Job.baseline_id == alias.checkpoint_id, Job.checkpoint_id != alias.checkpoint_id)


def _evaluations(session: Session, *conditions: Any) -> Sequence[Job]:
    found = select(Job).where(_COUNTS, *conditions)
    return session.scalars(found.order_by(Job.number.desc()).limit(MOST_EVALUATIONS)).all()


def generations(session: Session, checkpoint_id: str) -> Iterator[Generation]:
    """From this checkpoint back. A deleted run ends the line, and so does a model from elsewhere."""
    for _ in range(GENERATIONS):
        generation = Generation(version=version(session, checkpoint_id))
        if generation.version.run_id is None:
            yield generation
            return
        spec = checkpoints.spec_of(session, session.get_one(Checkpoint, checkpoint_id))
        generation.data, generation.code = list(dict.fromkeys(training_sources(spec))), spec.get("code")
        if start := spec.get("fork_from") or spec.get("init_from"):
            generation.started_by = "fork_from" if spec.get("fork_from") else "init_from"
            generation.start = start if is_absolute(start) else None
        yield generation
        if not start or generation.start:
            return
        checkpoint_id = start
