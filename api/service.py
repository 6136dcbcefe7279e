"""The control plane at run time: what it stands on, and the chores that it repeats in the background."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dalsegno.settings import Settings
from dalsegno.store import open_store

from . import leases, webhooks
from .auth import Callers
from .database import Database
from .dispatch import Broker, Message, due_messages
from .placing import place
from .tables import Garbage, now

log = logging.getLogger("dalsegno.api")


def tick(session: Session, moment: datetime, lease_seconds: float) -> list[Message]:
    """One round of the control plane."""
    leases.expire(session, leases.advance_clock(session, moment, lease_seconds), lease_seconds)
    place(session, moment)
    return due_messages(session, moment)


class Chore:
    """Repeats `work` in a thread of its own, so that one slow server holds up nothing else."""

    def __init__(self, name: str, work: Callable[[], None], seconds: float) -> None:
        self._work, self._seconds = work, seconds
        self._woken, self._stopped = threading.Event(), False
        self.thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _repeat(self) -> None:
        was_failing = False
        while not self._stopped:
            self._woken.clear()
            try:
                self._work()
                was_failing = False
            except Exception as error:
                if not was_failing:
                    log.warning("%s failed, and will be tried again: %s", self.thread.name, error)
                was_failing = True
            self._woken.wait(self._seconds)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.callers = Callers(self.database)
        self.store = open_store(settings.store_url)
        self.broker = Broker(settings.broker_url)
        self._outbox: list[Message] = []
        self._outbox_lock = threading.Lock()
        self._scheduling = Chore("scheduling", self._schedule, leases.tick_seconds(settings.lease_seconds))
        self._sending = Chore("sending to the broker", self._send, 60)
        self._chores = (
            self._scheduling,
            self._sending,
            Chore("sweeping the store", self.sweep, 2),
            Chore("sending webhooks", lambda: webhooks.deliver(self.database, now()), 1),
            Chore("pruning the broker", self.broker.prune, 600),
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        for chore in self._chores:
            chore.thread.start()
        try:
            yield
        finally:
            for chore in self._chores:
                chore.stop()
            self._scheduling.thread.join(5)

    @contextmanager
    def deciding(self) -> Iterator[Session]:
        """A transaction after which the scheduler looks again."""
        with self.database.deciding() as session:
            yield session
        self._scheduling.wake()

    def _schedule(self) -> None:
        with self.database.deciding() as session:
            messages = tick(session, now(), self.settings.lease_seconds)
        if messages:
            with self._outbox_lock:
                self._outbox += messages
            self._sending.wake()

    def _send(self) -> None:
        with self._outbox_lock:
            messages, self._outbox = self._outbox, []
        for message in dict.fromkeys(messages):  # if this fails, a later tick finds them unclaimed
            self.broker.send(message)

    def sweep(self) -> None:
        with self.database.reading() as session:
            due = session.execute(select(Garbage.id, Garbage.key).order_by(Garbage.id).limit(100)).all()
        for number, key in due:
            self.store.delete(key)
            with self.database.recording() as session:
                session.execute(delete(Garbage).where(Garbage.id == number))
