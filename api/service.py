"""The control plane at run time: what it stands on, and the chores that it repeats in the background."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dalsegno.settings import Settings
from dalsegno.storage.store import open_store
from dalsegno.wire.protocol import LAUNCH_TASK

from .access.auth import Callers
from .access.secrets import Vault
from .access.webhooks import Outbox, site
from .accounts import audit
from .capacity import make_lanes
from .chores import Chore
from .db.database import Database
from .db.tables import now
from .runs import chains, remote_data
from .scheduling import leases
from .scheduling.dispatch import Broker, Message
from .scheduling.rounds import Rounds
from .searches.driver import Driver
from .storage import garbage

LONG_ROUND = 0.1  # seconds of processor time, after which the scheduler rests for as long


class Service:
    def __init__(self, settings: Settings, is_personal: bool = False) -> None:
        """A personal service runs under its user's own account, so any of its members may run code."""
        self.settings, self.is_personal = settings, is_personal
        self.vault = Vault(settings.secret_key)
        self.database = Database(settings.database_url)
        self.callers = Callers(self.database)
        self.audited_streams = audit.Streams()
        self.lanes = make_lanes()
        self.store = open_store(settings.store_url, patient=False)
        self.broker = Broker(settings.broker_url)
        self._unsent: dict[Message, None] = {}
        self._unsent_lock = threading.Lock()
        self._tick_seconds = leases.tick_seconds(settings.lease_seconds)
        self._ticked_at = self._answered_at = time.monotonic()
        self.rounds = Rounds(self.database, settings.lease_seconds, settings.resize_seconds)
        self._scheduling = Chore("scheduling", self._schedule, self._tick_seconds)
        self._sending = Chore("sending to the broker", self._send, 60)
        self.check_again = partial(remote_data.check_again, self)
        self.searches = Driver(self.database, self.deciding, self.check_again)
        self._searching = Chore("driving searches", self.searches.drive_and_rest, 1)
        self.chores = (
            self._scheduling,
            self._sending,
            self._searching,
            Chore(
                "advancing chains", lambda: chains.advance(self.database, settings.data_roots, self.check_again), 0.5
            ),
            Chore("sweeping the store", self.sweep, 2),
            Chore("sending webhooks", Outbox(self.database, site(settings)).send_due, 1),
            Chore("pruning the broker", self.broker.prune, 600),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        probing = asyncio.create_task(self._probe_heartbeat_lane())
        for chore in self.chores:
            chore.thread.start()
        try:
            yield
        finally:
            probing.cancel()
            for chore in self.chores:
                chore.stop()
            self._scheduling.thread.join(5)

    @contextmanager
    def deciding(self) -> Iterator[Session]:
        """A transaction after which the scheduler and the searches look again."""
        with self.database.deciding() as session:
            yield session
        self._scheduling.wake()
        self._searching.wake()

    def sweep(self) -> None:
        garbage.sweep(self.database, self.store, now())

    async def _probe_heartbeat_lane(self) -> None:
        """Go the way that a heartbeat goes, to learn whether one would be answered now."""

        def touch_database() -> None:
            with self.database.recording():
                self._answered_at = time.monotonic()

        while True:
            with suppress(SQLAlchemyError):
                await self.lanes["heartbeats"].run(touch_database)
            await asyncio.sleep(self._tick_seconds)

    def _schedule(self) -> None:
        moment, began = time.monotonic(), time.thread_time()
        unanswered = max(moment - max(self._ticked_at, self._answered_at + 2 * self._tick_seconds), 0)
        messages, faults = self.rounds.take(now(), unanswered)
        self._ticked_at = moment
        if messages:
            with self._unsent_lock:
                self._unsent |= dict.fromkeys(messages)
            self._sending.wake()
        if (busy := time.thread_time() - began) > LONG_ROUND:  # requests share the interpreter's lock with it
            time.sleep(min(busy, self._tick_seconds))
        if faults:
            raise ExceptionGroup(f"{faults[0]!r} {' '.join(faults[0].__notes__)}; the other jobs went on", faults)

    def _send(self) -> None:
        with self._unsent_lock:
            messages, self._unsent = self._unsent, {}
        # If this fails, a later tick finds them unclaimed.
        for message in sorted(messages, key=lambda message: message.task != LAUNCH_TASK):
            self.broker.send(message)
