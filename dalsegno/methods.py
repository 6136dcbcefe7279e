"""The built-in methods, to subclass. Override `data`, `model` or `loss`; their other names are private."""

from __future__ import annotations

from functools import cache
from typing import Any

from .spec import METHODS

_METHODS = {method.title().replace("_", ""): method for method in METHODS}
__all__ = list(_METHODS)


@cache
def __getattr__(name: str) -> Any:
    # Lazy, since each has libraries of its own to import.
    if name not in _METHODS:
        raise AttributeError(f"module 'dalsegno.methods' has no {name!r}; choose from {', '.join(_METHODS)}")
    from dalsegno.training.own.builtin import changeable

    return changeable(_METHODS[name], name)
