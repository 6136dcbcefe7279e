"""The routes that every kind of job has: showing it, cancelling it, its logs and its timeline."""

from __future__ import annotations

from fastapi import APIRouter, Path, Request, Response
from sqlalchemy import select

from dalsegno import schemas
from dalsegno.wire.kinds import KINDS, JobKind

from ..access import projects
from ..db.tables import Event, LogLine
from ..jobs import controls, jobs
from ..runs import rows
from . import views
from .inputs import ADMIN, MEMBER, VIEWER, Bounded, Paging, TheService
from .polling import PolledRoute
from .replies import encoded, streamed

router = APIRouter(dependencies=[VIEWER], route_class=PolledRoute)


def _add_routes(kind: JobKind) -> None:
    traits, show = KINDS[kind], views.JOBS[kind]
    path, body = f"/{traits.collection}/{{job_id}}", schemas.JOBS[kind]
    # Generated clients and Prometheus's labels go by a parameter's name, so these two routes keep their own.
    own_path, its_id = f"/{traits.collection}/{{{kind}_id}}", Path(alias=f"{kind}_id")
    controller = {"member": MEMBER, "admin": ADMIN}[traits.controlled_by]

    @router.get(own_path, tags=[traits.collection], name=f"get_{kind}", response_model=body)
    def get(service: TheService, job_id: str = its_id) -> Response:
        with service.database.reading() as session:
            if traits.trains:  # which dashboards poll
                return encoded(views.run(rows.find(session, job_id)))
            return encoded(show(jobs.find(session, kind, job_id)))

    @router.post(
        f"{own_path}/cancel",
        tags=[traits.collection],
        name=f"cancel_{kind}",
        response_model=body,
        dependencies=[controller],
    )
    def cancel(service: TheService, request: Request, job_id: str = its_id) -> Response:
        with service.deciding() as session:
            projects.permit(session, request.state.caller, "cancel", job := jobs.find(session, kind, job_id))
            controls.cancel(session, job, request.state.caller.name)
            return encoded(show(job))

    @router.get(
        f"{path}/logs", tags=[traits.collection], name=f"get_{kind}_logs", response_model=schemas.Page[schemas.LogLine]
    )
    def logs(
        service: TheService,
        job_id: str,
        paging: Paging,
        attempt: Bounded = None,
        rank: Bounded = None,
        newest_first: bool = False,
    ) -> Response:
        equal = {"job_id": job_id, "attempt": attempt, "rank": rank}
        query = select(LogLine).filter_by(**{column: value for column, value in equal.items() if value is not None})
        with service.database.reading() as session:
            jobs.find(session, kind, job_id)
            pieces = paging.in_pieces(
                lambda part: part.page(session, query, LogLine.id, views.log_line, newest_first=newest_first)
            )
            return streamed(pieces)

    @router.get(f"{path}/events", tags=[traits.collection], name=f"get_{kind}_events")
    def events(service: TheService, job_id: str, paging: Paging) -> schemas.Page[schemas.Event]:
        with service.database.reading() as session:
            jobs.find(session, kind, job_id)
            return paging.page(session, select(Event).filter_by(job_id=job_id), Event.id, views.event)


for _kind in KINDS:
    _add_routes(_kind)
