"""Tells workers through Celery that there is something to claim, and goes on telling them until they have."""

from __future__ import annotations

import random
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import create_engine, inspect, or_, select, text
from sqlalchemy.orm import Session

from dalsegno.protocol import CHECK_TASK, LAUNCH_TASK

from .tables import Job, Node, Placement

if TYPE_CHECKING:
    from celery import Celery

RESEND_AFTER = timedelta(seconds=3)
CHECKS_AT_ONCE = 100


class Message(NamedTuple):
    task: str
    node: str
    subject: str  # an attempt's or a job's id


def due_messages(session: Session, moment: datetime) -> list[Message]:
    """What nobody has claimed, unless it was only just sent."""
    messages = []
    unclaimed = select(Placement).where(~Placement.released, Placement.boot.is_(None))
    for placement in session.scalars(
        unclaimed.where(or_(Placement.sent_at.is_(None), Placement.sent_at < moment - RESEND_AFTER))
    ):
        placement.sent_at = moment
        messages.append(Message(LAUNCH_TASK, placement.node, placement.attempt_id))

    unsent = or_(Job.check_sent_at.is_(None), Job.check_sent_at < moment - RESEND_AFTER)
    unchecked = session.scalars(
        select(Job).where(Job.state == "queued", ~Job.checked, unsent).limit(CHECKS_AT_ONCE)
    ).all()
    online = session.execute(select(Node.name, Node.draining).where(Node.state == "ready")).all() if unchecked else []
    nodes = [name for name, draining in online if not draining] or [name for name, _ in online]
    for job in unchecked if nodes else []:
        job.check_sent_at = moment
        messages.append(Message(CHECK_TASK, random.choice(nodes), job.id))
    return messages


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _app(self) -> Celery:
        from dalsegno.broker import make_app  # the API answers its first request without waiting for this import

        return make_app(self._url)

    def send(self, message: Message) -> None:
        from dalsegno.broker import node_queue

        self._app.send_task(message.task, args=[message.subject], queue=node_queue(message.node))

    def ping(self) -> None:
        with self._app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def prune(self) -> None:
        """The SQLite broker never deletes what it has delivered."""
        if self._url.startswith("sqla+sqlite"):
            engine = create_engine(self._url.removeprefix("sqla+"))
            with engine.begin() as connection:
                if inspect(connection).has_table("kombu_message"):
                    connection.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
            engine.dispose()
