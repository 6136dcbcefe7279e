"""Traces some steps of a live run, when its worker asks."""

from __future__ import annotations

import torch
from torch.profiler import ProfilerActivity, profile

from dalsegno.wire.journal import Profiled, ProfileRequest, Workspace

from ..parallel.world import World
from .reporting import Reporter

ALLOCATIONS, OPERATORS = 100_000, 40  # that the memory snapshot and the summary hold


class Profiler:
    def __init__(self, workspace: Workspace, world: World, reporter: Reporter) -> None:
        self._workspace, self._world, self._reporter = workspace, world, reporter
        self._is_gpu = world.device.type == "cuda"
        self._begun: set[str] = set()
        self._taking: tuple[profile, Profiled] | None = None

    def request(self) -> ProfileRequest | None:
        """One that this node has heard of, and that has not been begun."""
        if self._taking or not self._workspace.profile_request.exists():
            return None
        request = ProfileRequest.model_validate_json(self._workspace.profile_request.read_bytes())
        return None if request.id in self._begun else request

    def begin(self, step: int) -> None:
        """All ranks call this once any has a request, so their traces are of the same steps."""
        request = next(filter(None, self._world.gather(self.request())))
        self._begun.add(request.id)
        if self._is_gpu:
            torch.cuda.memory._record_memory_history(max_entries=ALLOCATIONS)
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if self._is_gpu else [])]
        trace = profile(activities=activities, record_shapes=True)
        self._taking = (
            trace,
            Profiled(profile=request.id, first_step=step + 1, last_step=step + request.steps, files=[]),
        )
        trace.start()

    def is_due(self, step: int, is_ending: bool) -> bool:
        return self._taking is not None and (is_ending or step >= self._taking[1].last_step)

    def end(self, step: int) -> None:
        assert self._taking
        (trace, record), self._taking = self._taking, None
        trace.stop()
        folder, stem = self._workspace.profile(record.profile), f"rank-{self._world.rank}"
        folder.mkdir(parents=True, exist_ok=True)
        trace.export_chrome_trace(str(folder / f"{stem}.trace.json.gz"))
        self._reporter.pulse()
        by_time = "self_device_time_total" if self._is_gpu else "self_cpu_time_total"
        (folder / f"{stem}.operators.txt").write_text(trace.key_averages().table(by_time, row_limit=OPERATORS))
        if self._is_gpu:
            torch.cuda.memory._dump_snapshot(str(folder / f"{stem}.memory.pickle"))
            torch.cuda.memory._record_memory_history(enabled=None)
        record.last_step, record.files = step, sorted(path.name for path in folder.glob(f"{stem}.*"))
        self._reporter.write(record)
        self._world.barrier()
