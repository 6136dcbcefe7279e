"""Gives a thread generators of its own in place of the global ones of Python, NumPy and torch.

Users write `random.random()` and `torch.rand()`. Batches and samples may be loaded in the rank itself, between
draws of its own, and a user's code may have threads. So seeding the global generators would not do.
"""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dalsegno.spec.registry import trusted_folders

_FUNCTIONS = "rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial poisson"
_METHODS = "uniform_ normal_ random_ bernoulli_ bernoulli multinomial exponential_ geometric_ log_normal_ cauchy_"
_OF_TORCH = {
    *(getattr(torch, name) for name in (*_FUNCTIONS.split(), "binomial", "_standard_gamma", "_sample_dirichlet")),
    *(getattr(Tensor, name) for name in _METHODS.split()),
}
_thread = threading.local()


class _Generators(TorchFunctionMode):
    """Each is made at its first use, since most slots use one at most. A mode holds for one thread only."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    @cached_property
    def of_python(self) -> random.Random:
        return random.Random(self._seed)

    @cached_property
    def of_numpy(self) -> np.random.RandomState:
        return np.random.RandomState(np.random.PCG64([self._seed, 1]))

    @cached_property
    def of_torch(self) -> torch.Generator:
        return torch.Generator().manual_seed(self._seed ^ 0x5DEECE66)  # or it would repeat the slot's dropout

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _OF_TORCH and kwargs.get("generator") in (None, torch.default_generator):
            kwargs = kwargs | {"generator": self.of_torch}
        return function(*args, **kwargs)


@contextmanager
def drawing_from(seed: int, *, torch_too: bool = True) -> Iterator[None]:
    """A step leaves out torch, whose global generators are the step's own and already seeded."""
    _redirections()
    outer, _thread.own = getattr(_thread, "own", None), _Generators(seed)
    try:
        if torch_too:
            with _thread.own:
                yield
        else:
            yield
    finally:
        _thread.own = outer


def redirect_imported_names() -> None:
    """For `from random import choice`, which took the function before it was replaced."""
    replaced = _redirections()
    for module in users_modules():
        vars(module).update({name: replaced[id(one)] for name, one in vars(module).items() if id(one) in replaced})


def users_modules() -> list[ModuleType]:
    folders = tuple(f"{folder}/" for folder in trusted_folders() if not Path(folder, "dalsegno").is_dir())
    modules = (module for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    return [module for module in modules if str(vars(module).get("__file__")).startswith(folders)]


@cache
def _redirections() -> dict[int, Callable[..., Any]]:
    """Replaces the modules' functions, once. Outside `drawing_from` they do what they did."""
    replaced = {}
    for module, which in ((random, "of_python"), (np.random, "of_numpy")):
        for name in module.__all__:
            function = getattr(module, name)
            is_bound = isinstance(getattr(function, "__self__", None), random.Random | np.random.RandomState)
            if is_bound or name in ("seed", "default_rng"):
                replaced[id(function)] = _redirected(function, which, name)
                setattr(module, name, replaced[id(function)])
    return replaced


def _redirected(function: Callable[..., Any], which: str, name: str) -> Callable[..., Any]:
    @wraps(function)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if (own := getattr(_thread, "own", None)) is None:
            return function(*args, **kwargs)
        is_unseeded = name in ("seed", "default_rng") and all(one is None for one in (*args, *kwargs.values()))
        if name == "default_rng":
            return function(own.of_python.getrandbits(64)) if is_unseeded else function(*args, **kwargs)
        if is_unseeded:  # a habit against forked loaders that all draw alike, which these do not
            return None
        if name == "seed" and which == "of_numpy":
            own.of_numpy = np.random.RandomState(*args, **kwargs)
            return None
        return getattr(getattr(own, which), name)(*args, **kwargs)

    draw.__module__, draw.__qualname__ = "random" if which == "of_python" else "numpy.random", name  # for pickle
    return draw
