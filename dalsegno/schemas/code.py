"""What is inside an archive of code, and how that of two runs differs."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel


class CodeFile(BaseModel):
    path: str
    size: int


class CodeText(CodeFile):
    text: str | None  # None: it is binary
    is_cut: bool  # the file goes on


class FileChange(BaseModel):
    path: str
    change: Literal["added", "removed", "changed"]
    hunks: list[str] = []  # the lines of a unified diff, from its first `@@`
    note: str | None = None  # why there are none, or not all


class CodeDifference(BaseModel):
    packages: dict[str, tuple[str | None, str | None]]  # each one's version in the two runs
    has_installed: bool  # both have a checkpoint, so all that was installed is compared and not only what is required
    files: list[FileChange]
