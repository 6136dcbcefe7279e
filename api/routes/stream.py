"""A run's news as server-sent events. An event's id is the place in its metrics, logs and timeline."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Header, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import ENDED

from .. import auth, jobs, metrics, views
from ..refusals import Refusal
from ..service import Service
from ..tables import Event, LogLine
from .inputs import VIEWER, Secret, TheService

router = APIRouter(tags=["runs"], dependencies=[VIEWER])
POLL_SECONDS, QUIET_SECONDS = 0.5, 15
ROWS, POINTS = 1000, 1000  # at a time


@dataclass
class _Follower:
    service: Service
    secret: str | None
    run_id: str
    revision: int = 0
    line: int = 0
    event: int = 0
    shown: object = None
    is_behind: bool = False
    is_over: bool = False

    def news(self) -> list[str]:
        """Each call is one snapshot, and asks again whether the token still holds."""
        with self.service.database.reading() as session:
            auth.authorize(session, self.secret, "viewer")
            run, frames = jobs.find(session, "run", self.run_id), []
            if run.revision > self.revision:
                points = metrics.read(session, run.id, None, 0, metrics.LAST_STEP, POINTS, self.revision or None)
                points.series = {name: series for name, series in points.series.items() if series.steps}
                self.revision = run.revision
                frames.append(self._frame("metrics", points, exclude_none=True))
            lines = select(LogLine).where(LogLine.job_id == run.id, LogLine.id > self.line).order_by(LogLine.id)
            for line in session.scalars(lines.limit(ROWS)):
                self.line = line.id
                frames.append(self._frame("log", views.log_line(line)))
            events = select(Event).where(Event.job_id == run.id, Event.id > self.event).order_by(Event.id)
            for event in session.scalars(events.limit(ROWS)):
                self.event = event.id
                frames.append(self._frame("event", views.event(event)))
            self.is_behind = len(frames) >= ROWS
            self.is_over = run.state in ENDED and not self.is_behind
            if (shown := (run.state, run.reason, run.requested, run.step)) != self.shown or self.is_over:
                self.shown = shown
                frames.append(self._frame("end" if self.is_over else "run", views.run(run, in_list=True)))
        return frames

    def _frame(self, kind: str, body: BaseModel, exclude_none: bool = False) -> str:
        data = body.model_dump_json(exclude_none=exclude_none)
        return f"id: {self.revision}-{self.line}-{self.event}\nevent: {kind}\ndata: {data}\n\n"

    async def frames(self, first: list[str]) -> AsyncIterator[str]:
        yield "".join(first)
        quiet = 0.0
        with suppress(Refusal, SQLAlchemyError):  # the client comes back, and then hears why
            while not self.is_over:
                await asyncio.sleep(0 if self.is_behind else POLL_SECONDS)
                news, quiet = await run_in_threadpool(self.news), quiet + POLL_SECONDS
                if news or quiet > QUIET_SECONDS:
                    quiet = 0
                    yield "".join(news) or ":\n\n"  # a comment, lest a proxy close the connection


@router.get("/runs/{run_id}/stream", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
def stream_run(
    service: TheService, secret: Secret, run_id: str, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Events `metrics`, `log`, `event` and `run`, with the bodies of those routes, and at last `end` with the run."""
    place = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})", last_event_id or "0-0-0")
    if place is None:
        raise SpecError(Problem("Last-Event-ID", "pass back the id of an event that this route sent"))
    follower = _Follower(service, secret, run_id, int(place[1]), int(place[2]), int(place[3]))
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(follower.frames(follower.news()), media_type="text/event-stream", headers=headers)
