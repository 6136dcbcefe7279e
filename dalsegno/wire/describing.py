"""What a worker asks of users' code right after a submission, and what it answers. Both are files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..code.installed import InstalledCode


class Question(BaseModel):
    document: dict[str, Any]  # a spec
    is_resolved: bool = False  # then only its entries and scorers are tried
    origin: tuple[str, dict[str, Any], tuple[str, ...]] | None = None  # of `init_from`
    parent: tuple[dict[str, Any], int, int] | None = None  # of a fork: its spec, the step, and its total steps


class DescriberTask(BaseModel):
    question: Question
    code: InstalledCode
    holds_training: bool
    holds_scoring: bool
    seconds: float


class Resolution(BaseModel):
    spec: dict[str, Any]
    warnings: list[str]
    descriptor: dict[str, Any]


class Answer(BaseModel):
    problems: list[tuple[str, str]] = []
    traceback: str | None = None
    resolution: Resolution | None = None


def files_in(folder: Path) -> tuple[Path, Path]:
    return folder / "task.json", folder / "answer.json"
