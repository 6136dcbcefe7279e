"""What a run reports: series, samples, profiles and the examples of a step."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, FailFast, Field

from ..wire.journal import BatchItem, SampleFile
from ..wire.nonfinite import Number, Numbers
from .basics import Job, State, Step


class Series(BaseModel):
    """Where points were put in buckets, `values` are the means of the finite ones and the rest is set."""

    steps: list[int]
    values: Numbers
    min: Numbers | None = None
    max: Numbers | None = None
    nonfinite: list[int] | None = None
    bucketed: bool = False


class Metrics(BaseModel):
    series: dict[str, Series]
    cursor: str
    rewind_to: int | None = None


class History(BaseModel):
    """A page of every point of one series."""

    steps: list[int]
    values: Numbers
    next_cursor: str | None
    rewind_to: int | None = None  # a resume has withdrawn points: drop those of earlier pages past this step


class RunClock(BaseModel):
    """About 1,000 of a run's steps at most, evenly spread. One that it went on from is there again, at that time."""

    steps: list[int]
    wall: list[float]  # seconds since 1970
    training: list[float]  # seconds, without waits, pauses, start-ups and what a fault undid
    estimated_until: int | None  # up to this step only the times of starts and checkpoints were kept


class NewPoints(BaseModel, extra="forbid"):
    steps: Annotated[list[Step], FailFast()]  # or a million bad ones would make a million errors
    values: Annotated[list[Number], FailFast()]


class NewMetrics(BaseModel, extra="forbid"):
    series: dict[Annotated[str, Field(max_length=250, pattern=r"^[^,\x00-\x1f]+$")], NewPoints]


class Written(BaseModel):
    points: int


class Sample(SampleFile):
    url: str


class SampleSet(BaseModel):
    step: int
    evaluation_id: str | None  # None: it was rendered while training
    samples: list[Sample]
    measured_on: str | None = None  # the data that its prompts are from, in words
    data_digest: str | None = None  # an evaluation's `test_set`, or else the run's `data.validation_set`
    weights: str = "raw"
    is_own: bool = True  # it was made as the run's spec says


class NewProfile(BaseModel, extra="forbid"):
    steps: Annotated[int, Field(ge=1, le=100)] = 5


class ProfileFile(BaseModel):
    name: str
    size: int
    url: str


class Profile(BaseModel):
    id: str
    run_id: str
    state: State
    reason: str | None
    steps: int
    first_step: int | None
    last_step: int | None
    files: list[ProfileFile]
    created_at: datetime


class NewBatch(BaseModel, extra="forbid"):
    step: Annotated[int, Field(ge=1, le=2**53)]


class Batch(Job):
    run_id: str
    step: int
    items: list[BatchItem]
