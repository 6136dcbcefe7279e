"""The methods. Each name is a module here and a folder under `training/methods/`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..errors import Problem, SpecError, suggest
from .run import RunSpec

METHODS = ("audio_ssl", "composer", "audio_diffusion", "tts", "world_model")


def spec_class(method: Any) -> type[RunSpec]:
    if method is None:
        raise SpecError(Problem("method", f"this is required; choose from {', '.join(METHODS)}"))
    if method not in METHODS:
        raise SpecError(Problem("method", f"no method {method!r:.60}; {suggest(str(method), METHODS)}"))
    return import_module(f".{method}", __package__).Spec
