"""Short runs of one spec that must agree: on one rank and two, across a resume, and when evaluated twice."""

from __future__ import annotations

import math
import multiprocessing
import os
import shutil
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from dalsegno.code.installed import InstalledCode
from dalsegno.documents import merge
from dalsegno.errors import DalSegnoError
from dalsegno.settings import read_settings
from dalsegno.spec import RunSpec, restore
from dalsegno.spec.registry import trust
from dalsegno.storage.fetching import model_folder
from dalsegno.storage.model_folders import read_parent
from dalsegno.wire.journal import Assignment, Failed, Measured, Workspace, root_cause

from ..checkpoints.folders import StoredModel
from ..data.corpus import Corpus, Split
from ..data.files import Files
from ..evaluation.evaluator import Evaluator
from ..evaluation.scores import Results
from ..launch.failures import describe
from ..launch.standalone import FolderReporter, train_standalone
from ..parallel.world import World
from .diagnosis import likely_causes, observed_faults

STEPS, EXAMPLES = 6, 8
TOLERANCE = 1e-4  # relative; the number of ranks changes the order of sums, and nothing else
_SERIES = ("train/loss", "val/loss")
_Diagnosis = Callable[[Assignment, Workspace], list[str]]


class Finding(BaseModel):
    guarantee: str
    kept: bool
    detail: str


class Findings(BaseModel):
    passed: bool
    guarantees: list[Finding]
    likely_causes: list[str] = []
    warnings: list[str] = []  # of what may break a guarantee in a longer run


class _Broke(DalSegnoError):
    """One of the trials failed."""


@dataclass(frozen=True)
class _Trial:
    document: dict[str, Any]
    code: InstalledCode | None
    folder: Path
    first: int  # the step that it starts from, which is 0 unless it is a fork

    def spec(self, ranks: int = 1) -> RunSpec:
        return restore(merge(self.document, {"resources": {"processes_per_node": ranks}}))

    def checkpoint(self, run: str, steps: int = STEPS) -> Path:
        return Workspace(self.folder / run).checkpoint(self.first + steps)


def check(spec: RunSpec, code: InstalledCode | None, folder: Path, announce: Callable[[str], None]) -> Findings:
    """On the CPU, where two ranks are always to be had. Raises if the method cannot train at all."""
    first = read_parent(str(model_folder(spec.fork_from))).step if spec.fork_from else 0
    train = {"steps": first + STEPS, "epochs": None, "micro_batches": 2, "log_every": 1, "validation_batches": 2}
    brief = {
        "train": train | {"validate_every": first + STEPS, "precision": "fp32", "compile": False, "threads": 1},
        "checkpoint": {"every_steps": 1, "every_minutes": None, "keep_last": STEPS},
        "samples": {"every_steps": None, "count": 0},
        "evaluation": {"when": "never", "baseline": None, "gate": []},
        "resources": {"nodes": 1, "device": "cpu", "min_ranks": None, "gpu_type": None},
        "trackers": [],
    }
    trial = _Trial(merge(spec.model_dump(mode="json"), brief), code, folder, first)
    announce(f"training {STEPS} steps on one rank")
    _run(trial, _train, "one")
    findings = []
    for guarantee, test in (("ranks", _on_two_ranks), ("resume", _resumed), ("evaluation", _evaluated_twice)):
        announce(f"checking the {guarantee}")
        try:
            kept, detail = test(trial)
        except _Broke as error:
            kept, detail = False, f"it fails: {error}"
        findings.append(Finding(guarantee=guarantee, kept=kept, detail=detail))
    if all(finding.kept for finding in findings):
        return Findings(passed=True, guarantees=findings, warnings=_diagnosed(trial, observed_faults) if code else [])
    announce("looking for the cause")
    return Findings(passed=False, guarantees=findings, likely_causes=_diagnosed(trial, likely_causes))


def _diagnosed(trial: _Trial, diagnose: _Diagnosis) -> list[str]:
    try:
        _run(trial, partial(_investigate, diagnose), "causes")
    except _Broke as error:
        return [str(error)]
    return (trial.folder / "causes.txt").read_text().splitlines()


def _on_two_ranks(trial: _Trial) -> tuple[bool, str]:
    _run(trial, _train, "two", ranks=2)
    differs = _first_difference(trial, "two", TOLERANCE)
    return not differs, differs or f"two ranks give the losses of one, to {TOLERANCE:g}"


def _resumed(trial: _Trial) -> tuple[bool, str]:
    """In a new interpreter, as on another node: it has other hashes of strings, and so other orders of sets."""
    half = STEPS // 2
    shutil.copytree(trial.checkpoint("one", half), trial.checkpoint("resumed", half))
    _run(trial, _train, "resumed", start="spawn")
    if differs := _first_difference(trial, "resumed", 0):
        return False, differs
    one, other = (StoredModel.open(trial.checkpoint(run)) for run in ("one", "resumed"))
    assert one and other
    for name, tensor in one.tensors.items():
        if not torch.allclose(tensor, other.tensors[name], 0, 0, equal_nan=True):
            return False, f"the losses agree, but '{name}' ends up with other values"
    return True, f"resumed at step {trial.first + half}, it has the same losses and weights, bit for bit"


def _evaluated_twice(trial: _Trial) -> tuple[bool, str]:
    for name in ("scores", "scores-again"):
        _run(trial, _evaluate, name)
    one, other = (Results.read(trial.folder / name) for name in ("scores", "scores-again"))
    for score in {**one.scores, **other.scores}:
        values = [results.scores[score].value if score in results.scores else None for results in (one, other)]
        if repr(values[0]) != repr(values[1]):
            return False, f"{score} is {values[0]} the first time and {values[1]} the second"
    return True, "two evaluations of one checkpoint give the same scores"


def _first_difference(trial: _Trial, run: str, tolerance: float) -> str | None:
    def series(name: str) -> dict[tuple[int, str], float]:
        lines = (trial.folder / name / "metrics.jsonl").read_text().splitlines()
        records = map(Measured.model_validate_json, lines)
        return {(one.step, key): one.values[key] for one in records for key in _SERIES if key in one.values}

    expected = series("one")
    for (step, name), value in series(run).items():
        if not math.isclose(value, expected[step, name], rel_tol=tolerance):
            return f"{name} at step {step} is {value:.9g}, and {expected[step, name]:.9g} on one undisturbed rank"
    return None


def _run(trial: _Trial, work: Callable[[_Trial, str], None], name: str, ranks: int = 1, start: str = "fork") -> None:
    """Each trial has processes of its own, so that what one leaves in a module reaches no other."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(ranks)}
    meeting["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    context: Any = multiprocessing.get_context(start if sys.platform == "linux" else "spawn")
    processes = [context.Process(target=_as_rank, args=(trial, work, name, meeting, rank)) for rank in range(ranks)]
    for process in processes:
        process.start()
    try:
        running = {process.sentinel: process for process in processes}
        while running:
            process = running.pop(wait(list(running))[0])
            process.join()
            if process.exitcode:
                failures = [
                    Failed.model_validate_json(file.read_bytes()) for file in trial.folder.glob(f"{name}.*.json")
                ]
                raise _Broke(
                    root_cause(failures).message if failures else f"a rank ended with status {process.exitcode}"
                )
    finally:
        for process in processes:
            process.kill()


def _as_rank(trial: _Trial, work: Callable[[_Trial, str], None], name: str, meeting: dict[str, str], rank: int) -> None:
    os.environ.update(meeting, RANK=str(rank), LOCAL_RANK=str(rank))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the command's own output may be JSON
    if trial.code:
        os.chdir(trial.code.folder)
        trust(trial.code.paths)
    try:
        work(trial, name)
    except Exception as error:
        (scratch := trial.folder / f"{name}.{rank}.tmp").write_text(describe(error, rank).model_dump_json())
        scratch.rename(scratch.with_suffix(".json"))
        os._exit(1)
    os._exit(0)


def _train(trial: _Trial, name: str) -> None:
    spec = trial.spec(int(os.environ["WORLD_SIZE"]))
    train_standalone(spec, trial.folder / name, read_settings(), lambda: False, trial.code)


def _evaluate(trial: _Trial, name: str) -> None:
    settings, spec = read_settings(), trial.spec()
    torch.set_num_threads(1)
    files, reporter = (
        Files(None, settings.cache_dir, settings.cache_gb),
        FolderReporter(spec, Workspace(trial.folder), 0),
    )
    evaluator = Evaluator(spec, trial.checkpoint("one"), files, World(torch.device("cpu")), reporter)
    few = [Split(split.name, split.examples[:EXAMPLES]) for split in evaluator.pinned.validation]
    corpus = Corpus(evaluator.pinned.train, few, [])
    evaluator.close(evaluator.evaluate(corpus, trial.folder / name), corpus)


def _investigate(diagnose: _Diagnosis, trial: _Trial, name: str) -> None:
    settings = read_settings()
    assignment = Assignment(
        kind="run",
        spec=trial.spec().model_dump(mode="json"),
        device="cpu",
        code=trial.code,
        checkpoint=trial.checkpoint("one"),
        cache_dir=settings.cache_dir,
        cache_gb=settings.cache_gb,
    )
    (trial.folder / f"{name}.txt").write_text("\n".join(diagnose(assignment, Workspace(trial.folder / name))))
