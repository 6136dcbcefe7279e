"""Specs that have not been submitted."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from .basics import FieldMessage


class Draft(BaseModel):
    """A run's spec, fit to be submitted again."""

    spec: dict[str, Any]
    warnings: list[str]  # on what had to be left out


class NewPathCheck(BaseModel, extra="forbid"):
    spec: dict[str, Any]


class PathCheck(BaseModel):
    id: str
    paths: dict[str, str]  # by field
    is_pending: bool  # a worker may yet answer
    node: str | None  # that has answered
    problems: list[FieldMessage]
