"""The run spec: the sections that all methods share, and how one is resolved and checked."""

from .forks import Parent, rates_at_join, resolve_fork
from .registry import METHODS, spec_class
from .resolution import Origin, Resolved, anchor, locations, read_spec, resolve, restore
from .run import RunSpec

__all__ = [
    "METHODS",
    "Origin",
    "Parent",
    "Resolved",
    "RunSpec",
    "anchor",
    "locations",
    "rates_at_join",
    "read_spec",
    "resolve",
    "resolve_fork",
    "restore",
    "spec_class",
]
