"""Samples from a run's own ranks, between two steps."""

from __future__ import annotations

import traceback
from itertools import chain

import torch

from dalsegno.code.tracebacks import in_users_terms
from dalsegno.documents import storable
from dalsegno.spec.registry import trusted_folders
from dalsegno.wire.journal import Noted, Rendered

from ..evaluation.scores import Gallery
from ..monitoring.reporting import Reporter, Shown
from ..parallel.building import build_around, seed_torch
from ..parallel.replica import NotGathered
from ..parallel.world import World
from .setup import Training


def render(training: Training, world: World, reporter: Reporter) -> None:
    """The ranks share the samples. Each draws from a second, plain model, so nothing that trains is touched."""
    method, stepper = training.method, training.stepper
    step, which, state = stepper.progress.step, method.spec.evaluation.weights, stepper.optimizer.state()
    numbers = range(world.rank, method.spec.samples.count, world.size)
    parts = {name: state.get(f"ema/{which}/{name}", shard).local for name, shard in state.items() if "/" not in name}
    try:
        weights = {name: tensor for name, tensor in training.replica.whole(parts) if numbers}
    except NotGathered as error:
        if world.rank == 0:
            reporter.write(Noted(message=storable(f"step {step}: no samples were rendered: {error}")))
        return
    shown: list[Shown] = []
    if numbers:
        gallery = Gallery(folder := training.workspace.samples(step), reporter.pulse)
        try:
            model = build_around(method, weights)
            seed_torch(0, method.device)
            with torch.no_grad():
                method.render(model.eval(), training.corpus, gallery, numbers)
            shown = [Shown.read(folder, one) for one in gallery.samples if method.spec.trackers]
        except Exception as error:  # such as running out of memory; samples are not worth a run
            traceback.print_exc()
            theirs, their_frames = in_users_terms(error, trusted_folders())
            why = theirs if their_frames else error
            reporter.write(Noted(message=storable(f"step {step}: rank {world.rank} rendered no samples: {why}")))
        else:
            reporter.write(Rendered(step=step, samples=gallery.samples))
    reporter.show(step, chain.from_iterable(world.gather(shown)))
