"""The workers' side of the API. It is internal, and may change between versions."""

from __future__ import annotations

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno import protocol
from dalsegno.spec import restore

from .. import attempts, ingest, jobs, leases, outputs, submissions
from ..refusals import Conflict
from ..tables import Job
from .inputs import WORKER, TheService
from .replies import encoded

router = APIRouter(prefix="/worker", dependencies=[WORKER], include_in_schema=False)


@router.post("/register")
def register(service: TheService, message: protocol.Registration) -> protocol.Welcome:
    with service.deciding() as session:
        leases.register(session, message)
    return protocol.Welcome.model_validate(vars(service.settings))


@router.post("/heartbeat")
def heartbeat(service: TheService, message: protocol.Heartbeat) -> Response:
    with service.deciding() if message.gone else service.database.recording() as session:
        orders = leases.heartbeat(session, message)
        return encoded(protocol.Orders(orders=orders, profiles=outputs.wanted_profiles(session, message.supervising)))


def _unchecked(session: Session, job_id: str) -> Job:
    job = session.scalar(select(Job).where(Job.id == job_id, ~Job.checked))
    if job is None:
        raise Conflict(f"{job_id} needs no check")
    return job


@router.post("/checks/{job_id}/claim")
def claim_check(service: TheService, job_id: str) -> protocol.CheckRequest:
    with service.database.reading() as session:
        job = _unchecked(session, job_id)
        return protocol.CheckRequest(locations=jobs.paths_to_check(job.kind, restore(job.spec)))


@router.post("/checks/{job_id}", status_code=204)
def report_check(service: TheService, job_id: str, message: protocol.CheckResult) -> None:
    with service.deciding() as session:
        submissions.take_check(session, _unchecked(session, job_id), message)


@router.post("/attempts/{attempt_id}/claim")
def claim(service: TheService, attempt_id: str, message: protocol.Claim) -> protocol.Launch:
    with service.database.deciding() as session:
        return attempts.claim(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/journal", status_code=204)
def ship(service: TheService, attempt_id: str, message: protocol.Shipment) -> None:
    with service.database.recording() as session:
        ingest.take_shipment(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/parts", status_code=204)
def commit_part(service: TheService, attempt_id: str, message: protocol.Part) -> None:
    with service.deciding() as session:
        ingest.take_part(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/outputs", status_code=204)
def deliver(service: TheService, attempt_id: str, message: protocol.Delivered) -> None:
    with service.database.deciding() as session:
        outputs.take(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/finish", status_code=204)
def finish(service: TheService, attempt_id: str, message: protocol.Farewell) -> None:
    with service.deciding() as session:
        attempts.finish(session, attempt_id, message)
