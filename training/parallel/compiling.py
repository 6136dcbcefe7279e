"""Runs a model's blocks compiled, or recomputed in the backward pass. Outside training passes they stay plain."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from dalsegno.spec.sections import Train

from ..data.datasets import Batch
from ..engine.feed import map_tensors

Forward = Callable[..., Any]


def compiled(forward: Forward) -> Forward:
    """One graph for all lengths, which draws the same dropout as plain code does."""
    return torch.compile(forward, dynamic=True, options={"fallback_random": True})


def one_and_several(batch: Batch) -> list[Batch]:
    """The batch with one row and with more, which the compiler never gives the same graph."""
    return [
        map_tensors(batch, lambda rows: rows[:1].clone()),
        map_tensors(batch, lambda rows: rows if len(rows) > 1 else torch.cat([rows, rows])),
    ]


class BlockRunner:
    """Blocks are compiled one by one: those of a kind share a graph, and DDP's and FSDP's hooks stay outside it."""

    def __init__(self, blocks: Sequence[nn.Module], train: Train, device: torch.device) -> None:
        self.uncompiled_calls = 0  # that should have run compiled, and fitted no graph
        self._recomputes = train.activation_checkpointing
        self._compiled = compiled(self._forward_or_fallback) if train.compile else None
        self._must_repeat = train.deterministic or device.type == "cpu"
        self._forward: Forward | None = None
        if self._recomputes or self._compiled:
            for block in blocks:
                block.forward = partial(self._run, block)

    @contextmanager
    def training(self, *, plain: bool = False, warming_up: bool = False) -> Iterator[None]:
        """Around one forward and backward pass."""
        with ExitStack() as stack:
            self._forward = _own_forward
            if self._compiled and not plain:
                self._forward = self._compiled
                stack.enter_context(_compiler_settings())
                # Kernels are shaped by the sizes that they are first given, which a resume would change.
                if self._must_repeat and not warming_up:
                    stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
            try:
                yield
            finally:
                self._forward = None

    def _run(self, block: nn.Module, *arguments: Any, **options: Any) -> Any:
        forward = partial(self._forward or _own_forward, block, *arguments, **options)
        if self._forward and self._recomputes and torch.is_grad_enabled():
            # The tensors are named again so that the generator of their device is rewound for the second pass.
            return checkpoint(lambda *_: forward(), *arguments, use_reentrant=False)
        return forward()

    def _forward_or_fallback(self, block: nn.Module, *arguments: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling():
            self.uncompiled_calls += 1
            if self.uncompiled_calls == 1:
                print(f"train.compile: a {type(block).__name__} met input that fits no graph, and runs uncompiled")
        return _own_forward(block, *arguments, **options)


def _own_forward(block: nn.Module, *arguments: Any, **options: Any) -> Any:
    return type(block).forward(block, *arguments, **options)


@contextmanager
def _compiler_settings() -> Iterator[None]:
    from torch._dynamo import config as dynamo  # it takes seconds to import
    from torch.fx.experimental import _config as shapes

    with (
        dynamo.patch(optimize_ddp=False, recompile_limit=64, specialize_float=True),
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]  # sizes that are equal now may part later
    ):
        yield
