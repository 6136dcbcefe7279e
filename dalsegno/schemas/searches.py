"""Searches and their trials."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..wire.nonfinite import Number
from .basics import Label, State, Step


class SearchPlan(BaseModel, extra="forbid"):
    space: dict[Label, str | list[Any]] = Field(
        min_length=1, max_length=16, description="By dotted field: log:A:B, uniform:A:B, int:A:B, or a list of values."
    )
    trials: int = Field(ge=1, le=1000, description="How many points to try.")
    metric: Label = Field("val/loss", description="The logged series that trials are judged by.")
    better: Literal["lowest", "highest"] | None = Field(
        None, description="Which end of it is good. Default: as the spec says of that name, or else lowest."
    )
    parallel: int = Field(1, ge=1, le=64, description="The most trials under way at once.")
    reduction: int = Field(4, ge=2, le=16, description="One trial in so many goes on at each rung.")
    rungs: Annotated[list[Annotated[Step, Field(ge=1)]], Field(max_length=16)] | None = Field(
        None, description="The steps at which trials are judged. Default: from their length, such as 1/16 and 1/4."
    )
    sampler: Literal["tpe", "random"] = Field("tpe", description="What proposes the points.")
    seed: int = Field(0, ge=0, le=2**53, description="Of the proposals. Each trial has the spec's own.")
    evaluate: int = Field(1, ge=0, le=100, description="How many of the best trials are evaluated at the end.")


class NewSearch(SearchPlan):
    spec: dict[str, Any]


class Mark(BaseModel):
    """What a trial was judged by at a rung."""

    rung: int
    step: int  # of the first value that it logged from there on
    value: float | None  # None: it was not finite
    goes_on: bool | None  # None: that depends on earlier trials, which are not yet there


class Trial(BaseModel):
    number: int
    run_id: str | None  # None if the spec refused its point
    params: dict[str, Any]
    state: State  # this and the next three are its run's
    stopped_early: bool
    step: int
    total_steps: int | None = None
    deleted: bool = False
    outcome: Literal["finished", "cut", "failed"] | None
    reason: str | None
    value: Number | None  # its latest; with an outcome, the one that it is ranked by, if that is finite
    marks: list[Mark]
    rank: int | None = None  # from 1, among those that have ended with a value and whose runs still exist


class SearchSummary(BaseModel):
    id: str  # also the tag of its runs
    name: str
    project: str
    owner: str
    state: State
    requested: Literal["cancel", "pause"] | None
    reason: str | None
    plan: SearchPlan
    rungs: list[int] | None  # None until the length of a trial is known
    ended_trials: int
    best: str | None  # a run's id: the best of the trials that have ended
    best_value: float | None
    warnings: list[str]
    created_at: datetime
    ended_at: datetime | None


class Search(SearchSummary):
    spec: dict[str, Any]  # that each trial's point is put into
    trials: list[Trial]
