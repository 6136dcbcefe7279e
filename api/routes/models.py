"""Aliases as models: with their verdicts, history and lineage. `checkpoints.py` has the routes that move them."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.schemas import Candidate, Model, ModelMove, ModelSummary, Page

from ..checkpoints import models
from ..db.tables import Alias, AliasLimit, AliasMove, Job
from ..errors import NotFound
from . import views
from .checkpoints import AliasName
from .inputs import VIEWER, Paging, TheService
from .lanes import LaneRoute

router = APIRouter(prefix="/models", tags=["checkpoints"], dependencies=[VIEWER], route_class=LaneRoute)


@router.get("")
def list_models(service: TheService, paging: Paging) -> Page[ModelSummary]:
    """Every alias that is set, has been set, is limited, or has a candidate."""
    key: Any = models.NAMES.c.name
    with service.database.reading() as session:
        return paging.by_key(
            lambda window: session.execute(window).all(),
            select(key),
            key,
            lambda row: _summary(session, row.name),
            False,
        )


@router.get("/{name}")
def get_model(service: TheService, name: AliasName) -> Model:
    name = name.lstrip("@")
    with service.database.reading() as session:
        summary = _summary(session, name)
        candidates = [
            Candidate(version=models.version(session, str(job.checkpoint_id)), evaluation=views.evaluation(job))
            for job in models.candidates(session, name)
        ]
        if not (summary.version or summary.last_move or summary.limit or candidates):
            raise NotFound(f"there has never been an alias '{name}'")
        shown: dict[str, Any] = {"lineage": None, "generations": [], "evaluations": []}
        if alias := session.get(Alias, name):
            shown = {
                "lineage": alias.checkpoint.lineage,
                "generations": list(models.generations(session, alias.checkpoint_id)),
                "evaluations": [views.evaluation(job) for job in models.evaluations_of(session, alias.checkpoint_id)],
            }
        moves = [_move(session, move) for move in models.moves(session, name, models.MOST_MOVES)]
        count = models.move_count(session, name)
        return Model(**dict(summary), **shown, candidates=candidates, moves=moves, move_count=count)


def _summary(session: Session, name: str) -> ModelSummary:
    alias, limit = session.get(Alias, name), session.get(AliasLimit, name)
    return ModelSummary(
        name=name,
        limit=limit.to if limit else None,
        version=models.version(session, alias.checkpoint_id) if alias else None,
        last_move=next((_move(session, move) for move in models.moves(session, name, 1)), None),
    )


def _move(session: Session, move: AliasMove) -> ModelMove:
    evaluation = session.scalar(select(Job).filter_by(id=move.evaluation_id)) if move.evaluation_id else None
    return ModelMove(
        version=models.version(session, move.checkpoint_id) if move.checkpoint_id else None,
        by=move.by,
        time=move.time,
        evaluation_id=move.evaluation_id,
        evaluation=views.evaluation(evaluation) if evaluation else None,
    )
