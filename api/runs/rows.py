"""Runs that are read only to be shown: plain copies of their rows, which cost half of what the ORM's objects do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session

from dalsegno.schemas import State

from ..accounts import audit
from ..db.tables import Attempt, Job, Placement


@dataclass(slots=True)
class PlacementRow:
    node: str
    devices: list[int]


@dataclass(slots=True)
class AttemptRow:
    job_id: str
    number: int
    device: str
    gpu_model: str | None
    first_step: int | None
    last_step: int | None
    started_at: datetime
    training_from: datetime | None
    training_until: datetime | None
    kept_until: datetime | None
    blocked_seconds: float
    ended_at: datetime | None
    end_reason: str | None
    placements: list[PlacementRow] = field(default_factory=list)

    @property
    def ranks(self) -> int:
        return len(self.placements) * len(self.placements[0].devices)


@dataclass(slots=True)
class RunRow:
    """Each field is the column of `Job` that has its name."""

    number: int
    id: str
    state: State
    requested: str | None
    reason: str | None
    error: dict[str, Any] | None
    owner: str
    spec: dict[str, Any]
    warnings: list[str]
    checkpoint_id: str | None
    baseline_id: str | None
    name: str
    method: str
    project: str
    notes: str
    forked_from: dict[str, Any] | None
    parameters: int | None
    trainable_parameters: int | None
    step: int
    total_steps: int | None
    latest: dict[str, Any]
    sparkline: list[Any]
    primary_score: str
    scores: dict[str, Any]
    scored_step: int
    stopped_early: bool
    search_id: str | None
    created_at: datetime
    moved_at: datetime
    paused_seconds: float
    data: dict[str, Any] | None = None  # left out of lists
    attempts: list[AttemptRow] = field(default_factory=list)


AnyRun = Job | RunRow
RUNS: Any = select(*(getattr(Job, one.name) for one in fields(RunRow)[:-2])).where(Job.kind == "run")
_ONE = RUNS.add_columns(Job.data).where(Job.id == bindparam("id"))
_PLACEMENTS = (
    select(*(getattr(Attempt, one.name) for one in fields(AttemptRow)[:-1]), Placement.node, Placement.devices)
    .join(Placement)
    .where(Attempt.job_id.in_(bindparam("ids", expanding=True)))
    .order_by(Attempt.number, Placement.node_rank)
)


def load(session: Session, query: Select[Any], parameters: Mapping[str, Any] | None = None) -> list[RunRow]:
    """The runs of a query that was made from `RUNS`, with their attempts and those with their placements."""
    found: Any = session.connection().execute(query, parameters)
    runs = {row.id: RunRow(*row) for row in found}
    for *columns, node, devices in session.connection().execute(_PLACEMENTS, {"ids": list(runs)}):
        attempt = AttemptRow(*columns)
        attempts = runs[attempt.job_id].attempts
        if not attempts or attempts[-1].number != attempt.number:
            attempts.append(attempt)
        attempts[-1].placements.append(PlacementRow(node, devices))
    return list(runs.values())


def find(session: Session, run_id: str) -> RunRow:
    if not (found := load(session, _ONE, {"id": run_id})):
        raise audit.absence(session, "run", run_id)
    return found[0]
