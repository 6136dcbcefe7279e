"""A run's news as server-sent events. An event's id is the place in its metrics, logs and timeline."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated

from fastapi import APIRouter, Header, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import ENDED

from ..access import auth
from ..db.tables import Event, Job, LogLine
from ..errors import Refusal
from ..jobs import jobs
from ..metrics import metrics
from ..service import Service
from . import views
from .inputs import VIEWER, Secret, TheService
from .lanes import LaneRoute, serve
from .replies import read_back, spool

router = APIRouter(tags=["runs"], dependencies=[VIEWER], route_class=LaneRoute)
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

    def news(self) -> IO[bytes]:
        """Each call is one snapshot, and asks again whether the token still holds."""
        with self.service.database.reading() as session:
            auth.authorize(session, self.secret, "viewer")
            return spool(self._frames(session, jobs.find(session, "run", self.run_id)))

    def _frames(self, session: Session, run: Job) -> Iterator[bytes]:
        if run.revision > self.revision:
            points = metrics.read(session, run.id, None, 0, metrics.LAST_STEP, POINTS, self.revision or None)
            points = points._replace(series=((name, one) for name, one in points.series if len(one["steps"])))
            self.revision = run.revision
            yield from self._frame("metrics", points.as_json())
        lines = select(LogLine).where(LogLine.job_id == run.id, LogLine.id > self.line).order_by(LogLine.id)
        for line in (new_lines := session.scalars(lines.limit(ROWS)).all()):
            self.line = line.id
            yield from self._frame("log", [to_json(views.log_line(line))])
        events = select(Event).where(Event.job_id == run.id, Event.id > self.event).order_by(Event.id)
        for event in (new_events := session.scalars(events.limit(ROWS)).all()):
            self.event = event.id
            yield from self._frame("event", [to_json(views.event(event))])
        self.is_behind = ROWS in (len(new_lines), len(new_events))
        self.is_over = run.state in ENDED and not self.is_behind
        if (shown := (run.state, run.reason, run.requested, run.step)) != self.shown or self.is_over:
            self.shown = shown
            yield from self._frame("end" if self.is_over else "run", [to_json(views.run(run, in_list=True))])

    def _frame(self, kind: str, data: Iterable[bytes]) -> Iterator[bytes]:
        yield f"id: {self.revision}-{self.line}-{self.event}\nevent: {kind}\ndata: ".encode()
        yield from data
        yield b"\n\n"

    async def follow(self, news: IO[bytes]) -> AsyncIterator[bytes]:
        quiet = 0.0
        with suppress(Refusal, SQLAlchemyError):  # the client comes back, and then hears why
            while True:
                quiet = 0 if news.tell() else quiet + POLL_SECONDS
                for piece in read_back(news):
                    yield piece
                if quiet > QUIET_SECONDS:
                    quiet = 0
                    yield b":\n\n"  # a comment, lest a proxy close the connection
                if self.is_over:
                    return
                await asyncio.sleep(0 if self.is_behind else POLL_SECONDS)
                news = await serve("users", self.news)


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
    return StreamingResponse(follower.follow(follower.news()), media_type="text/event-stream", headers=headers)
