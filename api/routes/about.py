"""What the service says of itself: its health, its figures, its methods and its routes."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from dalsegno import schemas
from dalsegno.errors import suggest
from dalsegno.spec import METHODS, spec_class
from dalsegno.spec.descriptor import Described, Descriptor
from dalsegno.spec.own_code import SCRIPT, is_own_method

from ..db.tables import Clock
from ..errors import NotFound
from . import views
from .inputs import ADMIN, VIEWER, MayRunCode, TheService
from .lanes import LaneRoute, lane

router = APIRouter(tags=["about"], route_class=LaneRoute)
log = logging.getLogger("dalsegno.api")


@router.get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
@lane("store")
def readiness(service: TheService, response: Response) -> schemas.Readiness:
    """503 only without the database. While the broker or the store is down, workers must still reach the API."""

    def status(name: str, check: Callable[[], object]) -> str:
        try:
            check()
        except Exception as error:
            log.warning("the %s is unavailable: %s", name, error)
            return "unavailable"
        return "ok"

    with service.database.reading() as session:
        database = status("database", lambda: session.execute(select(Clock.id)))
    response.status_code = 200 if database == "ok" else 503
    store = status("store", lambda: next(service.store.list("probes"), None))
    return schemas.Readiness(database=database, broker=status("broker", service.broker.ping), store=store)


@router.get("/openapi.json", dependencies=[VIEWER], include_in_schema=False)
def openapi(request: Request) -> dict[str, Any]:
    return request.app.openapi()


@router.get("/metrics", dependencies=[VIEWER], response_class=PlainTextResponse)
def prometheus_metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.monitor), media_type=CONTENT_TYPE_LATEST)


@router.get("/chores", dependencies=[ADMIN])
def list_chores(service: TheService) -> schemas.Page[schemas.ChoreHealth]:
    """How the background work of the replica that answers is going."""
    return schemas.Page(items=[chore.health for chore in service.chores])


@router.get("/me", dependencies=[VIEWER])
def get_caller(request: Request, may_run_code: MayRunCode) -> schemas.Caller:
    return schemas.Caller(name=request.state.caller.name, role=request.state.caller.role, run_code=may_run_code)


@router.get("/methods", dependencies=[VIEWER])
def list_methods() -> schemas.Page[schemas.MethodSummary]:
    return schemas.Page(items=[schemas.MethodSummary(name=name, summary=spec_class(name).summary) for name in METHODS])


@router.get("/methods/{name}", dependencies=[VIEWER])
def get_method(name: str) -> schemas.Method:
    """Also of `script`. Of any `package.module:Class`, the options that all methods share."""
    if is_own_method(name):
        return views.method(name, Descriptor(json_schema=Described.model_json_schema()), {})
    if name not in (*METHODS, SCRIPT):
        raise NotFound(f"there is no method '{name}'; {suggest(name, METHODS)}")
    kind = spec_class(name)
    return views.method(
        name, Descriptor(summary=kind.summary, json_schema=kind.model_json_schema(), scores=kind.scores), kind.presets
    )
