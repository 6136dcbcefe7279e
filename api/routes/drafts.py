"""What helps to write a spec before it is submitted."""

from __future__ import annotations

from fastapi import APIRouter

from dalsegno import schemas

from ..code import uploads
from ..jobs import jobs
from ..runs import drafts, path_checks, submissions
from ..runs.remote_data import RemoteData
from .inputs import VIEWER, MayRunCode, Member, TheService
from .lanes import LaneRoute, lane

router = APIRouter(tags=["runs"], dependencies=[VIEWER], route_class=LaneRoute)


@router.get("/runs/{run_id}/draft")
def get_draft(service: TheService, run_id: str) -> schemas.Draft:
    """Its spec, to change and submit as a new run. Checkpoints that have been deleted since are left out."""
    with service.database.reading() as session:
        return drafts.of_run(session, jobs.find(session, "run", run_id))


@router.post("/path-checks", status_code=201)
@lane("submissions")
def check_paths(
    service: TheService, who: Member, may_run_code: MayRunCode, body: schemas.NewPathCheck
) -> schemas.PathCheck:
    """Ask a worker whether it finds a spec's paths. Missing code, entry files or secrets are a 422."""
    submissions.refuse_if_large(submissions.size_of(body.spec), "spec")
    spec = RemoteData(service, who, may_run_code).check_spec(body.spec).resolved.spec
    with service.database.reading() as session:
        uploads.require_present(session, spec)
    drafts.require_entries(service.store, spec)
    with service.deciding() as session:
        return path_checks.shown(session, path_checks.ask(session, jobs.paths_to_check("run", spec)))


@router.get("/path-checks/{check_id}")
def get_path_check(service: TheService, check_id: str) -> schemas.PathCheck:
    """If it is not pending and has no `node`, no worker is online or none has answered within 30 s."""
    with service.database.reading() as session:
        return path_checks.shown(session, path_checks.find(session, check_id))
