"""One attempt on this node, from its claim to its farewell."""

from __future__ import annotations

import errno
import logging
import shutil
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dalsegno.errors import ApiError, DalSegnoError
from dalsegno.journal import Failed, Noted, ProfileRequest, Sampled, Workspace
from dalsegno.protocol import Claim, Farewell, Launch, Order, Outcome, Sender, Shipment
from dalsegno.settings import Settings
from dalsegno.store import open_store, replacing

from . import devices
from .forkserver import ForkServer
from .link import GaveUp, Link, patiently
from .publishing import Publisher
from .shipping import Shipper
from .staging import Damaged, stage
from .torchrun import Torchrun, environment, free_port
from .watching import Watch

log = logging.getLogger("dalsegno.worker")
POLL, SAMPLE_EVERY = 0.05, 10  # seconds


@dataclass(frozen=True)
class Host:
    """What all attempts on a node share."""

    settings: Settings
    link: Link
    folder: Path
    address: str
    gpus: Sequence[devices.Gpu]
    forks: ForkServer


class Supervisor:
    def __init__(self, attempt_id: str, host: Host) -> None:
        self._id, self._host = attempt_id, host
        self._workspace = Workspace(host.folder / attempt_id)
        self._store = open_store(host.settings.store_url)
        # Each implies those before it.
        self._stop, self._kill, self._drop = threading.Event(), threading.Event(), threading.Event()
        self._trouble: Exception | None = None

    def order(self, order: Order) -> None:
        for event in (self._stop, self._kill, self._drop)[: ("stop", "abort", "drop").index(order) + 1]:
            event.set()

    def profile(self, request: ProfileRequest) -> None:
        """Each heartbeat repeats it until it is done, so a request that comes before the ranks do is not lost."""
        if self._workspace.assignment.exists():
            with suppress(OSError), replacing(self._workspace.profile_request) as scratch:
                scratch.write_text(request.model_dump_json())

    def run(self) -> None:
        """When this returns, no process of the attempt is left."""
        try:
            outcome = self._attend()
            shutil.rmtree(self._workspace.root, ignore_errors=True)
            self._send("finish", Farewell, outcome=outcome)
            log.info("attempt %s: %s", self._id, outcome.failure.message if outcome.failure else outcome.kind)
        except ApiError as error:
            log.info("attempt %s is given up: %s", self._id, error)
        finally:
            shutil.rmtree(self._workspace.root, ignore_errors=True)

    def _send(self, what: str, kind: type[Sender], **fields: Any) -> bytes:
        send = partial(self._host.link.send, f"attempts/{self._id}/{what}", kind, **fields)
        return patiently(send, threading.Event(), log.debug)  # the heartbeat already tells of an outage

    def _claim(self) -> Launch:
        """Asks again until the first node has said where the ranks meet."""
        while True:
            launch = Launch.model_validate_json(self._send("claim", Claim, port=free_port()))
            if launch.master_port or self._stop.wait(0.2):
                return launch

    def _attend(self) -> Outcome:
        launch = self._claim()
        log.info("attempt %s: starting %d %s processes", self._id, len(launch.devices), launch.device)

        def note_outage(why: str) -> None:
            shipper.add(Noted(message=f"node {self._host.link.node} is waiting for the store: {why}"))

        publisher = Publisher(
            launch,
            self._workspace,
            self._store,
            partial(patiently, give_up=self._drop, on_outage=note_outage),
            self._send,
        )
        shipper = Shipper(
            launch, self._workspace, lambda chunks: self._send("journal", Shipment, chunks=chunks), publisher.add
        )
        shipping, publishing = self._beside(shipper.run), self._beside(publisher.run)
        try:
            persist = partial(patiently, give_up=self._stop, on_outage=note_outage)
            stage(launch, self._workspace, self._host.settings, self._store, persist)
            outcome = self._interrupted() if self._stop.is_set() else self._train(launch, shipper)
        except GaveUp:
            outcome = self._interrupted()
        except Exception as error:
            outcome = self._blame(error)

        # The lease is kept until all that the ranks left is with the API and in the store.
        self._beside(shipper.drain).join()
        publisher.close()
        while publishing.is_alive() and not self._drop.is_set():
            publishing.join(POLL)
        shipper.close()
        shipping.join()
        if self._trouble:
            return self._blame(self._trouble)
        return Outcome(kind="aborted") if self._drop.is_set() else outcome

    def _train(self, launch: Launch, shipper: Shipper) -> Outcome:
        host = self._host
        gpus = [host.gpus[index] for index in launch.devices] if launch.device == "cuda" else []
        torchrun = Torchrun(launch, self._workspace, environment(launch, gpus, host.address), host.forks)
        watch = Watch(launch, self._workspace, torchrun, shipper.hurry)
        deadline, sample_at = None, 0.0
        try:
            while not watch.is_over() and not self._kill.wait(POLL):
                moment = time.monotonic()
                if self._stop.is_set() and deadline is None:
                    self._workspace.stop_request.touch()
                    has_work_to_save = watch.has_started and launch.kind == "run"
                    deadline = moment + (host.settings.stop_grace_seconds if has_work_to_save else 0)
                if deadline is not None and moment >= deadline:
                    break
                if gpus and watch.has_started and moment >= sample_at:
                    sample_at = moment + SAMPLE_EVERY
                    shipper.add(Sampled(values=devices.readings(gpus, host.link.node)))
        finally:
            torchrun.end()
        return watch.outcome(otherwise=self._interrupted())

    def _interrupted(self) -> Outcome:
        return Outcome(kind="aborted" if self._kill.is_set() else "stopped")

    def _beside(self, work: Callable[[], None]) -> threading.Thread:
        """Run `work` in a thread. If it fails, as when the API says that the attempt is no longer ours, all ends."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                if not self._drop.is_set():
                    self._trouble = error
                self.order("drop")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _blame(self, error: Exception) -> Outcome:
        if isinstance(error, Damaged):
            return Outcome(kind="damaged", failure=Failed(cause="crash", message=str(error)))
        failure = Failed(cause="fatal", message=f"on node {self._host.link.node}: {error}")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            failure.message = f"the disk of node {self._host.link.node} is full; free some space and resume the run"
        elif isinstance(error, ApiError) or not isinstance(error, DalSegnoError | PermissionError):
            failure.cause, failure.traceback = "crash", "".join(traceback.format_exception(error))
        return Outcome(kind="failed", failure=failure)
