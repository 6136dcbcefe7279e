"""Preparing a spec's data ahead of its runs."""

from __future__ import annotations

from fastapi import APIRouter
from sqlalchemy import select

from dalsegno import documents, schemas

from .. import controls, jobs, submissions, views
from ..tables import Job
from .inputs import VIEWER, Member, Paging, TheService
from .lanes import LaneRoute, lane

router = APIRouter(prefix="/preparations", tags=["preparations"], dependencies=[VIEWER], route_class=LaneRoute)


@router.post("", status_code=201)
@lane("submissions")
def request_preparation(service: TheService, owner: Member, body: schemas.NewPreparation) -> schemas.Preparation:
    document = documents.plain(body.spec)
    submissions.refuse_if_large(submissions.size_of(document), "spec")
    examined = submissions.examine(service.database, document, service.settings.data_roots)
    with service.deciding() as session:
        return views.preparation(submissions.create_preparation(session, body, examined, owner))


@router.get("")
def list_preparations(service: TheService, paging: Paging) -> schemas.Page[schemas.Preparation]:
    query = select(Job).filter_by(kind="preparation")
    with service.database.reading() as session:
        return paging.page(session, query, Job.number, views.preparation, newest_first=True)


@router.get("/{preparation_id}")
def get_preparation(service: TheService, preparation_id: str) -> schemas.Preparation:
    with service.database.reading() as session:
        return views.preparation(jobs.find(session, "preparation", preparation_id))


@router.post("/{preparation_id}/cancel")
def cancel_preparation(service: TheService, who: Member, preparation_id: str) -> schemas.Preparation:
    """What it has prepared so far is kept."""
    with service.deciding() as session:
        controls.cancel(session, job := jobs.find(session, "preparation", preparation_id), who)
        return views.preparation(job)
