"""The orders in which runs can be listed, and what makes one of them misleading."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, and_, func, select
from sqlalchemy.orm import Session

from dalsegno.errors import Problem, SpecError, suggest
from dalsegno.schemas import RunOrder
from dalsegno.spec import METHODS, spec_class

from ..db.tables import Job, RunScore, Series
from ..jobs import jobs
from .run_scores import PRIMARY

_COLUMNS = {"created": Job.number, "name": Job.name, "state": Job.state, "method": Job.method, "step": Job.step}
NAMED = 4  # groups of runs in a warning
SEARCHED = 50  # runs whose names are searched for one that was meant

# Where no digest was recorded, as by 0.1.0 or for a script's own validation, the spec's sources stand in.
_SOURCES = [Job.spec["data", side].as_string() for side in ("validation", "train")]
_TEST_SET = func.coalesce(RunScore.test_set, Job.spec["evaluation", "data"].as_string(), *_SOURCES)
_VALIDATION_SET = func.coalesce(Job.data["validation_set"].as_string(), *_SOURCES)
_STOPS_EARLY = Job.spec["train", "early_stop", "metric"].as_string().is_not(None)


def meant(session: Session, sort: str) -> str:
    """`loss` is the training loss, unless some run has a score or a series of that very name."""
    if sort.removeprefix("-") == "loss" and not (_is_score(session, "loss") or _is_series(session, "loss")):
        return sort.replace("loss", "train/loss")
    return sort


def _kind(session: Session, query: Select[Any], name: str) -> Literal["column", "score", "metric"]:
    if name in _COLUMNS:
        return "column"
    if _is_score(session, name):
        return "score"
    if "/" in name or _is_series(session, name):
        return "metric"
    known = dict.fromkeys([*_COLUMNS, PRIMARY, *(_all_names_of(session, query) or _built_in_scores())])
    raise SpecError(Problem("sort", f"no such column, score or metric; {suggest(name, known):.1000}"))


def in_order(session: Session, query: Select[Any], sort: str) -> Select[Any]:
    """Scores go from the best, and all else from the least; a `-` reverses that. Runs without the value come last."""
    name = sort.removeprefix("-")
    key: Any
    match _kind(session, query, name):
        case "column":
            key = _COLUMNS[name]
        case "score":
            key, query = RunScore.sort_key, query.outerjoin(RunScore, _of_run(RunScore, name))
        case "metric":
            key, query = Series.last_value, query.outerjoin(Series, _of_run(Series, name))
    return query.order_by((key if name == sort else key.desc()).nulls_last(), Job.number.desc())


def order(session: Session, query: Select[Any], sort: str) -> RunOrder:
    """Which way the values of `in_order` go. For a score that depends on which of its ends is good."""
    name = sort.removeprefix("-")
    kind = _kind(session, query, name)
    rises = {better != "highest" for better in _good_ends(session, query, name)} if kind == "score" else {True}
    if len(rises) != 1:
        return RunOrder(name=name, kind=kind, direction=None)
    return RunOrder(name=name, kind=kind, direction="ascending" if rises.pop() == (name == sort) else "descending")


def _good_ends(session: Session, query: Select[Any], name: str) -> Iterator[str | None]:
    """One run speaks for all that have its method and its primary score."""
    scored = query.with_only_columns(func.max(Job.number)).join(RunScore, _of_run(RunScore, name))
    numbers = session.scalars(scored.group_by(Job.method, Job.primary_score).limit(SEARCHED)).all()
    for run in session.scalars(select(Job).where(Job.number.in_(numbers))):
        about = jobs.spec_of(run).known_scores.get(
            str(run.primary_score if name == PRIMARY else name).partition("/")[0]
        )
        yield about.better if about else None


def warnings(session: Session, query: Select[Any], sort: str) -> list[str]:
    """About sorting all the runs that `query` selects, and not only those of one page."""
    name = sort.removeprefix("-")
    if name in _COLUMNS:
        return []
    is_score = _is_score(session, name)
    table: Any = RunScore if is_score else Series
    ranked = query.with_only_columns(Job.id).join(table, _of_run(table, name))
    if not session.scalar(ranked.limit(1)):
        return list(_nothing_to_rank(session, query, name))
    measures: dict[str, Any] = {}
    if name == PRIMARY:
        measures["different scores"] = Job.primary_score
    if is_score:
        measures["different test sets, or ways to encode and cut one"] = _TEST_SET
    elif name.startswith(("val", "eval")):
        measures["different validation sets"] = _VALIDATION_SET
    found = [line for what, measure in measures.items() for line in _mixed(session, ranked, name, what, measure)]
    if name.startswith("val/") and (stopping := session.scalar(ranked.where(_STOPS_EARLY).limit(1))):
        found.append(
            f"this goes by each run's last {name}, which with train.early_stop, as in {stopping}, "
            "is not that of its best checkpoint; sort by a score to rank those"
        )
    return found


def _mixed(session: Session, ranked: Select[Any], name: str, what: str, measure: Any) -> Iterator[str]:
    runs = ranked.add_columns(measure.label("measure")).subquery()
    groups = select(func.count(), func.min(runs.c.id)).group_by(runs.c.measure)
    found = session.execute(groups.order_by(func.count().desc(), func.min(runs.c.id))).all()
    if len(found) > 1:
        named = [run_id + (f" and {count - 1:,} more" if count > 1 else "") for count, run_id in found[:NAMED]]
        listed = "; ".join([*named, *["and so on"] * (len(found) > NAMED)])
        yield f"the values of {name} are from {len(found):,} {what} ({listed}), so this order is no fair ranking"


def _nothing_to_rank(session: Session, query: Select[Any], name: str) -> Iterator[str]:
    if session.scalar(query.with_only_columns(Job.id).limit(1)):
        known = [one for one in _all_names_of(session, query) if one != name]
        advice = f"; {suggest(name, known)}"[:300] if known and name != PRIMARY else ""
        yield f"none of these runs has a value of '{name}', so they are listed newest first{advice}"


def names_of(session: Session, query: Select[Any]) -> tuple[list[str], list[str]]:
    """The scores and the metrics of the newest of these runs."""
    newest = query.with_only_columns(Job.latest, Job.scores).order_by(Job.number.desc()).limit(SEARCHED)
    runs = session.execute(newest).all()
    return sorted({one for run in runs for one in run.scores}), sorted({one for run in runs for one in run.latest})


def _all_names_of(session: Session, query: Select[Any]) -> list[str]:
    return sorted(set().union(*names_of(session, query)))


def _is_series(session: Session, name: str) -> bool:
    return bool(session.scalar(select(Series.id).where(Series.name == name).limit(1)))


def _of_run(table: Any, name: str) -> ColumnElement[bool]:
    return and_(table.job_id == Job.id, table.name == name)


def _is_score(session: Session, name: str) -> bool:
    is_built_in = name.partition("/")[0] in _built_in_scores()
    return is_built_in or bool(session.scalar(select(RunScore.name).filter_by(name=name).limit(1)))


def _built_in_scores() -> list[str]:
    return [PRIMARY, *dict.fromkeys(score for method in METHODS for score in spec_class(method).scores)]
