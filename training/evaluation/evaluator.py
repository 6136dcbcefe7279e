"""Scores one model, under the code of this process. It only reads the model's folder."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dalsegno.spec import RunSpec

from ..checkpoints.folders import INDEX
from ..checkpoints.opening import open_folder
from ..data.corpus import Corpus, Split
from ..data.entries import Unusable
from ..data.files import Files
from ..engine.preparation import Preparation
from ..identity import digests_of, scorers_digests, versions_of
from ..monitoring.reporting import Reporter
from ..parallel.building import materialize, seed_torch
from ..parallel.world import World
from .scores import Report, Results
from .sharing import Team


class Evaluator:
    """A model in a folder, in our format or the makers'."""

    def __init__(self, spec: RunSpec, folder: Path, files: Files, world: World, reporter: Reporter) -> None:
        opened = open_folder(spec, folder, spec.evaluation.weights, files, world.device)
        self.method, self._weights, self._reporter = opened.method, opened.weights, reporter
        self.world, self.team = world, Team(world)
        self.preparation = Preparation(self.method, world, reporter)
        # An export or a release does not say what it was trained on.
        index = self.method.assets / INDEX
        self.pinned = Corpus.read(index) if index.exists() else Corpus([], [], [])

    def code_key(self) -> str:
        spec = self.method.spec
        return _digest([spec.method, digests_of(spec), versions_of(spec), scorers_digests(spec)])

    def cache_key(self, corpus: Corpus) -> str:
        """Equal for two evaluations of this model only if they must give the same scores."""
        spec = self.method.spec.model_dump(mode="json")
        for field in ("when", "data", "resources", "baseline", "gate", "scores"):
            del spec["evaluation"][field]
        for field in ("train", "validation"):
            del spec["data"][field]
        examples = [
            (split.name, one.id, one.entry.files, one.entry.fields)
            for split in corpus.validation
            for one in split.examples
        ]
        settings = [spec[section] for section in ("data", "evaluation", "samples", "objective", "env")]
        settings += [spec["train"]["micro_batch_size"], self.method.device.type]
        return _digest([examples, self.method.evaluation_inputs(corpus), settings, self.code_key()])

    def prepared_anew(self, splits: list[Split]) -> list[Split]:
        """Another model's examples as this one's code and codec prepare them. Those that it cannot use are left out."""
        method, own = self.method, []
        for split in splits:
            groups, examples = {one.id: one.group for one in split.examples}, []
            for entry in {one.entry.id: one.entry for one in split.examples}.values():
                for one in (one for one in method.prepared.examples(entry)[0] if one.id in groups):
                    with suppress(Unusable):
                        examples.append(replace(method.admit(one, method.source(split)), group=groups[one.id]))
                self._reporter.pulse()
            own += [Split(split.name, examples)] * bool(examples)
        return own

    def evaluate(self, corpus: Corpus, results: Path, outputs: Path | None = None) -> Report:
        """`outputs` is a file for what the scorers need."""
        method = self.method
        model = materialize(method, self._weights).eval()
        report = Report(results, self._reporter.pulse, outputs, self.team)
        seed_torch(0, method.device)
        with torch.no_grad():
            method.evaluate(model, corpus, report)
        report.join()
        method.prepared.flush()
        return report

    def close(self, report: Report, corpus: Corpus) -> Results:
        groups = {(split.name, example.group) for split in corpus.validation for example in split.examples}
        return report.close(self.cache_key(corpus), len(groups), self.code_key())


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
