"""A search, as the routes show it."""

from __future__ import annotations

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno import schemas

from ..checkpoints import finals
from ..db.tables import Job, Search, Trial
from . import metric_checks
from .trials import Trials

_AS_STORED = ("id", "name", "project", "owner", "state", "requested", "rungs", "created_at")
_OF_TRIAL = ("number", "run_id", "params", "outcome", "reason", "value", "marks")
_OF_RUN = (Job.id, Job.state, Job.reason, Job.step, Job.total_steps, Job.stopped_early)


def summary(session: Session, search: Search) -> schemas.SearchSummary:
    trials = Trials(session, search)
    return schemas.SearchSummary.model_validate(_summary(trials, trials.best_runs(session)))


def whole(session: Session, search: Search) -> schemas.Search:
    trials = Trials(session, search)
    listed = select(*_OF_RUN).join(Trial, Trial.run_id == Job.id).where(Trial.search_id == search.id)
    runs = {row.id: row for row in session.execute(listed)}
    ranked = trials.best_runs(session)
    ranks = {trial.number: rank for rank, (trial, _) in enumerate(ranked, 1)}
    shown = [_trial(trials, one, runs.get(str(one.run_id))) | {"rank": ranks.get(one.number)} for one in trials.all]
    return schemas.Search.model_validate(_summary(trials, ranked) | {"spec": search.document, "trials": shown})


def _summary(trials: Trials, ranked: list[tuple[Trial, str]]) -> dict[str, Any]:
    search = trials.search
    best, run_id = next(iter(ranked), (None, None))
    return {column: getattr(search, column) for column in _AS_STORED} | {
        "reason": search.reason or _obstacle(trials),
        "plan": trials.plan,
        "ended_trials": len(trials.all) - len(trials.open),
        "best": run_id,
        "best_value": best and best.value,
        "warnings": search.warnings + (metric_checks.suspicion(trials) if search.state == "running" else []),
        "ended_at": search.moved_at if search.state in schemas.ENDED else None,
    }


def _obstacle(trials: Trials) -> str | None:
    runs = trials.open_runs
    if paused := next((run for run in runs if run.state == "paused"), None):
        return f"its trial {paused.id} is paused, and later ones may wait for it"
    for run in runs:
        if run.state == "queued" and finals.awaited(run.checkpoint_id, run.baseline_id):
            return run.reason
    if trials.search.rungs is None and trials.plan.parallel > 1 and any(run.state == "running" for run in runs):
        return "one trial runs alone until its length is known; call job.set_total_steps, or give --rungs"
    return None


def _trial(trials: Trials, trial: Trial, run: Any) -> dict[str, Any]:
    shown: dict[str, Any] = {column: getattr(trial, column) for column in _OF_TRIAL}
    if run is None:
        state = "failed" if trial.outcome in ("failed", None) else "succeeded"
        gone = {"state": state, "stopped_early": trial.outcome == "cut", "deleted": trial.run_id is not None}
        return shown | gone | {"step": trial.step or 0}
    if not trial.outcome and (whole_run := trials.run_of(trial)):
        shown |= {"value": whole_run.latest.get(trials.plan.metric), "reason": run.reason}
    return shown | {column: getattr(run, column) for column in ("state", "step", "total_steps", "stopped_early")}
