"""Starts one node's ranks under torchrun, and ends them."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from dalsegno.code.installed import InstalledCode
from dalsegno.spec.own_code import SCRIPT
from dalsegno.wire.journal import Workspace
from dalsegno.wire.protocol import Launch

from ..addresses import LOOPBACK, interface_of
from ..devices import Gpu
from .forkserver import ForkServer
from .keeper import kill_until_gone, marked
from .programs import TRAINER, Program

KILLED = 128 + signal.SIGKILL
LONGEST_RENDEZVOUS = 7 * 86_400  # seconds


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launcher_log(workspace: Workspace) -> Path:
    return workspace.root / "torchrun.log"


def local_ranks(launch: Launch) -> range:
    return range(launch.node_rank * len(launch.devices), (launch.node_rank + 1) * len(launch.devices))


def _signal_main_thread(process: psutil.Process, number: int) -> None:
    """Any thread of a frozen process may wake first, and would crash reading the main one's stack as that moves on."""
    if tgkill := getattr(ctypes.CDLL(None), "tgkill", None):
        tgkill(process.pid, process.pid, number)
    else:
        process.send_signal(number)


def environment(launch: Launch, gpus: Sequence[Gpu], address: str) -> dict[str, str]:
    """What an attempt has on top of the fork server's."""
    variables = {
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
        "OMP_NUM_THREADS": str(launch.spec.get("train", {}).get("threads", 1)),
    }
    # Left alone, gloo listens wherever the host's name resolves to, which other nodes may not reach.
    if interface := interface_of(address if launch.nodes > 1 else LOOPBACK):
        variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", interface)
    return variables | launch.spec.get("env", {}) | launch.secrets


class Torchrun:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        variables: dict[str, str],
        code: InstalledCode | None,
        forks: ForkServer,
    ) -> None:
        self._workspace, self._ranks = workspace, local_ranks(launch)
        self._status: int | None = None
        arguments = [
            f"--nnodes={launch.nodes}",
            f"--node-rank={launch.node_rank}",
            f"--nproc-per-node={len(launch.devices)}",
            f"--master-addr={launch.master_address}",
            f"--master-port={launch.master_port}",
            f"--rdzv-conf=timeout={int(min(launch.start_seconds, LONGEST_RENDEZVOUS))}",
            f"--log-dir={workspace.root / 'torchrun'}",
            "--max-restarts=0",
            str(workspace.root),
        ]
        (log := launcher_log(workspace)).touch()
        program = Program(module=TRAINER, arguments=arguments, variables=variables, folder=workspace.root, log=log)
        if launch.spec.get("method") != SCRIPT:  # which is a process of its own in any case, below each rank
            program.code, program.is_fresh = code, bool(launch.spec.get("env"))
        self._keeper = forks.launch(program, launch.spec.get("method"))

    def status(self, patience: float = 0) -> int | None:
        """None while it runs. If the keeper goes without a word, something has killed it or the fork server."""
        if self._status is None:
            self._keeper.settimeout(patience)
            try:
                [self._status] = self._keeper.recv(1) or [KILLED]
            except (BlockingIOError, TimeoutError):
                pass
            except OSError:
                self._status = KILLED
        return self._status

    def has_died(self, rank: int) -> bool:
        pid = self._pid(rank)
        try:
            return pid is not None and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def dump_stacks(self) -> None:
        """Into the ranks' logs, and their loaders' too. A frozen rank is let go just long enough to answer."""
        pids = set(map(self._pid, self._ranks))
        for process in marked(self._workspace.root):
            if process.pid in pids:
                with suppress(psutil.Error):
                    _signal_main_thread(process, signal.SIGUSR2)
                    process.resume()
                    for loader in (one for one in process.children() if one.cmdline() == process.cmdline()):
                        time.sleep(0.05)  # so that the stacks do not interleave
                        loader.send_signal(signal.SIGUSR2)
        time.sleep(1)

    def end(self) -> None:
        """Returns once no process of the attempt is left."""
        with suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)
        self.status(patience=10)
        self._keeper.close()
        kill_until_gone(lambda: marked(self._workspace.root))  # in case the keeper itself was killed

    def _pid(self, rank: int) -> int | None:
        try:
            return int(self._workspace.pulse(rank).read_text())
        except (OSError, ValueError):
            return None
