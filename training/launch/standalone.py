"""The trainer with no service: it keeps its checkpoints and metrics in one folder, and resumes from there."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from dalsegno.code.installed import InstalledCode
from dalsegno.documents import flatten
from dalsegno.errors import DalSegnoError, DataError, Problem, SpecError
from dalsegno.settings import Settings
from dalsegno.spec import RunSpec
from dalsegno.spec.retention import best_first, expendable
from dalsegno.storage.encoders import encoder_problems
from dalsegno.storage.fetching import model_folder
from dalsegno.storage.model_folders import read_manifest
from dalsegno.storage.store import open_store
from dalsegno.wire.journal import Assignment, Evaluated, Measured, Noted, Preparing, Record, Saved, Started, Workspace

from ..engine.loop import Loop
from ..engine.setup import set_up
from ..evaluation.job import evaluate
from ..monitoring.reporting import Reporter
from ..monitoring.trackers import Tracked
from ..parallel.world import World
from .local_evaluation import evaluate_in_processes

# What may differ at a resume, since none of it touches the losses. Code may, but an edit may also be the cure.
FREE_FIELDS = (
    *("name", "project", "tags", "trackers", "resources.", "checkpoint.", "evaluation.", "samples."),
    *("train.log_every", "train.validate_every", "train.loader_workers", "train.debug", "train.parallel"),
    *("train.shard_ranks", "train.activation_checkpointing", "code", "secrets"),
)


def whole_checkpoints(workspace: Workspace) -> dict[int, Path]:
    """By step, those whose every file is there. Each file appears whole or not at all."""
    found = {}
    for folder in sorted(workspace.checkpoints.glob("step-*")):
        manifest = read_manifest(open_store(str(folder)))
        if manifest and all((folder / name).exists() for name in manifest.tensor_files):
            found[manifest.progress.step] = folder
    return found


def ready_folder(workspace: Workspace) -> Path | None:
    """Makes it, and clears it of half-written checkpoints. Returns the newest whole one."""
    try:
        workspace.checkpoints.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DalSegnoError(f"cannot write to '{workspace.root}': {error.strerror}") from None
    whole = whole_checkpoints(workspace)
    for folder in set(workspace.checkpoints.glob("step-*")) - set(whole.values()):
        shutil.rmtree(folder)
    return whole[max(whole)] if whole else None


class FolderReporter(Reporter):
    """Does for a folder what the service does for a run: one value a step, and retention."""

    def __init__(self, spec: RunSpec, workspace: Workspace, rank: int) -> None:
        self._policy, self._workspace, self._rank = spec.checkpoint, workspace, rank
        self._metrics = workspace.root / "metrics.jsonl"
        self._merits: dict[int, float] = {}
        self._lock = threading.Lock()

    def write(self, record: Record) -> None:
        if self._rank:
            return
        with self._lock:
            match record:
                case Started(data=data) if data:
                    self._rewind(record.step)
                    (self._workspace.root / "data.json").write_text(data.model_dump_json(indent=2))
                case Measured():
                    self._append([record])
                case Saved():
                    self.prune()
                case Preparing():
                    print(f"preparing data: {record.done} of {record.total}", flush=True)
                case Noted():
                    print(record.message, flush=True)

    def _append(self, records: list[Measured], mode: str = "a") -> None:
        with self._metrics.open(mode) as file:
            file.writelines(record.model_dump_json(exclude={"kind"}) + "\n" for record in records)
        best_by = self._policy.best_by
        self._merits |= {record.step: record.values[best_by] for record in records if best_by in record.values}

    def _rewind(self, step: int) -> None:
        """Drop what lies past `step`, and the validation at it, which the resume repeats."""
        lines = self._metrics.read_text().splitlines(keepends=True) if self._metrics.exists() else []
        records = [Measured.model_validate_json(line) for line in lines if line.endswith("\n")]
        self._append([r for r in records if r.step < step or (r.step == step and "val/loss" not in r.values)], "w")

    def best_checkpoint(self) -> Path | None:
        whole = whole_checkpoints(self._workspace)
        ranked = best_first({step: self._merits.get(step) for step in whole}, self._policy)
        return whole[ranked[0]] if ranked else None

    def prune(self) -> None:
        whole = whole_checkpoints(self._workspace)
        for step in expendable({step: self._merits.get(step) for step in whole}, self._policy):
            shutil.rmtree(whole[step])


def train_standalone(
    spec: RunSpec,
    out: Path,
    settings: Settings,
    stop_requested: Callable[[], bool],
    code: InstalledCode | None = None,
    evaluation_code: InstalledCode | None = None,
    while_evaluating: AbstractContextManager[None] | None = None,
) -> tuple[bool, Evaluated | None]:
    """Run this rank's part. Returns whether the run is complete, and on rank 0 the final evaluation."""
    workspace = Workspace(out.absolute())
    if spec.evaluation.baseline:
        raise SpecError(Problem("evaluation.baseline", "comparing needs the service; leave it out here"))
    world = World.join(spec.resources.device, spec.resources)
    needed = [] if spec.evaluation.when == "never" else spec.encoders()
    if problems := world.from_first(lambda: "; ".join(map(str, encoder_problems(needed)))):
        raise DataError(problems)
    latest = world.from_first(lambda: _resume_point(spec, workspace))
    assignment = Assignment(
        kind="run",
        spec=spec.model_dump(mode="json"),
        device="cuda" if world.device.type == "cuda" else "cpu",
        code=code,
        evaluation_code=evaluation_code,
        checkpoint=latest or (model_folder(spec.fork_from) if spec.fork_from else None),
        init=model_folder(spec.init_from) if spec.init_from and not (latest or spec.fork_from) else None,
        cache_dir=settings.cache_dir,
        cache_gb=settings.cache_gb,
        tracker_dir=workspace.root,
    )
    reporter = FolderReporter(spec, workspace, world.rank)
    tracked = Tracked(reporter, assignment) if world.rank == 0 else reporter
    complete = Loop(set_up(assignment, workspace, world, tracked), world, tracked, stop_requested).run()
    world.leave()
    if world.rank:
        return complete, None
    reporter.prune()
    shutil.rmtree(workspace.root / ".assets", ignore_errors=True)
    if not complete or spec.evaluation.when == "never":
        return complete, None
    best = reporter.best_checkpoint() if spec.train.early_stop else None
    assignment.checkpoint = best or max(whole_checkpoints(workspace).items())[1]
    with while_evaluating or nullcontext():
        if (processes := spec.evaluation.resources.processes_per_node) > 1:
            torch.cuda.empty_cache()  # for the one that will share this GPU
            return complete, evaluate_in_processes(processes, assignment, workspace.evaluation)
        return complete, evaluate(assignment, workspace.evaluation, World(world.device), reporter)


def _resume_point(spec: RunSpec, workspace: Workspace) -> Path | None:
    latest = ready_folder(workspace)
    if latest and (manifest := read_manifest(open_store(str(latest)))):
        before, now = (
            flatten(manifest.run_spec.model_dump(mode="json")),
            flatten(spec.model_dump(mode="json")),
        )
        changed = [field for field in now if before.get(field) != now[field] and not field.startswith(FREE_FIELDS)]
        if changed:
            advice = f"in the run that '{workspace.root}' holds; restore it, or choose another --out"
            raise SpecError(*(Problem(field, f"it was {before.get(field)!r} {advice}") for field in changed))
    return latest
