"""The training step, and its twin without gradients."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from dalsegno.spec import schedules
from dalsegno.storage.model_folders import Progress

from ..data.datasets import AnyDataset
from ..monitoring.debugging import ModuleNorms
from ..monitoring.flops import peak_flops
from ..monitoring.speed import Speedometer
from ..parallel.building import seed_torch
from ..parallel.replica import Replica, compute_type
from ..parallel.world import World
from . import loss_scale
from .feed import Feed, MicroBatch, map_tensors
from .method import AnyMethod, Size
from .optimizer import Optimizer

Metrics = dict[str, float]


class Stepper:
    def __init__(self, method: AnyMethod, replica: Replica, feed: Feed, world: World, progress: Progress) -> None:
        self.progress = progress
        self._method, self._replica, self._feed, self._world = method, replica, feed, world
        self._terms = list(method.terms)
        self._weights = torch.tensor(list(method.terms.values()), dtype=torch.float64)
        self._is_scaled = method.spec.train.precision == "fp16"
        self.speedometer = self._warm_up()
        self.optimizer = Optimizer(method, replica)
        self._plain_weights = replica.merged(self.optimizer.weights)
        self._modules = ModuleNorms(method, replica) if method.spec.train.debug else None

    def step(self, micro_batches: list[MicroBatch]) -> Metrics:
        progress, datasets = self.progress, self._feed.training_sets
        progress.step += 1

        # The denominators of the whole step come first, so no gradient depends on which rank has which slot.
        counts = self._world.sum(self._count(micro_batches, datasets))
        denominators = counts.sum(0)[: len(self._terms)]
        factor = progress.loss_scale.factor if self._is_scaled else 1.0
        scales = torch.where(denominators > 0, factor * self._weights / denominators, 0).float().to(self._world.device)
        self._replica.buffers.begin()
        sums = self._accumulate(passes := self._passes(micro_batches), scales)
        while self._replica.buffers.found_more():
            self._replica.model.zero_grad()
            sums = self._accumulate(passes, scales)

        # From here on all ranks hold the same numbers, so they skip a step together.
        sums, norm = self._reduce(sums)
        metrics = self._ratios("train", datasets, sums, counts)
        scale = factor / self._world.size  # the ranks' gradients were averaged, and the step's is their sum
        metrics |= self._norms_by_module(scale)
        extra = self._update(metrics["train/loss"], norm / scale, scale)
        self._replica.model.zero_grad()

        *counters, examples, positions = counts.sum(0)[len(self._terms) :].tolist()
        self.speedometer.add_step(examples, positions)
        for name, count in zip(self._method.counters, counters, strict=True):
            progress.counters[name] = progress.counters.get(name, 0) + count
        return metrics | {f"train/{name}": value for name, value in (extra | progress.counters).items()}

    def _passes(self, micro_batches: list[MicroBatch]) -> list[MicroBatch]:
        """Fewer, where the method can join them. Ranks that share a model must each make as many."""
        if self._replica.sharers > 1 or self._method.spec.train.compile:
            return micro_batches
        alike = defaultdict(list)
        for micro in micro_batches:
            alike[micro.dataset, micro.weight].append(micro)
        joined = []
        for first, *others in alike.values():
            batch = self._method.joined([one.batch for one in (first, *others)]) if others else first.batch
            if batch is None:
                return micro_batches
            joined.append(first._replace(batch=batch))
        return joined

    def _accumulate(self, micro_batches: list[MicroBatch], scales: Tensor) -> Tensor:  # -> [datasets, terms]
        world = self._world
        sums = torch.zeros(len(self._feed.training_sets), len(self._terms), dtype=torch.float64, device=world.device)
        for number, micro in enumerate(micro_batches):
            is_last, slot = number == len(micro_batches) - 1, world.rank + number * world.size
            values = self._replica.accumulate(self._enter(micro), scales * micro.weight, is_last, slot)
            sums[micro.dataset] += values * micro.weight
        return sums

    def _update(self, loss: float, norm: float, scale: float) -> Metrics:
        """Move the weights, unless the loss or the gradient is not finite."""
        progress, options, horizon = self.progress, self._method.spec.optimizer, self._feed.horizon
        lr = schedules.learning_rate(options, progress.step, horizon)
        decay = schedules.weight_decay(options, progress.step, horizon)
        epoch = progress.step / self._feed.steps_per_epoch
        logged = {"lr": lr, "weight_decay": decay, "grad_norm": norm, "epoch": epoch}
        if self._is_scaled:
            logged["loss_scale"] = progress.loss_scale.factor

        if math.isfinite(loss) and math.isfinite(norm):
            self.optimizer.update(lr, decay, norm, progress.updates, scale)
            self._replica.buffers.update()
            logged |= self._method.after_update(self._plain_weights, schedules.progress(progress.step, horizon))
            self.optimizer.update_emas(progress.step)
            progress.updates, progress.skipped_in_a_row, progress.loss = progress.updates + 1, 0, loss
            if self._is_scaled:
                progress.loss_scale = loss_scale.after_update(progress.loss_scale)
        elif self._is_scaled and loss_scale.is_overflow(progress.loss_scale, loss, norm):
            progress.loss_scale = loss_scale.lowered(progress.loss_scale)
        else:
            progress.skipped_in_a_row += 1
        return logged

    def validate(self, pulse: Callable[[], None]) -> Metrics:
        datasets = self._feed.validation_sets
        counts = self._count([], datasets)
        sums = torch.zeros(len(datasets), len(self._terms), dtype=torch.float64, device=self._world.device)
        for micro in self._feed.validation():
            values = self._replica.measure(self._enter(micro))
            if micro.weight:
                sums[micro.dataset] += values
                counts += self._count([micro], datasets)
            pulse()
        return self._ratios("val", datasets, self._world.sum(sums), self._world.sum(counts))

    def _warm_up(self) -> Speedometer:
        """On this rank's first micro-batch of step 1, wherever the run resumes."""
        train, device = self._method.spec.train, self._world.device
        micro = next(self._feed.steps(1, 1))[0]
        counted = [self._replica.warm_up(self._enter(micro)), self._method.size(micro.batch).positions]
        flops, positions = self._world.sum(torch.tensor(counted)).tolist()
        peak = self._world.from_first(lambda: peak_flops(device, compute_type(train.precision, device), train.threads))
        return Speedometer(flops / positions, peak * self._world.size)

    def _enter(self, micro: MicroBatch) -> Any:
        seed_torch(micro.seed, self._world.device)
        return map_tensors(micro.batch, lambda tensor: tensor.to(self._world.device, non_blocking=True))

    def _count(self, micro_batches: Iterable[MicroBatch], datasets: Sequence[AnyDataset]) -> Tensor:
        """For each dataset: the terms' denominators, the counters, and the size."""
        names = [*self._terms, *self._method.counters]
        counts = torch.zeros(len(datasets), len(names) + len(Size._fields), dtype=torch.float64)
        for micro in micro_batches:
            row = [*(micro.counts[name] for name in names), *self._method.size(micro.batch)]
            counts[micro.dataset] += counts.new_tensor(row) * micro.weight
        return counts

    def _reduce(self, sums: Tensor) -> tuple[Tensor, float]:
        """The terms and the gradient norm over all ranks, for the price of one wait for the device."""
        is_counted = self._world.rank < self._replica.sharers  # these hold one whole gradient between them
        squared = self.optimizer.squared_gradient_norm() if is_counted else sums.new_zeros(())
        totals = self._world.sum(torch.cat([sums.flatten(), squared[None]]))
        return totals[:-1].view_as(sums), totals[-1].sqrt().item()

    def _norms_by_module(self, scale: float) -> Metrics:
        if self._modules is None:
            return {}
        own = self._modules.squared()
        squared = self._world.sum(own if self._world.rank < self._replica.sharers else torch.zeros_like(own))
        return dict(zip(self._modules.names, (squared.sqrt() / scale).tolist(), strict=True))

    def _ratios(self, prefix: str, datasets: Sequence[AnyDataset], sums: Tensor, counts: Tensor) -> Metrics:
        """The loss and each term, overall and, where there are several datasets, as `name/dataset`."""
        rows = {"": (sums.sum(0), counts.sum(0))}
        if len(datasets) > 1:
            rows |= {f"/{dataset.name}": (sums[d], counts[d]) for d, dataset in enumerate(datasets) if counts[d].any()}
        metrics: Metrics = {}
        for suffix, (numerators, denominators) in rows.items():
            pairs = zip(self._terms, numerators.tolist(), denominators.tolist(), strict=False)
            means = {name: total / count for name, total, count in pairs if count > 0}
            loss = sum(weight * means.get(name, 0.0) for name, weight in self._method.terms.items() if weight)
            metrics |= {f"{prefix}/{name}{suffix}": value for name, value in (means | {"loss": loss}).items()}
        return metrics
