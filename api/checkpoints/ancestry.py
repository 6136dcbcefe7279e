"""The models that a checkpoint was started from, by fork or `init_from`, and where their training data is listed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy.orm import Session

from dalsegno.storage.locations import is_absolute
from dalsegno.storage.model_folders import PINNED_INDEX
from dalsegno.wire.protocol import StoredAncestor

from ..db.tables import Checkpoint, Job
from . import checkpoints

GENERATIONS = 50
CHECKPOINT, BASELINE = "the checkpoint", "the baseline"  # how an evaluation's warnings about each begin


def of_evaluation(session: Session, job: Job) -> list[StoredAncestor]:
    models = {CHECKPOINT: job.checkpoint_id, BASELINE: job.baseline_id}
    return [
        ancestor
        for whose, checkpoint_id in models.items()
        if checkpoint_id and (checkpoint := session.get(Checkpoint, checkpoint_id))
        for ancestor in islice(_ancestors(session, checkpoint, whose), GENERATIONS)
    ]


def _ancestors(session: Session, checkpoint: Checkpoint, whose: str) -> Iterator[StoredAncestor]:
    """Nearest first. A deleted run takes its index with it, and ends the line."""
    spec = checkpoints.spec_of(session, checkpoint)
    while True:
        forked = _find(session, spec.get("fork_from"))  # if that is gone, the fork still has its `init_from`
        parent, start = forked or _find(session, spec.get("init_from")), spec.get("init_from")
        if parent is None:
            if start and is_absolute(start):
                yield StoredAncestor(who=f"{whose}'s ancestor '{start}'", folder=start)
            return
        ours, spec = spec, checkpoints.spec_of(session, parent)
        if not forked or training_sources(spec) != training_sources(ours):  # as only a script's fork can have it
            name = f"run {parent.run_id}" if parent.run_id else f"'{parent.origin}'"
            kept = checkpoints.committed(session, parent.run_id) if parent.run_id else [parent]
            # All of a run's checkpoints hold the same index, and retention may have taken the very one.
            holder = checkpoints.stored(kept[-1]) if kept else None
            if holder:
                holder.files = [file for file in holder.files if file.path == PINNED_INDEX]
            yield StoredAncestor(who=f"{whose}'s ancestor {name}", holder=holder, sources=training_sources(spec))


def _find(session: Session, checkpoint_id: str | None) -> Checkpoint | None:
    return session.get(Checkpoint, checkpoint_id) if checkpoint_id else None


def training_sources(spec: dict[str, Any]) -> list[str]:
    return [source["uri"] for source in spec["data"].get("train") or []]
