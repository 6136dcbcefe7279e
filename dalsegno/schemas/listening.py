"""Blind listening tests between the samples of two models, A and B."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from .basics import Label, Reference

Side = Literal["a", "b"]
Position = Literal["first", "second"]  # in which a listener is given a pair's two sounds
Choice = Literal["first", "second", "tie"]


class NewListeningTest(BaseModel, extra="forbid"):
    a: Reference = Field(description="A checkpoint, an evaluation, or a run for its newest samples.")
    b: Reference = Field(description="The same.")
    name: Label | None = Field(None, description="Default: the names of the two.")
    question: Label = Field("Which one sounds better?", description="What the listeners are asked.")
    project: Label | None = Field(None, description="Whose members may vote. Default: that of B.")
    match_levels: bool = Field(True, description="Play the louder sound of a pair at the level of the other.")


class ListeningSide(BaseModel):
    """Where its samples were copied from, which may since have been deleted."""

    name: str
    run_id: str | None
    step: int
    evaluation_id: str | None  # None: they were rendered while training
    weights: str


class Votes(BaseModel):
    a: int
    b: int
    ties: int


class Preference(BaseModel):
    """B's share of the votes, where a tie counts half and every pair the same, with its 95% interval."""

    value: float
    low: float
    high: float
    pairs: int  # that have a vote
    winner: Side | None  # None while the interval holds a half


class ListeningResults(BaseModel):
    votes: Votes
    by_listener: dict[str, Votes]
    preference: Preference | None  # None with no vote
    decided: int  # the pairs on which one side has more votes, and which the export holds


class ListeningTest(BaseModel):
    id: str
    name: str
    question: str
    project: str
    owner: str
    a: ListeningSide
    b: ListeningSide
    match_levels: bool
    pairs: int
    warnings: list[str]
    created_at: datetime
    closed_at: datetime | None
    voted: dict[str, int]  # on how many pairs, by listener
    results: ListeningResults | None  # None for as long as the caller may still vote


class PairResult(BaseModel):
    name: str  # of the two samples
    first: Side
    votes: Votes


class ListeningPair(BaseModel):
    """As the caller is given it. Every listener has an order of their own, of the pairs and within each."""

    number: int
    caption: str | None
    first: str  # this and the next are the routes of its sounds
    second: str
    choice: Choice | None
    result: PairResult | None  # None for as long as the caller may still vote


class NewVote(BaseModel, extra="forbid"):
    choice: Choice
