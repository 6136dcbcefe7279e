"""Users' own methods, trained and evaluated without the service."""

from dataclasses import dataclass
from pathlib import Path

from dalsegno.code.installed import InstalledCode
from dalsegno.documents import merge
from dalsegno.settings import read_settings
from dalsegno.spec.registry import trust
from dalsegno.wire.journal import Assignment, Baseline, Workspace

from .training import Trained, on_ranks, resolved

# It draws in each way that users do, and has a layer that it never uses.
LINE = """\
import random
from random import gauss

import numpy as np
import torch
from torch import nn

import dalsegno
from dalsegno import media


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.spare, self.last = nn.Linear(1, width), nn.Linear(1, 1), nn.Linear(width, 1)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = x + nn.functional.dropout(layer(x).tanh(), 0.1, self.training)
        return self.last(x)


class Line(dalsegno.Method):
    class Model(dalsegno.Options):
        width: int = 4
        '''Of the hidden layers.'''

    def data(self, source):
        return media.list_files(source, "txt")

    def load(self, path, training):
        with media.open_file(path) as file:
            x = torch.tensor([float(file.read())])
        noise = random.random() + gauss(0, 1) + np.random.rand() + np.random.default_rng().random() + torch.rand(1)
        return x + 0.1 * noise, 2 * x

    def model(self):
        return Net(self.spec.model.width)

    def loss(self, model, batch):
        return (model(batch[0] + 0.1 * np.random.rand()) - batch[1]).square()
"""


@dataclass(frozen=True)
class Own:
    code: InstalledCode
    spec: dict
    folder: Path

    def train(self, name="out", *layers, ranks=1):
        document = merge(self.spec, *layers, {"resources": {"processes_per_node": ranks, "device": "cpu"}})
        arguments = document, self.folder / name, self.code
        _train(*arguments) if ranks == 1 else on_ranks(ranks, _train, *arguments)
        return Trained(self.folder / name)

    def evaluate(self, run, evaluation, baseline=None, baseline_code=None, evaluation_code=None):
        import torch

        from dalsegno.training.checkpoints.folders import StoredModel
        from dalsegno.training.evaluation.job import evaluate
        from dalsegno.training.launch.standalone import FolderReporter
        from dalsegno.training.parallel.world import World

        spec = resolved(self.spec, {"evaluation": evaluation | {"baseline": baseline and "c1"}})
        about = {"cache_dir": read_settings().cache_dir, "cache_gb": 1, "evaluation_code": evaluation_code}
        document = spec.model_dump(mode="json")
        job = Assignment(kind="evaluation", spec=document, device="cpu", code=self.code, checkpoint=run.final, **about)
        if baseline:
            theirs, earlier = StoredModel.open(baseline.final).manifest.spec, [baseline.out / "evaluation"]
            job.baseline = Baseline(folder=baseline.final, spec=theirs, code=baseline_code, earlier_results=earlier)
        results = self.folder / "results"
        return evaluate(job, results, World(torch.device("cpu")), FolderReporter(spec, Workspace(results), 0))


def _train(document, out, code):
    from dalsegno.training.launch.standalone import train_standalone

    trust(code.paths)
    train_standalone(resolved(document), out, read_settings(), lambda: False, code)
