"""Runs that are read only to be shown: plain copies of their rows, which cost half of what the ORM's objects do."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

from sqlalchemy import Row, Select, bindparam, select
from sqlalchemy.orm import Session

from .refusals import NotFound
from .tables import Attempt, Job, Placement

RUNS: Any = select(
    *(Job.number, Job.id, Job.state, Job.requested, Job.reason, Job.error, Job.owner, Job.spec, Job.warnings),
    *(Job.name, Job.method, Job.project, Job.notes, Job.forked_from, Job.parameters, Job.trainable_parameters),
    *(Job.step, Job.total_steps, Job.latest, Job.sparkline, Job.primary_score, Job.scores),
    *(Job.created_at, Job.moved_at, Job.paused_seconds),
).where(Job.kind == "run")
_ONE = RUNS.add_columns(Job.data).where(Job.id == bindparam("id"))
_PLACEMENTS = (
    select(Attempt, Placement.node, Placement.devices)
    .join(Placement)
    .where(Attempt.job_id.in_(bindparam("ids", expanding=True)))
    .order_by(Attempt.number, Placement.node_rank)
)


class _Run(SimpleNamespace):
    live_attempt = Job.live_attempt


class _Attempt(SimpleNamespace):
    ranks = Attempt.ranks


def _filled(copy: SimpleNamespace, names: list[str], row: Row[Any]) -> SimpleNamespace:
    vars(copy).update(zip(names, row, strict=True))
    return copy


def load(session: Session, query: Select[Any], parameters: Mapping[str, Any] | None = None) -> list[Job]:
    """The runs of a query that was made from `RUNS`, with their attempts and those with their placements."""
    rows = session.connection().execute(query, parameters)
    names = list(rows.keys())
    runs = {row.id: _filled(_Run(attempts=[]), names, row) for row in rows.all()}
    rows = session.connection().execute(_PLACEMENTS, {"ids": list(runs)})
    names = list(rows.keys())
    for row in rows.all():
        attempts = runs[row.job_id].attempts
        if not attempts or attempts[-1].id != row.id:
            attempts.append(_filled(_Attempt(placements=[]), names, row))
        attempts[-1].placements.append(row)
    return cast(list[Job], list(runs.values()))


def find(session: Session, run_id: str) -> Job:
    if not (found := load(session, _ONE, {"id": run_id})):
        raise NotFound(f"there is no run '{run_id}'")
    return found[0]
