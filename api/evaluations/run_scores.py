"""A run's scores: which evaluations give them, and their copies to sort by."""

from __future__ import annotations

import math
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dalsegno.spec.own_code import SCRIPT

from ..db.tables import Job, RunScore
from ..jobs import jobs

PRIMARY = "primary"  # stands for each run's own primary score


def counts_for(evaluation: Job, run: Job) -> bool:
    """Scores on other data, of other weights or by other code are not the run's own."""
    return not departures(evaluation, run)


def departures(evaluation: Job, run: Job) -> list[str]:
    ours, theirs = evaluation.spec["evaluation"], run.spec["evaluation"]
    return [term for term in ("data", "weights", "entry", "code") if ours.get(term) != theirs.get(term)]


def measured_on(spec: dict[str, Any], *, is_evaluation: bool = True) -> str:
    """The data of a spec's evaluations, or else of what it validates and renders while training, in words."""
    data = spec.get("data") or {}
    if sources := (is_evaluation and spec["evaluation"].get("data")) or data.get("validation"):
        return _listed(sources)
    if spec["method"] == SCRIPT or not data.get("train"):
        return "the data that its code reads"
    return f"files held out from {_listed(data['train'])}"


def _listed(sources: list[dict[str, Any]]) -> str:
    places = (one["uri"] + (f" ({one['split']})" if one.get("split") else "") for one in sources)
    return ", ".join(dict.fromkeys(places))


def update_from(session: Session, evaluation: Job) -> None:
    run = session.scalar(select(Job).where(Job.id == evaluation.run_id))
    if not (run and evaluation.result and counts_for(evaluation, run) and evaluation.step >= run.scored_step):
        return
    run.scores = {name: score["value"] for name, score in evaluation.result["scores"].items()}
    run.scored_step = evaluation.step
    session.execute(delete(RunScore).where(RunScore.job_id == run.id))
    known = jobs.spec_of(evaluation).known_scores
    test_set = " ".join(filter(None, map(evaluation.result.get, ("test_set", "comparison_key")))) or None
    for name, value in run.scores.items():
        if math.isfinite(value := float(value)):
            about = known.get(name.partition("/")[0])
            sort_key = -value if about and about.better == "highest" else value
            names = [name, PRIMARY] if name == run.primary_score else [name]
            session.add_all(RunScore(job_id=run.id, name=one, sort_key=sort_key, test_set=test_set) for one in names)
