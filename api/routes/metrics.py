"""A run's metric series."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Response

from dalsegno import schemas
from dalsegno.errors import Problem, SpecError

from ..access import projects
from ..jobs import jobs
from ..metrics import clock, history, metrics
from .inputs import VIEWER, Bounded, Member, TheService, whole_number
from .polling import PolledRoute
from .replies import encoded, streamed

router = APIRouter(dependencies=[VIEWER], route_class=PolledRoute)
MOST_POINTS = 1_000_000


@router.get("/runs/{run_id}/metrics", tags=["runs"], response_model=schemas.Metrics)
def get_metrics(
    service: TheService,
    run_id: str,
    names: Annotated[str | None, Query(description="Comma-separated. Default: all.")] = None,
    from_step: Bounded = None,
    to_step: Bounded = None,
    max_points: Annotated[int, Query(ge=1, le=1_000_000)] = 1000,
    cursor: Annotated[str | None, Query(description="From an earlier reply: only what is new since.")] = None,
) -> Response:
    wanted = [name.strip() for name in names.split(",") if name.strip()] if names else None
    first, last = from_step or 0, metrics.LAST_STEP if to_step is None else to_step
    since = whole_number(cursor) if cursor else None
    with service.database.reading() as session:
        return streamed(metrics.read(session, run_id, wanted, first, last, max_points, since).as_json())


@router.get("/runs/{run_id}/history", tags=["runs"], response_model=schemas.History)
def get_history(
    service: TheService,
    run_id: str,
    name: Annotated[str, Query(max_length=500, description="Of one series.")],
    cursor: Annotated[str | None, Query(description="`next_cursor` of the page before.")] = None,
) -> Response:
    """Every point, in pages, where `metrics` would put them in buckets."""
    with service.database.reading() as session:
        page = history.read(session, jobs.find(session, "run", run_id), name, cursor)
    return streamed(page.as_json())


@router.get("/runs/{run_id}/clock", tags=["runs"], response_model=schemas.RunClock)
def get_clock(service: TheService, run_id: str) -> Response:
    """When it reached its steps, for charts by time."""
    with service.database.reading() as session:
        return encoded(clock.read(session, jobs.find(session, "run", run_id)))


@router.post("/runs/{run_id}/metrics", tags=["runs"], response_model=schemas.Written)
def add_metrics(service: TheService, who: Member, run_id: str, body: schemas.NewMetrics) -> Response:
    for name, points in body.series.items():
        if len(points.steps) != len(points.values):
            raise SpecError(Problem(f"series.{name}", f"{len(points.steps)} steps, but {len(points.values)} values"))
    columns = {name: (points.steps, points.values) for name, points in body.series.items()}
    if (count := sum(len(steps) for steps, _ in columns.values())) > MOST_POINTS:
        raise SpecError(Problem("series", f"a request may hold {MOST_POINTS:,} points; send these in parts"))
    with service.database.recording() as session:
        head, stream = metrics.hold(session, run_id), (who.token_id, run_id)
        if service.audited_streams.holds(stream):
            projects.require_member(session, who, head.project)
        else:
            projects.permit(session, who, "add_metrics", jobs.find(session, "run", run_id), series=list(columns)[:10])
        metrics.add_own(session, head, columns)
    service.audited_streams.add(stream)
    return encoded(schemas.Written(points=count))
