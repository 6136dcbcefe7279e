"""Finds out, as early as can be, that a search's metric is not what its user meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal

from dalsegno.documents import is_under
from dalsegno.errors import Problem, SpecError, suggest
from dalsegno.spec import RunSpec
from dalsegno.spec.directions import better_by_name
from dalsegno.spec.early_stop import is_never_measured
from dalsegno.spec.own_code import SCRIPT

from ..db.tables import Job
from .trials import Trials

LOSSES = ("val/loss", "train/loss")
_ENGINES_SERIES = ("val/", "train/", "speed/", "time/", "grad_norm/")
# What a loss is measured on, or what it is.
_YARDSTICK = (
    *("data.train", "data.validation", "data.validation_share", "data.max_validation_files"),
    *("objective", "train.validation_batches", "train.micro_batch_size"),
    *("train.micro_batch_seconds", "train.micro_batch_tokens", "data.max_tokens", "data.stride"),
    *("model.sequence_length", "model.frames", "model.clip_frames"),
)


def refuse_unknown(metric: str, spec: RunSpec) -> None:
    """Only its trainer knows all that a method logs, and only users' code what that logs."""
    if spec.method != SCRIPT and is_never_measured(metric, spec):
        why = f"train.validate_every is null, so no trial would log {metric}; validate, or give train/loss"
        raise SpecError(Problem("metric", why))
    if spec.code or metric in LOSSES:
        return
    if metric in spec.known_scores:
        raise SpecError(Problem("metric", f"'{metric}' is a score, not a series that a run logs; try val/loss"))
    if not metric.startswith(_ENGINES_SERIES) or get_close_matches(metric, LOSSES, cutoff=0.9):
        raise SpecError(Problem("metric", f"{spec.method} logs no '{metric}'; {suggest(metric, LOSSES)}"))


def better_by_spec(metric: str, spec: RunSpec) -> Literal["lowest", "highest"]:
    if spec.checkpoint.best_by == metric and spec.checkpoint.best_is:
        return spec.checkpoint.best_is
    score = spec.known_scores.get(metric.rpartition("/")[2])
    return score.better if score and score.better else "lowest"


def doubts(metric: str, is_assumed_lowest: bool, fields: Iterable[str]) -> Iterator[Problem]:
    if is_assumed_lowest and better_by_name(metric) == "highest":
        yield Problem("better", f"the lowest {metric} counts as the best; if that is not meant, give --better highest")
    for field in fields:
        if is_under(field, *_YARDSTICK):
            yield Problem(field, f"it may change what {metric} is measured on, so that trials are not ranked fairly")


def late_rungs(rungs: list[int], first: int, last: int) -> Iterator[str]:
    if not rungs or 3 * (rungs[0] - first) > last - first:
        when = f"before step {rungs[0]} of {last}" if rungs else "at all"
        yield f"rungs: no trial can be cut {when}; log the metric more often (train.validate_every), or warm up sooner"


def absence(metric: str, run: Job) -> str:
    return f"it has logged no '{metric}'" + (f"; {suggest(metric, run.latest)}" if run.latest else "")


def _is_unseen(trials: Trials) -> bool:
    has_value = any(trial.marks or trial.value is not None for trial in trials.all)
    return not has_value and all(trials.plan.metric not in run.latest for run in trials.open_runs)


def _has_near_miss(metric: str, run: Job) -> bool:
    return bool(get_close_matches(metric, run.latest, cutoff=0.8))


def _is_past_first_rung(trials: Trials, run: Job) -> bool:
    return run.step > min(trials.search.rungs or [run.step])


def never_logged(trials: Trials) -> str | None:
    """Why the search is to fail, once it is plain that no trial will log its metric."""
    metric = trials.plan.metric
    for run in trials.open_runs if _is_unseen(trials) else ():
        if run.method == SCRIPT:  # which may log it late, or leave early on a bad point
            is_second = any(trial.outcome == "finished" for trial in trials.all)
            is_plain = run.state == "succeeded" and (is_second or _has_near_miss(metric, run))
        elif metric.startswith("val/"):
            is_plain = "val/loss" in run.latest
        else:
            is_plain = run.state == "succeeded" or ("train/loss" in run.latest and _is_past_first_rung(trials, run))
        if is_plain:
            return f"metric: run {run.id} has got to step {run.step}, and {absence(metric, run)}"
    return None


def suspicion(trials: Trials) -> list[str]:
    """A warning for the time until then."""
    metric, runs = trials.plan.metric, trials.open_runs if _is_unseen(trials) else []
    suspects = (run for run in runs if run.method == SCRIPT)
    run = next((run for run in suspects if _has_near_miss(metric, run) or _is_past_first_rung(trials, run)), None)
    return [f"metric: a trial is under way, and so far {absence(metric, run)}"] if run else []
