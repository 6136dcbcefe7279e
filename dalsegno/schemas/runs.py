"""Runs, sweeps and preparations."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..wire.journal import DataReport, SkippedFile
from ..wire.nonfinite import Number, Numbers
from .basics import Job, Label, Page


class Goodput(BaseModel):
    """Where a run's wall time went, in seconds. The parts add up to `total`."""

    total: float
    queued: float
    starting: float
    training: float
    checkpointing: float  # blocked on a snapshot, or waiting for the last upload
    redone: float  # spent on steps that a fault undid
    paused: float  # also failed or cancelled, before a resume
    ratio: float  # training, over the time that devices were held


class ForkPoint(BaseModel):
    run_id: str | None  # None for a registered checkpoint
    checkpoint_id: str
    step: int


class Slowest(BaseModel):
    rank: int
    node: str
    seconds: float  # a step, by which its loading and computing have lately exceeded the median rank's


class Run(Job):
    name: str
    method: str
    project: str
    tags: list[str]
    notes: str
    forked_from: ForkPoint | None
    requested: Literal["cancel", "pause"] | None  # asked for, and not yet done
    step: int
    total_steps: int | None  # for a run in epochs, known once its data is prepared
    eta_seconds: float | None
    latest: dict[str, Number]
    sparkline: Numbers  # `train/loss` at up to 32 steps, spread evenly over all so far
    primary: str  # a score's name
    scores: dict[str, Number]  # of its newest checkpoint that was evaluated as its spec says
    goodput: Goodput
    slowest: Slowest | None
    parameters: int | None
    trainable_parameters: int | None
    data: DataReport | None  # left out of lists
    warnings: list[str]
    spec: dict[str, Any]
    stopped_early: bool = False  # it succeeded before its last step: on a plateau, or cut by its search
    search_id: str | None = None  # that it is a trial of
    scored_step: int | None = None  # of the checkpoint that `scores` are of, if there are any


class RunPage(Page[Run]):
    warnings: list[str] = []  # about its order


class RunOrder(BaseModel):
    """What a `sort` comes to."""

    name: str
    kind: Literal["column", "score", "metric"]
    direction: Literal["ascending", "descending"] | None  # of the values; None if that differs by run, or none has one


class RunCount(BaseModel):
    total: int
    order: RunOrder


class RunFacets(BaseModel):
    """What runs can be filtered and sorted by. Each list has up to 200 values, from the newest runs."""

    methods: list[str]
    projects: list[str]
    owners: list[str]
    tags: list[str]
    scores: list[str]
    metrics: list[str]


class RunChanges(BaseModel, extra="forbid"):
    """What is left out stays as it is."""

    name: Label | None = None
    project: Label | None = None
    tags: Annotated[list[Label], Field(max_length=50)] | None = None
    notes: Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")] | None = None


class Join(BaseModel):
    """Where a fork leaves its parent."""

    step: int  # the parent's last
    lr_before: float
    lr_after: float | None  # None if it depends on the length of an epoch


class DryRun(BaseModel):
    spec: dict[str, Any]
    warnings: list[str]
    parameters: int | None
    global_batch: int
    memory_gb: float  # an estimate, for each device
    join: Join | None = None


class NewSweep(BaseModel, extra="forbid"):
    spec: dict[str, Any]
    grid: Annotated[dict[Label, Annotated[list[Any], Field(min_length=1)]], Field(min_length=1)]  # values by field
    tag: Label | None = None  # default: a new one


class Sweep(BaseModel):
    tag: str
    runs: list[Run]


class DrySweep(BaseModel):
    runs: list[DryRun]


class Tagged(BaseModel, extra="forbid"):
    tag: Label


class RunIds(BaseModel, extra="forbid"):
    runs: Annotated[list[Label], Field(min_length=1, max_length=1000)]


class Resumption(BaseModel, extra="forbid"):
    resources: dict[str, Any] | None = None
    train: dict[Literal["loader_workers", "debug"], Any] | None = None


class NewPreparation(BaseModel, extra="forbid"):
    spec: dict[str, Any]
    nodes: Annotated[int, Field(ge=1, le=4096, description="At most.")] = 4096
    processes_per_node: Annotated[int, Field(ge=1, le=256, description="At most.")] = 256
    device: Literal["auto", "cpu", "cuda"] | None = None  # default: the spec's


class Preparation(Job):
    """The counts are there once it has succeeded."""

    name: str
    method: str
    examples: int | None = None
    prepared: int | None = None  # entries that its last attempt worked on
    reused: int | None = None
    skipped: list[SkippedFile] = []  # the first thousand
    skipped_count: int | None = None


class ScoreInfo(BaseModel):
    description: str
    better: Literal["lowest", "highest"] | None


class MethodSummary(BaseModel):
    name: str
    summary: str


class Method(MethodSummary):
    json_schema: dict[str, Any] = Field(alias="schema")
    presets: dict[str, dict[str, Any]]
    scores: dict[str, ScoreInfo]
