"""Finds a method by its name. A built-in is a folder under `training/methods/`; a user's is a class in their code."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ..errors import DalSegnoError, Problem, SpecError, suggest
from . import script
from .own_code import SCRIPT, is_own_method
from .run import RunSpec

METHODS = ("audio_ssl", "composer", "audio_diffusion", "tts", "world_model")
_trusted: list[Path] = []


class UntrustedCode(DalSegnoError):
    """A spec names users' code, in a process that has not been told to run any."""


def trust(folders: Iterable[Path]) -> None:
    """From now on this process imports users' code, from these folders. The API and the worker never call this."""
    for folder in reversed(list(folders)):
        _trusted.insert(0, folder)
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


def trusted_folders() -> list[Path]:
    return list(_trusted)


def import_own(path: str, field: str) -> Any:
    """What `package.module:name` stands for. An error in the user's module passes through as it is."""
    if not _trusted:
        raise UntrustedCode(f"{field}: '{path}' is code of its author's, which runs here only if you trust it")
    module_name, _, name = path.partition(":")
    if not all(map(str.isidentifier, [*module_name.split("."), name])):
        raise SpecError(Problem(field, f"'{path}' should be package.module:name, with no '.py' or '/'"))
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        known = sorted({file.stem for folder in _trusted for file in folder.glob("*.py")})
        raise SpecError(
            Problem(field, f"the code has no module '{module_name}'; {suggest(module_name, known)}")
        ) from None
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise SpecError(Problem(field, f"'{module_name}' has no '{name}'; {suggest(name, own)}"))
    return getattr(module, name)


def part_of(method: Any, part: Literal["spec", "method", "synthetic"]) -> ModuleType:
    """Of a built-in. Only `spec` imports no torch, so it is all that the API and the client may ask for."""
    if method is None:
        raise SpecError(Problem("method", f"this is required; choose from {', '.join([*METHODS, SCRIPT])}"))
    if method not in METHODS:
        raise SpecError(Problem("method", f"no method {method!r:.60}; {suggest(str(method), [*METHODS, SCRIPT])}"))
    return import_module(f"dalsegno.training.methods.{method}.{part}")


def method_class(method: Any) -> Any:
    if not is_own_method(method):
        return part_of(method, "method").METHOD
    found = import_own(method, "method")
    if not (isinstance(found, type) and hasattr(found, "Spec")):
        raise SpecError(Problem("method", f"'{method}' is no subclass of dalsegno.Method or of a built-in method"))
    return found


def spec_class(method: Any) -> type[RunSpec]:
    if method == SCRIPT:
        return script.Spec
    return method_class(method).Spec if is_own_method(method) else part_of(method, "spec").Spec
