"""All that is due in a search, short of a new trial: marks, verdicts, cuts, outcomes, and its end."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy.orm import Session

from dalsegno.schemas import ENDED
from dalsegno.spec.own_code import SCRIPT

from ..checkpoints import checkpoints
from ..db.tables import Job, Trial
from ..errors import NotFound
from ..evaluations import evaluations
from ..jobs import attempts, jobs
from ..jobs.states import AT_REST, move
from ..metrics import metrics
from . import controls, halving, metric_checks, space
from .trials import Trials, first_step, time_at, verdict, warmup_field, warmup_of

Change = Callable[[], object]


def due(session: Session, trials: Trials) -> Iterator[Change]:
    """Make each change before you ask for the next. To learn whether there is any, a reading transaction will do."""
    if (search := trials.search).state != "running":
        return
    if not search.requested and (why := metric_checks.never_logged(trials)):
        yield partial(controls.fail, session, search, why)
        return
    for trial in trials.open:
        if (run := trials.run_of(trial)) is None:
            yield partial(_set, trial, outcome="failed", reason="its run was deleted", ends=trial.begins)
        elif _is_resolved(run) or run.state in ENDED:  # till then its length is provisional
            yield from _settle_rungs(trials, run)
            yield from _judge(session, trials, trial, run)
            yield from _steer(session, trials, trial, run)
            yield from _conclude(session, trials, trial, run)
    if search.requested:
        if all(run.state in AT_REST and not run.requested for run in trials.open_runs):
            yield partial(controls.come_to_rest, session, search)
    elif len(trials.all) == trials.plan.trials and not trials.open:
        yield partial(_finish, session, trials)


def _is_resolved(run: Job) -> bool:
    return run.checked and not run.awaits_run


def _set(row: object, **columns: Any) -> None:
    for column, value in columns.items():
        setattr(row, column, value)


def _finite(value: float | str | None) -> float | None:
    return float(value) if value is not None and math.isfinite(float(value)) else None


def _settle_rungs(trials: Trials, run: Job) -> Iterator[Change]:
    """Until they are settled there is only one open trial, so it is always the same one that they come from."""
    search, plan = trials.search, trials.plan
    if search.rungs is not None or not _is_resolved(run) or not (run.total_steps or run.state == "succeeded"):
        return
    length, every = run.total_steps or run.step, 1
    if run.method != SCRIPT:
        every = run.spec["train"]["validate_every" if plan.metric.startswith("val/") else "log_every"] or max(length, 1)
    searched = space.parse(plan.space).get(warmup_field(run.spec), [])
    warmups = [math.ceil(one) for one in space.extremes(searched) if isinstance(one, int | float)]
    rungs = halving.ladder(first_step(run), length, plan.reduction, warmups or [warmup_of(run.spec)], every)
    warnings = [*search.warnings, *metric_checks.late_rungs(rungs, first_step(run), length)]
    yield partial(_set, search, rungs=rungs, length=length, warnings=warnings)


def _judge(session: Session, trials: Trials, trial: Trial, run: Job) -> Iterator[Change]:
    """A mark stands once it is made, whatever a run that repeats the step logs there."""
    if _is_resolved(run) and trial.warmup_steps is None:
        yield partial(_set, trial, warmup_steps=warmup_of(run.spec))
    while verdict(trial) is not False:
        if verdict(trial) is None:
            *earlier, mark = trial.marks
            rivals = trials.rivals(trial, mark["rung"])
            if (goes_on := halving.goes_on(trials.loss(mark["value"]), rivals, trials.plan.reduction)) is None:
                return
            yield partial(_set, trial, marks=[*earlier, mark | {"goes_on": goes_on}])
        elif reached := _next_mark(session, trials, trial, run):
            yield partial(_set, trial, marks=[*trial.marks, reached])
        else:
            return


def _next_mark(session: Session, trials: Trials, trial: Trial, run: Job) -> dict[str, Any] | None:
    """The first value that it has logged at or after its next rung."""
    metric, ahead = trials.plan.metric, trials.rungs_ahead(trial, run)
    if not ahead or metric not in run.latest:
        return None
    (rung, first), last = ahead[0], (trials.last_step(run) or metrics.LAST_STEP) - 1
    [(_, points)] = metrics.read(session, run.id, [metric], first, max(last, first), 2**53, None).series
    if not len(points["steps"]) or points["steps"][0] > last:
        return None
    return {"rung": rung, "step": int(points["steps"][0]), "value": _finite(points["values"][0]), "goes_on": None}


def _steer(session: Session, trials: Trials, trial: Trial, run: Job) -> Iterator[Change]:
    goes_on, attempt = verdict(trial), run.live_attempt
    if attempt:
        # Its trainer did not stop by itself: it is an older one, or its first rank does not log the metric.
        if goes_on is False and not attempt.order and (attempt.last_step or 0) > trial.marks[-1]["step"]:
            yield partial(attempts.order, session, attempt, "stop", _why_cut(trials, trial))
    elif run.state == "queued" and run.awaits_search:
        if goes_on is None:
            reason = f"waiting for earlier trials to reach step {trial.marks[-1]['rung']}"
            if run.reason != reason:
                yield partial(_set, run, reason=reason)
        elif not goes_on and _has_stopped_at(session, run, trial.marks[-1]["step"]):
            yield partial(_cut, session, run, _why_cut(trials, trial))
        else:
            yield partial(_set, run, awaits_search=False, reason=run.reason if run.not_before else jobs.UNSCHEDULED)


def _has_stopped_at(session: Session, run: Job, step: int) -> bool:
    """After a fault between its value and its checkpoint, it must get there again."""
    last = run.attempts[-1]
    was_clean = all(one.outcome and one.outcome["kind"] == "stopped" for one in last.placements)
    is_saved = any(checkpoint.step >= step for checkpoint in checkpoints.committed(session, run.id))
    return is_saved or (was_clean and (last.last_step or 0) >= step)


def _why_cut(trials: Trials, trial: Trial) -> str:
    mark, plan = trial.marks[-1], trials.plan
    fault = "is not finite" if mark["value"] is None else f"{mark['value']:.4g} is not in the best 1/{plan.reduction}"
    return f"cut at step {mark['step']}: its {plan.metric} {fault}"


def _cut(session: Session, run: Job, reason: str) -> None:
    run.stopped_early, run.awaits_search = True, False
    move(session, run, "succeeded", reason)
    attempts.prune_what_it_used(session, run)


def _conclude(session: Session, trials: Trials, trial: Trial, run: Job) -> Iterator[Change]:
    """The verdict comes before whatever the run did past its rung, since that is a matter of timing."""
    is_held = run.state == "cancelled" and trials.search.requested == "cancel"  # to go on if the search is resumed
    if run.state not in ENDED or verdict(trial) is None or is_held:
        return
    outcome, step, value, reason = "failed", run.step, None, run.reason
    if not verdict(trial):
        outcome, step, value, reason = "cut", trial.marks[-1]["step"], trial.marks[-1]["value"], _why_cut(trials, trial)
    elif run.state == "succeeded":
        metric = trials.plan.metric
        outcome, value = "finished", _finite(_final_value(session, run, metric))
        if value is None:
            reason = f"its last {metric} is not finite" if metric in run.latest else metric_checks.absence(metric, run)
    yield partial(_set, trial, outcome=outcome, step=step, value=value, reason=reason, ends=time_at(trial, run))


def _final_value(session: Session, run: Job, metric: str) -> float | str | None:
    """That of the checkpoint that would be evaluated, which with `train.early_stop` is its best and not its last."""
    if run.spec.get("train", {}).get("early_stop"):
        with suppress(NotFound):
            at_best = metrics.value_at(session, run, metric, checkpoints.find(session, f"{run.id}:best").step)
            return run.latest.get(metric) if at_best is None else at_best
    return run.latest.get(metric)


def _finish(session: Session, trials: Trials) -> None:
    search, plan = trials.search, trials.plan
    if not (best := trials.best_runs(session)):
        why = f"no trial is left that has a finite {plan.metric}; of the first: {trials.all[0].reason}"
        controls.move(session, search, "failed", why)
        return
    for _, run_id in best[: plan.evaluate]:
        if (run := jobs.find(session, "run", run_id)).state == "succeeded":
            evaluations.queue_final(session, run)
    controls.move(session, search, "succeeded", "finished")
