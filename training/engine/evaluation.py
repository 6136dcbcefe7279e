"""Evaluates one checkpoint, in one process. It only reads the checkpoint."""

from __future__ import annotations

from pathlib import Path

import torch

from dalsegno.errors import DataError
from dalsegno.journal import Assignment, Evaluated, Started, Underway
from dalsegno.spec import restore

from ..data.corpus import Corpus
from ..data.files import Files
from .building import materialize, seed_torch
from .checkpoints import INDEX, StoredModel
from .method import make_method
from .preparation import Preparation
from .reporting import Reporter
from .scores import Report
from .setup import configure_torch
from .world import World


def evaluate(assignment: Assignment, folder: Path, device: torch.device, reporter: Reporter) -> Evaluated:
    spec = restore(assignment.spec)
    configure_torch(spec.train, device)
    checkpoint = StoredModel.open(assignment.checkpoint)
    if checkpoint is None:
        raise DataError(f"'{assignment.checkpoint}' is not a checkpoint")
    files = Files(assignment.data_roots, assignment.cache_dir, assignment.cache_gb)
    method = make_method(spec, checkpoint.assets, files, device)

    preparation = Preparation(method, World(device), reporter)
    corpus = Corpus.read(checkpoint.assets / INDEX)
    if spec.evaluation.data:
        corpus = Corpus(corpus.train, *preparation.splits("evaluation.data", spec.evaluation.data))
    else:
        preparation.stage(example for split in corpus.validation for example in split.examples)
    model = materialize(method, checkpoint.weights(spec.evaluation.weights)).eval()

    reporter.write(Started())
    reporter.write(Underway())
    report = Report(folder, reporter.pulse)
    seed_torch(0, device)
    with torch.no_grad():
        method.evaluate(model, corpus, report)
    return report.close()
