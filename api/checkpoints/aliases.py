"""Names for checkpoints, each with the history of where it has pointed."""

from __future__ import annotations

from sqlalchemy.orm import Session

from dalsegno.schemas import AliasTarget

from ..db.tables import Alias, AliasMove, Checkpoint
from ..errors import Conflict, NotFound
from ..evaluations import evaluations
from ..jobs import jobs
from . import checkpoints


def point(session: Session, name: str, target: AliasTarget, who: str) -> Alias:
    checkpoint = checkpoints.named_in(session, "checkpoint", target.checkpoint)
    alias = session.get(Alias, name)
    before = alias.checkpoint if alias else None
    if alias and before is checkpoint:
        return alias
    if target.evaluation:
        _require_a_pass(session, name, before, checkpoint, target.evaluation)
    alias = alias or Alias(name=name)
    alias.checkpoint = checkpoint
    session.add_all([alias, AliasMove(name=name, checkpoint_id=checkpoint.id, by=who, evaluation_id=target.evaluation)])
    if before:
        checkpoints.prune(session, before.run_id)
    return alias


def _require_a_pass(
    session: Session, name: str, before: Checkpoint | None, checkpoint: Checkpoint, evaluation_id: str
) -> None:
    evaluation = jobs.find(session, "evaluation", evaluation_id)
    if evaluation.checkpoint_id != checkpoint.id or evaluations.verdict(evaluation) != "passed":
        raise Conflict(
            f"checkpoint {checkpoint.id} passed no gate in evaluation {evaluation_id}; give a gate or a baseline"
        )
    if evaluation.request.get("baseline") == f"@{name}" and evaluation.baseline_id != (before and before.id):
        raise Conflict(f"@{name} has moved since it was this evaluation's baseline; evaluate again")


def remove(session: Session, name: str, who: str) -> None:
    alias = session.get(Alias, name)
    if alias is None:
        raise NotFound(f"there is no alias '{name}'")
    run_id = alias.checkpoint.run_id
    session.delete(alias)
    session.add(AliasMove(name=name, by=who))
    checkpoints.prune(session, run_id)
