"""A run's scores, and the orders in which runs can be listed."""

from __future__ import annotations

import math
from typing import Any

from sqlalchemy import Select, and_, delete, select
from sqlalchemy.orm import Session

from dalsegno.errors import Problem, SpecError, suggest
from dalsegno.spec import METHODS, spec_class

from ..db.tables import Job, RunScore, Series
from ..jobs import jobs

PRIMARY = "primary"  # stands for each run's own primary score
_COLUMNS = {"created": Job.number, "name": Job.name, "state": Job.state, "method": Job.method, "step": Job.step}


def counts_for(evaluation: Job, run: Job) -> bool:
    """Scores on other data, of other weights or by other code are not the run's own."""
    ours, theirs = evaluation.spec["evaluation"], run.spec["evaluation"]
    return all(ours.get(term) == theirs.get(term) for term in ("data", "weights", "entry", "code"))


def update_from(session: Session, evaluation: Job) -> None:
    run = session.scalar(select(Job).where(Job.id == evaluation.run_id))
    if not (run and evaluation.result and counts_for(evaluation, run) and evaluation.step >= run.scored_step):
        return
    run.scores = {name: score["value"] for name, score in evaluation.result["scores"].items()}
    run.scored_step = evaluation.step
    session.execute(delete(RunScore).where(RunScore.job_id == run.id))
    known = jobs.spec_of(evaluation).known_scores
    for name, value in run.scores.items():
        if math.isfinite(value := float(value)):
            about = known.get(name.partition("/")[0])
            sort_key = -value if about and about.better == "highest" else value
            names = [name, PRIMARY] if name == run.primary_score else [name]
            session.add_all(RunScore(job_id=run.id, name=one, sort_key=sort_key) for one in names)


def in_order(session: Session, query: Select[Any], sort: str) -> Select[Any]:
    """Scores go from the best, and all else from the least; a `-` reverses that. Runs without the value come last."""
    name = sort.removeprefix("-")
    scores = [PRIMARY, *dict.fromkeys(score for method in METHODS for score in spec_class(method).scores)]
    key: Any
    if name in _COLUMNS:
        key = _COLUMNS[name]
    elif name.partition("/")[0] in scores or session.scalar(select(RunScore.name).filter_by(name=name).limit(1)):
        key, query = (
            RunScore.sort_key,
            query.outerjoin(RunScore, and_(RunScore.job_id == Job.id, RunScore.name == name)),
        )
    elif "/" in name or session.scalar(select(Series.id).where(Series.name == name).limit(1)):
        key, query = Series.last_value, query.outerjoin(Series, and_(Series.job_id == Job.id, Series.name == name))
    else:
        raise SpecError(Problem("sort", f"no such column, score or metric; {suggest(name, [*_COLUMNS, *scores])}"))
    return query.order_by((key if name == sort else key.desc()).nulls_last(), Job.number.desc())
