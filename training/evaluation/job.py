"""Evaluates a checkpoint in one process, and its baseline on the same examples. It only reads them."""

from __future__ import annotations

import hashlib
import json
import shutil
from pathlib import Path

import torch

from dalsegno.documents import merge
from dalsegno.errors import DataError
from dalsegno.spec import RunSpec, restore
from dalsegno.wire.journal import Assignment, Baseline, Evaluated, Started, Underway

from ..checkpoints.folders import INDEX
from ..checkpoints.opening import open_folder
from ..data.corpus import Corpus
from ..data.files import Files
from ..engine.preparation import Preparation
from ..engine.setup import configure_torch
from ..identity import package_versions, trainer_digest
from ..monitoring.reporting import Reporter
from ..parallel.building import materialize, seed_torch
from ..parallel.world import World
from .scores import Report, Results
from .verdict import judge

# What makes a model. A baseline brings these, and takes all else, such as how data is cut, from the candidate.
_MODELS_OWN = ("preset", "model", "objective", "emas", "init_from", "init_weights")


class _Evaluator:
    """A model in a folder, in our format or the makers'."""

    def __init__(self, spec: RunSpec, folder: Path, files: Files, device: torch.device, reporter: Reporter) -> None:
        opened = open_folder(spec, folder, spec.evaluation.weights, files, device)
        self.method, self._weights, self._reporter = opened.method, opened.weights, reporter
        self.preparation = Preparation(self.method, World(device), reporter)
        # An export or a release does not say what it was trained on.
        index = self.method.assets / INDEX
        self.pinned = Corpus.read(index) if index.exists() else Corpus([], [], [])

    def cache_key(self, corpus: Corpus) -> str:
        """Equal for two evaluations of this model only if they must give the same scores."""
        spec = self.method.spec.model_dump(mode="json")
        for field in ("when", "data", "resources", "baseline", "gate"):
            del spec["evaluation"][field]
        for field in ("train", "validation"):
            del spec["data"][field]
        examples = [
            (split.name, one.id, one.entry.files, one.entry.fields)
            for split in corpus.validation
            for one in split.examples
        ]
        settings = [spec["data"], spec["evaluation"], spec["samples"], spec["train"]["micro_batch_size"]]
        code = [trainer_digest(spec["method"]), package_versions(spec["method"])]
        whole = [examples, settings, self.method.device.type, code]
        return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()

    def evaluate(self, corpus: Corpus, results: Path) -> Results:
        method = self.method
        model = materialize(method, self._weights).eval()
        report = Report(results, self._reporter.pulse)
        seed_torch(0, method.device)
        with torch.no_grad():
            method.evaluate(model, corpus, report)
        method.prepared.flush()
        groups = {(split.name, example.group) for split in corpus.validation for example in split.examples}
        return report.close(self.cache_key(corpus), len(groups))


def evaluate(assignment: Assignment, results: Path, device: torch.device, reporter: Reporter) -> Evaluated:
    assert assignment.checkpoint
    spec = restore(assignment.spec)
    configure_torch(spec.train, device)
    files = Files.of(assignment)
    candidate = _Evaluator(spec, assignment.checkpoint, files, device, reporter)
    corpus = candidate.pinned
    if spec.evaluation.data:
        corpus = Corpus(corpus.train, *candidate.preparation.splits("evaluation.data", spec.evaluation.data))
    else:
        candidate.preparation.stage(example for split in corpus.validation for example in split.examples)

    reporter.write(Started())
    reporter.write(Underway())
    scored = candidate.evaluate(corpus, results)
    compared: Results | str | None = None
    if assignment.baseline:
        theirs = assignment.baseline.spec
        mixed = assignment.spec | {field: theirs[field] for field in _MODELS_OWN}
        mixed = merge(mixed, {"evaluation": {"weights": theirs["evaluation"]["weights"]}})
        try:
            baseline = _Evaluator(restore(mixed), assignment.baseline.folder, files, device, reporter)
            compared = _baseline_results(baseline, assignment.baseline, candidate, corpus, results / "baseline")
        except DataError as error:
            compared = str(error)
    return Evaluated(scores=scored.scores, samples=scored.samples, checks=judge(spec, scored, compared))


def _baseline_results(
    baseline: _Evaluator, given: Baseline, candidate: _Evaluator, corpus: Corpus, results: Path
) -> Results:
    if baseline.method.comparison_key() != candidate.method.comparison_key():
        raise DataError("it has another tokenizer or codec, or was scaled to other data")
    cache_key = baseline.cache_key(corpus)
    for earlier in given.earlier_results:
        if (scored := Results.read(earlier)).cache_key == cache_key:
            print("the baseline has been evaluated on these examples before", flush=True)
            return scored
    print("evaluating the baseline on the same examples", flush=True)
    scored = baseline.evaluate(Corpus(baseline.pinned.train, corpus.validation, []), results)
    shutil.rmtree(results / "samples")
    return scored
