"""Models: aliases, with what is known of the checkpoints that they name and have named."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from .checkpoints import AliasLimitKind, Evaluation, Lineage


class ModelVersion(BaseModel):
    """A checkpoint, whether or not its files are still stored."""

    checkpoint_id: str
    status: str  # `committed` while it can be loaded; or else `deleted`, `damaged` or `lost`
    step: int | None = None  # None, like all below, if its run has been deleted
    method: str | None = None
    run_id: str | None = None
    run_name: str | None = None
    origin: str | None = None  # the folder of a registered model
    pinned: bool = False


class ModelMove(BaseModel):
    version: ModelVersion | None  # None: the alias was removed
    by: str
    time: datetime
    evaluation_id: str | None  # None: it moved without a gate
    evaluation: Evaluation | None  # None also if that has been deleted with its run


class Generation(BaseModel):
    version: ModelVersion
    data: list[str] = []  # that it was trained on
    code: str | None = None
    started_by: Literal["fork_from", "init_from"] | None = None  # from the next in the list, or else from `start`
    start: str | None = None  # a location that is no checkpoint of this service


class ModelSummary(BaseModel):
    name: str
    limit: AliasLimitKind | None
    version: ModelVersion | None  # None: it names nothing now
    last_move: ModelMove | None


class Candidate(BaseModel):
    version: ModelVersion
    evaluation: Evaluation


class Model(ModelSummary):
    """Each list is newest first."""

    lineage: Lineage | None
    generations: list[Generation]  # its checkpoint, and those that it descends from
    evaluations: list[Evaluation]  # of its checkpoint
    candidates: list[Candidate]  # other checkpoints that were evaluated against it, or for it while it is not set
    moves: list[ModelMove]
    move_count: int  # `GET /aliases/{name}/history` has them all
