"""What goes by a run's validations: when it has stopped improving, and which of its checkpoints is the best."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ..errors import Problem
from .options import Count, Label, NonNegative, Options

if TYPE_CHECKING:
    from .run import RunSpec


class EarlyStop(Options):
    metric: Label = "val/loss"
    """The validation metric to watch. It becomes `checkpoint.best_by`; `checkpoint.best_is` says which end is good."""
    patience: Count = 3
    """The run ends after this many validations in a row without improvement. Those during warm-up do not count."""
    min_delta: NonNegative = 0.0
    """An improvement must be larger than this to count."""


class Plateau(BaseModel, frozen=True):
    """What a run remembers of its validations. Lower is better in here."""

    best: float | None = None
    best_step: int | None = None
    bar: float | None = None  # the last improvement that counted, so that small ones add up
    waited: int = 0  # validations since then


def after_validation(plateau: Plateau, spec: RunSpec, step: int, value: float) -> Plateau:
    assert spec.train.early_stop
    value = -value if spec.checkpoint.best_is == "highest" else value
    best, best_step, bar = plateau.best, plateau.best_step, plateau.bar
    if math.isfinite(value):
        if best is None or value <= best:  # of equals the later is better, as for retention
            best, best_step = value, step
        if bar is None or value < bar - spec.train.early_stop.min_delta:
            return Plateau(best=best, best_step=best_step, bar=value)
    return Plateau(
        best=best, best_step=best_step, bar=bar, waited=plateau.waited + (step > spec.optimizer.warmup_steps)
    )


def is_never_measured(metric: str | None, spec: RunSpec) -> bool:
    return spec.train.validate_every is None and (metric or "").startswith("val/")


def _own_best_by(spec: RunSpec) -> str | None:
    """`checkpoint.best_by`, unless it is merely the preset's."""
    best_by, preset = spec.checkpoint.best_by, spec.presets.get(spec.preset, {})  # the API knows none of users' code
    return None if best_by == preset.get("checkpoint", {}).get("best_by") else best_by


def ranked_by(spec: RunSpec) -> str:
    """What `checkpoint.best_by` comes to. A preset's validation metric gives way where there is no validation."""
    best_by = spec.checkpoint.best_by
    if spec.train.early_stop:
        return spec.train.early_stop.metric
    if is_never_measured(best_by, spec) and not _own_best_by(spec):
        return spec.primary_score
    return best_by or spec.primary_score


def early_stop_problems(spec: RunSpec) -> Iterator[Problem]:
    if (options := spec.train.early_stop) is None:
        if is_never_measured(best_by := _own_best_by(spec), spec) and best_by != spec.primary_score:
            advice = f"give a score, such as {spec.primary_score}"
            yield Problem("checkpoint.best_by", f"train.validate_every is null, so there is no {best_by}; {advice}")
        return
    if spec.train.validate_every is None:
        yield Problem("train.early_stop", "it goes by validations, and train.validate_every is null; remove one")
    if not options.metric.startswith("val/"):
        advice = "give a validation metric, such as val/loss"
        yield Problem("train.early_stop.metric", f"the trainer cannot go by '{options.metric}'; {advice}")
    if _own_best_by(spec) not in (None, options.metric):
        yield Problem("checkpoint.best_by", f"train.early_stop ranks checkpoints by {options.metric}; leave this out")
    if options.metric == "val/loss" and spec.checkpoint.best_is == "highest":
        yield Problem("checkpoint.best_is", "train.early_stop would end the run for a falling val/loss; leave this out")
    if not spec.checkpoint.keep_best:
        yield Problem(
            "checkpoint.keep_best", "train.early_stop ends a run with its best checkpoint, so keep at least 1"
        )


def early_stop_warnings(spec: RunSpec) -> Iterator[Problem]:
    train = spec.train
    if train.early_stop and train.steps and train.validate_every:
        waits = spec.optimizer.warmup_steps // train.validate_every + train.early_stop.patience
        if waits * train.validate_every >= train.steps:
            yield Problem(
                "train.early_stop.patience",
                f"it cannot run out within {train.steps} steps; lower it or train.validate_every",
            )
