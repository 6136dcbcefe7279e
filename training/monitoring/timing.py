"""Where a step's time goes: waiting for data, computing, and waiting on other ranks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

SMOOTHING = 0.9  # a step, of the times by which ranks are compared
FSDP_EXCHANGES = ("unshard", "wait_for_unshard", "post_backward")


class Waits:
    """Adds up the time that this rank stands still for the others. What computing hides does not count.

    On a GPU it is the stream that stands still, so that is timed by events, which are read only at a log step.
    """

    def __init__(self, device: torch.device) -> None:
        self._is_gpu = device.type == "cuda"
        self._seconds, self._depth = 0.0, 0
        self._marks: list[Any] = []

    @contextmanager
    def on_host(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began

    @contextmanager
    def after_gradients(self, values: Tensor) -> Iterator[None]:
        """Around a backward pass: what follows its last gradient is the wait for their exchange."""
        depth = self._depth
        # Callbacks run in the order in which they were queued, so this one precedes those of DDP and FSDP.
        values.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(self._begin))
        yield
        if self._depth > depth:
            self._end()

    def watch_sharding(self, model: nn.Module) -> None:
        """FSDP also communicates block by block, and has no public hook around that. Any release may move these."""
        try:
            for state in (module._get_fsdp_state() for module in model.modules() if isinstance(module, FSDPModule)):
                groups = getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group])
                for group in groups:
                    for name in FSDP_EXCHANGES:
                        setattr(group, name, self._timed(getattr(group, name)))
        except Exception as error:  # a chart is not worth a run
            print(f"time/communication misses some of FSDP's waits on torch {torch.__version__}: {error}", flush=True)

    def take(self) -> float:
        """The seconds since the last call."""
        marks, seconds, self._marks, self._seconds = self._marks, self._seconds, [], 0.0
        pairs = zip(marks[::2], marks[1::2], strict=True)
        if self._is_gpu and marks:
            marks[-1].synchronize()
            return seconds + sum(began.elapsed_time(ended) for began, ended in pairs) / 1000
        return seconds + sum(ended - began for began, ended in pairs)

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def timed(*args: Any, **kwargs: Any) -> Any:
            self._begin()
            try:
                return call(*args, **kwargs)
            finally:
                self._end()

        return timed

    def _begin(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._mark()

    def _end(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._mark()

    def _mark(self) -> None:
        if self._is_gpu:
            self._marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        else:
            self._marks.append(time.perf_counter())


class StepTimes:
    """Saves, validation and samples are no part of a step."""

    def __init__(self, waits: Waits, rank: int, ranks: int, add_up: Callable[[Tensor], Tensor]) -> None:
        self._waits, self._rank, self._ranks, self._add_up = waits, rank, ranks, add_up
        self._steps, self._total, self._data, self._waited = 0, 0.0, 0.0, 0.0
        self._busy: Tensor | None = None  # [ranks]
        self._since = time.perf_counter()
        waits.take()

    @contextmanager
    def loading(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._steps, self._data = self._steps + 1, self._data + time.perf_counter() - began

    @contextmanager
    def aside(self) -> Iterator[None]:
        self._settle()
        yield
        self._waits.take()
        self._since = time.perf_counter()

    def read(self) -> dict[str, float]:
        """Seconds a step since the last reading, as means over the ranks, and who is slowest. All must call it."""
        self._settle()
        steps, own = self._steps, [self._data, max(self._total - self._data - self._waited, 0), self._waited]
        self._steps, self._total, self._data, self._waited = 0, 0.0, 0.0, 0.0
        times = torch.zeros(self._ranks, 3)
        times[self._rank] = torch.tensor(own) / steps
        times = self._add_up(times)
        busy = times[:, :2].sum(1)
        self._busy = busy if self._busy is None else busy.lerp(self._busy, SMOOTHING**steps)
        parts = zip(("time/data", "time/compute", "time/communication"), times.mean(0).tolist(), strict=True)
        return dict(parts) | {
            "time/slowest_rank": float(self._busy.argmax()),
            "time/slowest_by": float(self._busy.max() - self._busy.median()),
        }

    def _settle(self) -> None:
        self._waited += self._waits.take()
        moment = time.perf_counter()
        self._total, self._since = self._total + moment - self._since, moment
