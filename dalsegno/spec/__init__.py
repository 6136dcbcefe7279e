"""The run spec: its sections, the methods' own options and presets, and its checks."""

from .registry import METHODS, spec_class
from .resolution import Origin, Resolved, anchor, locations, read_spec, resolve, restore
from .run import RunSpec

__all__ = [
    "METHODS",
    "Origin",
    "Resolved",
    "RunSpec",
    "anchor",
    "locations",
    "read_spec",
    "resolve",
    "restore",
    "spec_class",
]
