"""A script under `dalsegno train`: its checkpoints and metrics go to one folder, and it resumes from there."""

from __future__ import annotations

import os
import shutil
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

from dalsegno.code.installed import InstalledCode
from dalsegno.documents import flatten
from dalsegno.errors import DalSegnoError, Problem, SpecError
from dalsegno.job.metrics_file import MetricsFile
from dalsegno.settings import read_settings
from dalsegno.spec import RunSpec
from dalsegno.spec.retention import expendable
from dalsegno.spec.script import Spec
from dalsegno.storage.fetching import model_folder
from dalsegno.wire.journal import Assignment, Evaluated, Failed, Measured, Noted, Record, Saved, Started, Workspace

from ..launch.local_ranks import launched_ranks
from ..launch.standalone import ready_folder, whole_checkpoints
from ..launch.stopping import listen_for_stop
from ..monitoring.reporting import Reporter
from ..monitoring.trackers import Tracked
from ..parallel.world import pick_device
from .evaluation import EntryFailed, Evaluation, Interrupted
from .peers import AGENT_STORE, Peers
from .saved_files import open_checkpoint
from .training_rank import Outcome, TrainingRank


class Trained(NamedTuple):
    status: int  # to exit with
    evaluated: Evaluated | None = None


class _Console(Reporter):
    def write(self, record: Record) -> None:
        if isinstance(record, Noted) or (isinstance(record, Failed) and record.cause != "peer"):
            print(f"{'error: ' * isinstance(record, Failed)}{record.message}", file=sys.stderr, flush=True)


class _Folder(_Console):
    """Rank 0's: it does for a folder what the service does for a run."""

    def __init__(self, spec: Spec, workspace: Workspace, resumed: Path | None) -> None:
        self._policy, self._workspace, self._resumed = spec.checkpoint, workspace, resumed
        self._merits: dict[int, float] = {}

    def write(self, record: Record) -> None:
        match record:
            case Started():
                resumed = record.step if self._resumed else None
                self._metrics = MetricsFile(self._workspace.root / "metrics.jsonl", resumed)
                for earlier in self._metrics.earlier:
                    self._remember(earlier["step"], earlier["values"])
            case Measured():
                self._metrics.add(record.step, record.values)
                self._remember(record.step, record.values)
            case Saved():
                self.prune(spared=self._resumed)  # the script may still be reading it
        super().write(record)

    def prune(self, spared: Path | None = None) -> None:
        whole = whole_checkpoints(self._workspace)
        for step in expendable({step: self._merits.get(step) for step in whole}, self._policy):
            if whole[step] != spared:
                shutil.rmtree(whole[step])

    def _remember(self, step: int, values: dict[str, float]) -> None:
        if self._policy.best_by in values:
            self._merits[step] = float(values[self._policy.best_by])


def train_script(
    spec: RunSpec, code: InstalledCode, out: Path, evaluation_code: InstalledCode | None = None
) -> Trained:
    """The status is 75 after a stop on request, and 1 if the script failed or the gate was not passed."""
    assert isinstance(spec, Spec)
    if spec.evaluation.baseline:
        raise SpecError(Problem("evaluation.baseline", "comparing needs the service; leave it out here"))
    stop_requested, workspace, settings = listen_for_stop(), Workspace(out.absolute()), read_settings()
    ranks = _ranks(spec)
    is_first, store = ranks[0][0].rank == 0, ranks[0][0].store
    if is_first:
        store.set("resume", str(_resume_point(spec, workspace) or ""))
    latest = Path(found) if (found := store.get("resume").decode()) else None
    assignment = Assignment(
        kind="run",
        spec=spec.model_dump(mode="json"),
        device="cuda" if pick_device(spec.resources.device).type == "cuda" else "cpu",
        code=code,
        evaluation_code=evaluation_code,
        checkpoint=latest or (model_folder(spec.fork_from) if spec.fork_from else None),
        cache_dir=settings.cache_dir,
        cache_gb=settings.cache_gb,
        tracker_dir=workspace.root,
    )
    folder = _Folder(spec, workspace, latest)

    def run(peers: Peers, variables: dict[str, str]) -> Outcome:
        reporter = _Console() if peers.rank else Tracked(folder, assignment)
        try:
            return TrainingRank(spec, assignment, workspace, peers, reporter, stop_requested, variables).run()
        except BaseException:
            peers.count_in("failed")
            raise

    with ThreadPoolExecutor(len(ranks)) as threads:
        [outcome, *_] = [running.result() for running in [threads.submit(run, *rank) for rank in ranks]]
    if is_first:
        folder.prune()
    if outcome != "complete":
        return Trained(os.EX_TEMPFAIL if outcome == "stopped" else 1)
    if not is_first or spec.evaluation.when == "never":
        return Trained(0)
    return _evaluate(spec, assignment, workspace, stop_requested)


def _evaluate(spec: Spec, assignment: Assignment, workspace: Workspace, stop_requested: Callable[[], bool]) -> Trained:
    if not (whole := whole_checkpoints(workspace)):
        raise DalSegnoError(f"{spec.script.entry} has saved nothing to evaluate; call dalsegno.job.checkpoint")
    assignment.checkpoint = whole[max(whole)]
    shutil.rmtree(workspace.evaluation, ignore_errors=True)
    [alone] = _variables(1)
    try:
        evaluated = Evaluation(spec, assignment, _Console(), stop_requested, alone).run(workspace.evaluation)
    except Interrupted:
        return Trained(os.EX_TEMPFAIL)
    except EntryFailed as error:
        raise DalSegnoError(str(error)) from None
    return Trained(0 if all(check.passed for check in evaluated.checks) else 1, evaluated)


def _ranks(spec: Spec) -> list[tuple[Peers, dict[str, str]]]:
    """Those that this process holds: the one that a launcher made it, or else all."""
    if launched_ranks():
        return [(Peers.from_launcher(spec.resources.start_seconds), {})]
    if spec.resources.nodes > 1:
        raise DalSegnoError("resources.nodes: to train on several nodes with no service, use torchrun or srun")
    store, count = dist.HashStore(), spec.resources.processes_per_node
    return [(Peers(store, rank, count), variables) for rank, variables in enumerate(_variables(count))]


def _variables(count: int) -> list[dict[str, str]]:
    """What torchrun would give each of that many ranks on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    defaults = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    shared = {name: os.environ.get(name, value) for name, value in defaults.items()}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), AGENT_STORE: "False", "GROUP_RANK": "0"}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


def _resume_point(spec: Spec, workspace: Workspace) -> Path | None:
    if latest := ready_folder(workspace):
        manifest = open_checkpoint(latest).manifest
        theirs = manifest.spec
        before, now = flatten({"script": theirs["script"]}), flatten({"script": spec.script.model_dump(mode="json")})
        if changed := [field for field in before | now if before.get(field) != now.get(field)]:
            advice = f"in the run that '{workspace.root}' holds; restore it, or choose another --out"
            raise SpecError(*(Problem(field, f"it was {before.get(field)!r} {advice}") for field in changed))
        if theirs["code"] != spec.code:
            print(f"the code has changed since step {manifest.progress.step} was saved", file=sys.stderr)
    return latest
