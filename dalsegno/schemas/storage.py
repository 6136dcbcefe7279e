"""What lies in the store, and its upkeep."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from .basics import State


class Code(BaseModel):
    digest: str
    size: int
    commit: str | None  # this and `dirty` are what the uploader's git said
    dirty: bool
    owner: str
    created_at: datetime
    packages: list[str] | None  # what its requirements were first resolved to; None until then


class Pieces(BaseModel):
    """Of uploaded files, by their SHA-256."""

    digests: Annotated[list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]], Field(max_length=1000)]


class Upload(BaseModel):
    uri: str
    owner: str
    files: int
    size: int
    uploaded_at: datetime
    sent: int | None = None  # the bytes that the store lacked, which only the client knows


class RunStorage(BaseModel):
    """This and all that follow count bytes."""

    id: str
    name: str
    project: str
    owner: str
    state: State
    checkpoints: int
    size: int  # with its samples, profiles and evaluations


class ProjectStorage(BaseModel):
    name: str
    runs: int
    size: int


class Storage(BaseModel):
    size: int
    projects: list[ProjectStorage]  # this and the next go from the largest
    runs: list[RunStorage]
    shared: dict[str, int]  # what is no run's: `code`, `uploads`, `prepared`, `listening`, `unknown` and `other`
    warnings: list[str]


class NewCollection(BaseModel, extra="forbid"):
    older_than_days: float = Field(7, ge=0, le=36_500, description="Code, uploads and prepared data stay this long.")
    unknown: bool = Field(False, description="Also the folders of runs and checkpoints that the database lacks.")


WasteKind = Literal["leftover", "damaged", "code", "upload", "prepared", "unknown"]


class Waste(BaseModel):
    kind: WasteKind
    name: str
    size: int


class Collection(BaseModel):
    """What is freed, or in a dry run would be."""

    size: int
    sizes: dict[WasteKind, int]
    items: list[Waste]  # the largest thousand
    warnings: list[str]


class Restored(BaseModel):
    made_at: datetime  # the backup
    runs: int
    adopted: list[str]  # as RUN:STEP, checkpoints that the store has and the backup lacked
    lost: list[str]  # and those that the backup lists and the store no longer has
    recovered: list[str]  # runs that began after the backup, and are now paused at their newest checkpoint
    warnings: list[str]
