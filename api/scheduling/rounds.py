"""A round of the control plane. It looks and thinks on a snapshot, and takes the lock only to write, briefly."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TypeVar

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ..db.database import Database, new_mark
from ..db.tables import Clock, Node
from . import deadlines, isolation, leases, placing
from .dispatch import Message, due_messages
from .snapshot import may_grow

T = TypeVar("T")
LOCK_SECONDS = 0.01  # after which a plan lets others have the lock, before its next act
_AWAY = select(Node.name, Node.state, Node.is_unreachable).where((Node.state != "ready") | Node.is_unreachable)


class Round(NamedTuple):
    messages: list[Message]
    faults: list[Exception]  # each of one job, which has not held up the others


class Rounds:
    def __init__(self, database: Database, lease_seconds: float, resize_seconds: float) -> None:
        self._database, self._lease_seconds, self._resize_seconds = database, lease_seconds, resize_seconds
        self._planned_for: object = None  # all that the last plan stood on, but for the time
        self._good_until: datetime | None = None

    def take(self, moment: datetime, unanswered_seconds: float = 0) -> Round:
        faults: list[Exception] = []

        def decide(work: Callable[[Session], T]) -> T:
            result, met = self._database.deciding_if_need_be(lambda session: (work(session), isolation.faults(session)))
            faults.extend(met)
            return result

        with self._database.recording() as session:
            uptime = leases.advance_clock(session, moment, self._lease_seconds, unanswered_seconds)
        decide(lambda session: leases.expire(session, uptime, self._lease_seconds))
        decide(lambda session: deadlines.enforce(session, moment))
        faults += self.carry_out(*self.plan(moment))
        return Round(decide(lambda session: due_messages(session, moment, uptime)), faults)

    def plan(self, moment: datetime) -> tuple[list[placing.Act], int]:
        """What to do, and the mark of the last act before. Unless something has changed, it reads no queue."""
        with self._database.reading() as session:
            clock, growing = session.get_one(Clock, 1), may_grow(session, moment, self._resize_seconds)
            grounds = clock.decided, set(session.execute(_AWAY)), growing  # a heartbeat changes a node with no decision
            if grounds == self._planned_for and not (self._good_until and self._good_until <= moment):
                return [], clock.placed
            acts, self._good_until = placing.plan(session, moment, growing), placing.next_due(session, moment)
            self._planned_for = None if acts else grounds
            return acts, clock.placed

    def carry_out(self, acts: list[placing.Act], placed: int) -> list[Exception]:
        """It gives up as soon as another replica has acted, since two plans would count on the same devices."""
        left, faults = deque(acts), []
        while left:
            with self._database.deciding() as session:
                claim = update(Clock).filter_by(placed=placed).values(placed=new_mark()).returning(Clock.placed)
                if (own := session.scalar(claim)) is None:
                    break
                placed, until = own, time.monotonic() + LOCK_SECONDS
                left.popleft()(session)
                while left and time.monotonic() < until:
                    left.popleft()(session)
                faults += isolation.faults(session)
            if left:
                time.sleep(LOCK_SECONDS / 5)  # a lock goes to whoever asks first, which would be this thread again
        return faults
