"""Checkpoints, their aliases and their evaluations."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..wire.journal import Check, ScoreValue, Verdict
from .basics import Job, Label, Reference
from .insights import Sample
from .runs import ScoreInfo


class CheckpointFile(BaseModel):
    path: str
    size: int
    sha256: str


class Lineage(BaseModel):
    run_id: str | None  # that trained it, here or elsewhere
    parent: str | None  # its `init_from`: a checkpoint's id, or a location
    data_fingerprint: str
    versions: dict[str, str]
    digests: dict[str, str] = {}  # of the source that trained it


class NewCheckpoint(BaseModel, extra="forbid"):
    method: str
    uri: Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]+$")]


class Checkpoint(BaseModel):
    id: str
    run_id: str | None  # None for a registered model
    method: str
    lineage: Lineage | None  # None for a model in the makers' format
    step: int
    uri: str
    files: list[CheckpointFile]
    pinned: bool
    aliases: list[str]
    created_at: datetime


class AliasTarget(BaseModel, extra="forbid"):
    checkpoint: Reference
    evaluation: Reference | None = None  # if given, the alias moves only if the checkpoint passed in it


class Alias(BaseModel):
    name: str
    checkpoint_id: str
    run_id: str | None
    step: int
    is_gone: bool = False  # its checkpoint is damaged, or was lost


AliasLimitKind = Literal["admins", "gate"]


class NewAliasLimit(BaseModel, extra="forbid"):
    to: AliasLimitKind


class AliasLimit(BaseModel):
    name: str
    to: AliasLimitKind


class AliasMove(BaseModel):
    checkpoint_id: str | None  # None: the alias was removed
    by: str
    evaluation_id: str | None
    time: datetime


class NewEvaluation(BaseModel, extra="forbid"):
    checkpoint: Reference
    data: str | list[str | dict[str, Any]] | None = None
    baseline: Reference | None = None
    gate: list[Any] | None = None  # rules, as in a spec
    weights: str | None = None
    code: str | None = None  # this and the following are as under `evaluation` in a spec
    scorers: list[str | dict[str, Any]] | None = None
    entry: str | None = None
    scores: dict[str, str] | None = None
    processes: int | None = None  # that share the work. Default: the run's `evaluation.resources.processes_per_node`
    project: Label | None = None  # whose quota and account it goes on. Default: the run's
    # An alias that is not set yet, and so can be no baseline. `GET /models/{name}` lists it among its candidates.
    candidate_for: Annotated[str, Field(pattern=r"^\w[\w.\-]*$", max_length=100)] | None = None


class Evaluation(Job):
    run_id: str | None
    checkpoint_id: str  # this and the next are `RUN:final` while it waits for that
    baseline_id: str | None
    verdict: Verdict | None  # None without a gate, or if a check could not be decided
    checks: list[Check]
    step: int
    weights: str
    primary: str
    scores: dict[str, ScoreValue]
    samples: list[Sample]
    project: str | None = None
    automatic: bool = False  # its run's spec asked for it
    warnings: list[str] = []
    test_set: str | None = None  # a digest of the data that it was measured on
    measured_on: str | None = None  # that data, in words
    differs_in: list[str] = []  # which of data, weights, entry and code are not the run's; with none, it is its own
    described: dict[str, ScoreInfo] = {}  # its scores, if it may have others than `GET /runs/{id}/method` describes


class Compared(BaseModel):
    ref: str  # as it was given
    name: str
    run_id: str | None
    checkpoint_id: str
    step: int
    evaluation_id: str
    weights: str
    test_set: str | None


class ComparedScore(BaseModel):
    """Both lists have an item for each model."""

    better: Literal["lowest", "highest"] | None
    values: list[ScoreValue | None]
    differences: list[ScoreValue | None]  # from the first model, paired by example; None where they cannot be


class Comparison(BaseModel):
    models: list[Compared]
    scores: dict[str, ComparedScore]
    warnings: list[str]
