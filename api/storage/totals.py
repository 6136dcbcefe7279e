"""Whose the store's bytes are. They are counted there, so what a fault has left behind shows too."""

from __future__ import annotations

from collections import Counter

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dalsegno import schemas
from dalsegno.storage.store import Store

from ..db.database import Database
from ..db.tables import Checkpoint, Job

_SHARED = ("code", "uploads", "prepared", "listening")


def count(database: Database, store: Store, project: str | None, most_runs: int) -> schemas.Storage:
    by_run, shared = Counter[str](), dict.fromkeys((*_SHARED, "unknown", "other"), 0)
    for key, size, _ in store.list():
        match key.split("/", 2):
            case ["runs", run_id, _]:
                by_run[run_id] += size
            case [folder, *_]:
                shared[folder if folder in _SHARED else "other"] += size
    kept = select(Checkpoint.run_id, func.count()).filter_by(status="committed").group_by(Checkpoint.run_id)
    with database.reading() as session:
        warnings = doubts(session, bool(by_run))
        checkpoints = dict(session.execute(kept).all())
        rows = session.execute(select(Job.id, Job.name, Job.project, Job.owner, Job.state).filter_by(kind="run")).all()
    runs = [
        schemas.RunStorage(**row._asdict(), checkpoints=checkpoints.get(row.id, 0), size=by_run.pop(row.id))
        for row in rows
        if row.id in by_run
    ]
    shared["unknown"] = by_run.total()
    if project is not None:
        runs, shared = [run for run in runs if run.project == project], {}
    sizes, counts = Counter[str](), Counter(run.project for run in runs)
    for run in runs:
        sizes[run.project] += run.size
    return schemas.Storage(
        size=sizes.total() + sum(shared.values()),
        projects=[
            schemas.ProjectStorage(name=name, runs=counts[name], size=size) for name, size in sizes.most_common()
        ],
        runs=sorted(runs, key=lambda run: -run.size)[:most_runs],
        shared=shared,
        warnings=warnings,
    )


def doubts(session: Session, holds_runs: bool) -> list[str]:
    listed = select(Checkpoint.id).where(Checkpoint.status == "committed", Checkpoint.run_id.is_not(None))
    if holds_runs or not session.scalar(listed.limit(1)):
        return []
    return ["the store holds none of the checkpoints that the database lists; is it mounted, and the right one?"]
