"""Narrowing the list of runs, and the values that it can be narrowed by."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Select, func, or_, select
from sqlalchemy.orm import Session

from dalsegno import schemas

from ..db.tables import Job, Tag
from ..evaluations import rankings
from .rows import RUNS

MOST_VALUES = 200  # of one facet. Every search and sweep leaves a tag behind


def matching(equal: Mapping[str, str | None], states: Sequence[str], tags: Sequence[str], text: str) -> Select[Any]:
    query = RUNS.filter_by(**{column: value for column, value in equal.items() if value is not None})
    if states:
        query = query.where(Job.state.in_(states))
    for tag in tags:
        query = query.where(Job.id.in_(select(Tag.job_id).where(Tag.tag == tag)))
    if text := text.strip():
        name, its_id, a_tag = (column.icontains(text, autoescape=True) for column in (Job.name, Job.id, Tag.tag))
        query = query.where(or_(name, its_id, Job.id.in_(select(Tag.job_id).where(a_tag))))
    return query


def count(session: Session, query: Select[Any]) -> int:
    return session.scalars(query.with_only_columns(func.count(Job.number))).one()


def facets(session: Session) -> schemas.RunFacets:
    def last_used(column: Any, runs: Select[Any] = RUNS) -> list[str]:
        values = runs.with_only_columns(column).group_by(column).order_by(func.max(Job.number).desc())
        return sorted(session.scalars(values.limit(MOST_VALUES)))

    scores, metrics = rankings.names_of(session, RUNS)
    return schemas.RunFacets(
        methods=last_used(Job.method),
        projects=last_used(Job.project),
        owners=last_used(Job.owner),
        tags=last_used(Tag.tag, RUNS.join_from(Job, Tag)),
        scores=scores[:MOST_VALUES],
        metrics=metrics[:MOST_VALUES],
    )
