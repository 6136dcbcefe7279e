"""The workers' side of the API. It is internal, and may change between versions."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.wire import protocol

from ..checkpoints import missing_files
from ..code import builds, uploads
from ..db.tables import Job, PathCheck
from ..errors import Conflict, Unauthorized
from ..jobs import attempts, ingest
from ..runs import checks, outputs, path_checks
from ..scheduling import dispatch, leases
from .inputs import WORKER, TheService
from .lanes import LaneRoute, lane
from .replies import encoded

router = APIRouter(prefix="/worker", dependencies=[WORKER], include_in_schema=False, route_class=LaneRoute)


@router.post("/register")
@lane("workers")
def register(service: TheService, request: Request, message: protocol.Registration) -> protocol.RegistrationReply:
    if expiry := request.state.caller.expiry():
        raise Unauthorized(expiry)
    with service.deciding() as session:
        leases.register(session, message)
    return protocol.RegistrationReply.model_validate(
        vars(service.settings) | {"has_embedded_broker": service.settings.broker_url.startswith("sqla+")}
    )


@router.post("/heartbeat")
@lane("heartbeats")
def heartbeat(service: TheService, request: Request, message: protocol.Heartbeat) -> Response:
    if (expiry := request.state.caller.expiry()) and message.state == "ready":
        message.state = "leaving"
    with service.deciding() if message.gone else service.database.recording() as session:
        reply = leases.heartbeat(session, message)
        if expiry:
            leases.dismiss(session, message.node, expiry.replace("this token", "its token"))
        reply.profiles, reply.leave = outputs.wanted_profiles(session, message.supervising), expiry
        return encoded(reply)


@router.post("/pong", status_code=204)
@lane("heartbeats")
def answer_ping(service: TheService, message: protocol.Sender) -> None:
    with service.database.recording() as session:
        dispatch.acknowledge(session, message)


def _unchecked(session: Session, job_id: str) -> Job:
    job = session.scalar(select(Job).where(Job.id == job_id, ~Job.checked))
    if job is None:
        raise Conflict(f"{job_id} needs no check")
    return job


@router.post("/checks/{subject}/claim")
@lane("workers")
def claim_check(service: TheService, subject: str) -> protocol.CheckRequest:
    """`subject` is the id of a job, or of a check that was asked for before any submission."""
    with service.database.reading() as session:
        if check := session.get(PathCheck, subject):
            return protocol.CheckRequest(locations=check.locations)
        return checks.request_for(session, _unchecked(session, subject))


@router.post("/checks/{subject}", status_code=204)
@lane("workers")
def report_check(service: TheService, subject: str, message: protocol.CheckResult) -> None:
    with service.deciding() as session:
        dispatch.acknowledge(session, message)
        if check := session.get(PathCheck, subject):
            path_checks.take_result(check, message)
        else:
            checks.take_result(session, _unchecked(session, subject), message)


@router.post("/builds/{digest}/claim")
@lane("workers")
def claim_build(service: TheService, digest: str) -> protocol.StoredCode:
    with service.database.reading() as session:
        return protocol.StoredCode(digest=digest, packages=uploads.find(session, digest).packages)


@router.post("/builds/{digest}", status_code=204)
@lane("workers")
def report_build(service: TheService, digest: str, message: protocol.BuildResult) -> None:
    with service.deciding() as session:
        dispatch.acknowledge(session, message)
        builds.take_result(session, uploads.find(session, digest).digest, message.node, message.error)


@router.post("/attempts/{attempt_id}/claim")
@lane("workers")
def claim(service: TheService, attempt_id: str, message: protocol.Claim) -> protocol.Launch:
    with service.database.deciding() as session:
        dispatch.acknowledge(session, message)
        launch = attempts.claim(session, attempt_id, message)
        if names := launch.spec.get("secrets"):
            try:
                launch.secrets = service.vault.reveal(session, launch.spec["project"], names)
            except Conflict as error:
                launch.obstacle = str(error)
        return launch


@router.post("/attempts/{attempt_id}/journal")
@lane("workers")
def ship(service: TheService, attempt_id: str, message: protocol.Shipment) -> Response:
    return encoded(ingest.receive(service.database, attempt_id, message))


@router.post("/attempts/{attempt_id}/missing")
@lane("workers")
def look_for_file(service: TheService, attempt_id: str, message: protocol.Missing) -> protocol.MissingReply:
    return missing_files.look_for(service.database, service.store, attempt_id, message)


@router.post("/attempts/{attempt_id}/parts", status_code=204)
@lane("workers")
def commit_part(service: TheService, attempt_id: str, message: protocol.CheckpointPart) -> None:
    with service.deciding() as session:
        ingest.take_part(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/outputs", status_code=204)
@lane("workers")
def deliver(service: TheService, attempt_id: str, message: protocol.UploadedFiles) -> None:
    with service.database.deciding() as session:
        outputs.record_upload(session, attempt_id, message)


@router.post("/attempts/{attempt_id}/finish", status_code=204)
@lane("workers")
def finish(service: TheService, attempt_id: str, message: protocol.FinalReport) -> None:
    with service.deciding() as session:
        ingest.take_final_report(session, attempt_id, message)
