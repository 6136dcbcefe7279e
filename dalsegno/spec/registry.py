"""The built-in methods. Each is a folder under `training/methods/`, and this is the one way to find its parts."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any, Literal

from ..errors import Problem, SpecError, suggest
from .run import RunSpec

METHODS = ("audio_ssl", "composer", "audio_diffusion", "tts", "world_model")


def part_of(method: Any, part: Literal["spec", "method", "synthetic"]) -> ModuleType:
    """Only `spec` imports no torch, so it is all that the API and the client may ask for."""
    if method is None:
        raise SpecError(Problem("method", f"this is required; choose from {', '.join(METHODS)}"))
    if method not in METHODS:
        raise SpecError(Problem("method", f"no method {method!r:.60}; {suggest(str(method), METHODS)}"))
    return import_module(f"dalsegno.training.methods.{method}.{part}")


def spec_class(method: Any) -> type[RunSpec]:
    return part_of(method, "spec").Spec
