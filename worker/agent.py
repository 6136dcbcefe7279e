"""The worker: one a node. It registers the devices, keeps the leases alive and supervises each attempt."""

from __future__ import annotations

import logging
import re
import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psutil
from filelock import FileLock, Timeout

import dalsegno
from dalsegno.code import trainers
from dalsegno.errors import ApiError, DalSegnoError
from dalsegno.settings import Settings
from dalsegno.storage import snapshots
from dalsegno.storage.store import StoreUnavailable
from dalsegno.wire import protocol
from dalsegno.wire.broker import is_embedded

from . import devices, encoder_checks, path_checks
from .addresses import LOOPBACK, own_address
from .attempt.kept import KeptFiles
from .attempt.supervisor import Host, Supervisor
from .code_checks import CodeChecker
from .launch.environments import Environments
from .launch.forkserver import ForkServer
from .launch.keeper import kill_until_gone, marked
from .link import GaveUp, Link, until_answered
from .tasks import consume, open_queue

log = logging.getLogger("dalsegno.worker")
DEFAULT_SLOTS = 4


class Agent:
    def __init__(self, settings: Settings, name: str | None, slots: int | None, address: str | None) -> None:
        name = name or socket.gethostname()
        if not re.fullmatch(protocol.NODE_NAME, name):
            raise DalSegnoError(f"--name: '{name}' should be made of letters, digits, '.', '_' and '-'")
        self._settings, self._folder = settings, settings.home / "nodes" / name
        self._attempts = self._folder / "attempts"
        self._link = Link(name, *settings.connection())
        self._gpus, self._gpu_problems = devices.usable(devices.discover())
        self._slots = slots if slots is not None else 0 if self._gpus or self._gpu_problems else DEFAULT_SLOTS
        self._given_address, self._address = address, LOOPBACK
        self._dismissal: str | None = None
        self._trainer = trainers.digest(trainers.installed())  # now, as the fork server is about to read it
        self._supervisors: dict[str, Supervisor] = {}
        self._checking: set[str] = set()
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._leaving = threading.Event()
        self._is_in_touch = True
        self.is_registered = threading.Event()

    def leave(self) -> None:
        """Save and requeue every job; `run` then returns."""
        self._leaving.set()
        self._wake.set()

    def run(self, idle_exit: float | None = None) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self._folder / "lock", timeout=0), suppress(GaveUp):
                # Registering frees the devices of the worker that was here before, so its leavings must go first.
                kill_until_gone(lambda: marked(self._attempts))
                shutil.rmtree(self._attempts, ignore_errors=True)
                with closing(ForkServer(self._attempts)) as forks:
                    self._serve(forks, idle_exit)
        except Timeout:
            raise DalSegnoError(f"a worker named '{self._link.node}' is already running here") from None

    def _serve(self, forks: ForkServer, idle_exit: float | None) -> None:
        open_queue(self._settings.broker_url, self._link.node)
        terms = until_answered(self._register, self._leaving)
        shared = {"store_url": terms.store_url, "data_roots": terms.data_roots}
        settings = self._settings.model_copy(update={k: v for k, v in shared.items() if not self._settings.is_given(k)})
        snapshots.use(settings.store_url, settings.cache_dir)
        self._host = Host(
            settings,
            self._link,
            self._attempts,
            self._address,
            self._gpus,
            forks,
            Environments(settings.cache_dir / "environments", settings.cache_gb),
            KeptFiles(self._folder / "kept", settings.cache_gb),
        )
        self._code_checker = CodeChecker(self._host)
        if terms.has_embedded_broker != is_embedded(settings.broker_url):
            log.warning("this worker's broker is not the API's, so it will get no work; set DALSEGNO_BROKER_URL")
        tasks = {
            protocol.LAUNCH_TASK: self._launch,
            protocol.CHECK_TASK: self._check,
            protocol.PING_TASK: self._pong,
            protocol.BUILD_TASK: self._build,
        }
        celery = consume(settings.broker_url, self._link.node, tasks)
        for problem in self._gpu_problems:
            log.warning(problem)
        log.info("node %s is ready, with %d GPUs and %d CPU slots", self._link.node, len(self._gpus), self._slots)
        self.is_registered.set()

        busy_at, gone = time.monotonic(), list[str]()
        while True:
            self._wake.clear()
            self._show("alive")
            with self._lock:
                supervisors, is_leaving = dict(self._supervisors), self._leaving.is_set()
            if is_leaving:
                for supervisor in supervisors.values():
                    supervisor.leave()
            gone = self._beat(supervisors, gone, is_leaving, terms.lease_seconds)
            if is_leaving and not supervisors:
                if not celery.is_alive():
                    raise DalSegnoError("the worker has lost its broker for good; check DALSEGNO_BROKER_URL")
                if self._dismissal:
                    raise DalSegnoError(f"{self._dismissal}. Its jobs have been saved; give it a new DALSEGNO_TOKEN")
                return
            if supervisors or self._checking:
                busy_at = time.monotonic()
            if not celery.is_alive() or (idle_exit is not None and time.monotonic() - busy_at > idle_exit):
                self._leaving.set()
            self._wake.wait(min(1.0, terms.lease_seconds / 8))

    def _show(self, sign: str) -> None:
        """For health checks: `alive` is touched while the worker goes round, and `heartbeat` when the API answers."""
        with suppress(OSError):  # a full disk must not end the heartbeats
            (self._folder / sign).touch()

    def _register(self) -> protocol.RegistrationReply:
        self._show("alive")
        self._address = self._given_address or own_address(str(self._settings.connection()[0]))
        about = {"address": self._address, "slots": self._slots, "gpus": len(self._gpus)}
        # A worker holds this folder's lock while it lives, so one with the same folder is its successor.
        folder = self._folder.stat()
        about["home"] = f"{socket.gethostname()} {psutil.boot_time():.0f} {folder.st_dev} {folder.st_ino}"
        about["trainer"] = self._trainer
        about["notice"] = "; ".join(self._gpu_problems) or None
        about["gpu_gb"] = min((gpu.gb for gpu in self._gpus), default=0)
        about["memory_gb"] = psutil.virtual_memory().total / 1e9
        about["gpu_models"] = [gpu.model for gpu in self._gpus]
        model = ", ".join(dict.fromkeys(gpu.model for gpu in self._gpus)) or None
        reply = self._link.send(
            "register", protocol.Registration, 30, version=dalsegno.__version__, gpu_model=model, **about
        )
        return protocol.RegistrationReply.model_validate_json(reply)

    def _beat(self, supervisors: dict[str, Supervisor], gone: list[str], is_leaving: bool, lease: float) -> list[str]:
        """Send a heartbeat and hand on its orders. Returns the attempts to report as gone with the next."""
        state = "ready" if not is_leaving else "leaving" if supervisors else "offline"
        watches = {
            attempt_id: one.watch for attempt_id, one in supervisors.items() if one.watch and one.watch.has_peers
        }
        idle = {attempt_id: watch.idle_seconds for attempt_id, watch in watches.items()}
        try:
            reply = self._link.send(
                "heartbeat",
                protocol.Heartbeat,
                lease / 2,
                supervising=[*supervisors],
                gone=gone,
                state=state,
                idle=idle,
            )
        except ApiError as error:
            if error.status == 404:  # an admin forgot this node while it was cut off
                until_answered(self._register, self._leaving)
            elif not error.is_temporary:
                raise
            elif self._is_in_touch:
                log.warning("%s Training goes on meanwhile.", error)
            self._is_in_touch = False
            return gone
        self._is_in_touch = True
        self._show("heartbeat")
        told = protocol.Orders.model_validate_json(reply)
        orders = told.orders
        for attempt_id in told.peers_idle.keys() & watches:
            watches[attempt_id].peers_idle_seconds = told.peers_idle[attempt_id]
        if told.leave and not self._dismissal:
            self._dismissal = told.leave
            self.leave()
        with self._lock:
            for attempt_id in told.profiles.keys() & self._supervisors:
                self._supervisors[attempt_id].profile(told.profiles[attempt_id])
            for attempt_id, order in orders.items():
                if attempt_id in self._supervisors:
                    self._supervisors[attempt_id].order(order)
            return [attempt_id for attempt_id in orders if attempt_id not in self._supervisors]

    def _launch(self, attempt_id: str) -> None:
        with self._lock:
            if attempt_id in self._supervisors or self._leaving.is_set() or not re.fullmatch(r"\w+-\d+", attempt_id):
                return
            supervisor = self._supervisors[attempt_id] = Supervisor(attempt_id, self._host)

        def supervise() -> None:
            try:
                supervisor.run()
            finally:
                with self._lock:
                    del self._supervisors[attempt_id]
                self._wake.set()

        threading.Thread(target=supervise, name=attempt_id, daemon=True).start()

    def _check(self, job_id: str) -> None:
        def check() -> None:
            request = protocol.CheckRequest.model_validate_json(self._link.send(f"checks/{job_id}/claim"))
            problems, origin = path_checks.check(request.locations, self._host.settings.data_roots)
            problems = problems or encoder_checks.check(request.encoders)
            found: dict[str, Any] = {"problems": problems, "origin": origin}
            if request.own and not problems:
                request.own.question.origin = request.own.question.origin or origin
                found |= self._code_checker.check(request.own)
            self._link.send(f"checks/{job_id}", protocol.CheckResult, **found)

        self._once_at_a_time(job_id, check)

    def _build(self, digest: str) -> None:
        def build() -> None:
            code = protocol.StoredCode.model_validate_json(self._link.send(f"builds/{digest}/claim"))
            self._link.send(f"builds/{digest}", protocol.BuildResult, error=self._code_checker.build(code))

        self._once_at_a_time(digest, build)

    def _once_at_a_time(self, subject: str, work: Callable[[], None]) -> None:
        """In a thread, since a hung mount or a long build must not hold up launches."""

        def guarded() -> None:
            try:
                work()
            except (ApiError, StoreUnavailable) as error:  # if it is still wanted, it is sent again
                log.debug("the work on %s is dropped: %s", subject, error)
            finally:
                self._checking.discard(subject)

        if subject not in self._checking:
            self._checking.add(subject)
            threading.Thread(target=guarded, name=subject, daemon=True).start()

    def _pong(self, _: str) -> None:
        with suppress(ApiError):  # it is asked again
            self._link.send("pong", timeout=5)
