"""Starts one node's ranks under torchrun, and ends them."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from dalsegno.journal import Workspace
from dalsegno.protocol import Launch

from .devices import Gpu
from .keeper import MARKER, kill_until_gone, marked

# Settings hold secrets that training has no use for, and an outer launcher's variables would mislead torchrun.
_WITHHELD = ("DALSEGNO_", "TORCHELASTIC_", "PET_")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launcher_log(workspace: Workspace) -> Path:
    return workspace.root / "torchrun.log"


def local_ranks(launch: Launch) -> range:
    return range(launch.node_rank * len(launch.devices), (launch.node_rank + 1) * len(launch.devices))


def _interface(address: str) -> str | None:
    return next((name for name, own in psutil.net_if_addrs().items() if address in (one.address for one in own)), None)


def environment(launch: Launch, workspace: Workspace, gpus: Sequence[Gpu], address: str) -> dict[str, str]:
    """The worker's own, `NCCL_*` and `AWS_*` included, but for its secrets."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    # Left alone, gloo listens wherever the host's name resolves to, which other nodes may not reach.
    if interface := _interface(address if launch.nodes > 1 else "127.0.0.1"):
        variables.setdefault("GLOO_SOCKET_IFNAME", interface)
    return variables | {
        MARKER: str(workspace.root),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus),
        "OMP_NUM_THREADS": str(launch.spec.get("train", {}).get("threads", 1)),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONSAFEPATH": "1",
    }


class Torchrun:
    def __init__(self, launch: Launch, workspace: Workspace, variables: dict[str, str]) -> None:
        self._workspace, self._ranks = workspace, local_ranks(launch)
        command = [
            *(sys.executable, "-m", f"{__package__}.keeper"),
            *(sys.executable, "-m", "dalsegno.training.torchrun"),
            f"--nnodes={launch.nodes}",
            f"--node-rank={launch.node_rank}",
            f"--nproc-per-node={len(launch.devices)}",
            f"--master-addr={launch.master_address}",
            f"--master-port={launch.master_port}",
            f"--rdzv-conf=timeout={int(launch.start_seconds)}",
            f"--log-dir={workspace.root / 'torchrun'}",
            "--max-restarts=0",
            str(workspace.root),
        ]
        with launcher_log(workspace).open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches the worker alone and the ranks get to save.
            self._keeper = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=variables,
                cwd=workspace.root,
                start_new_session=True,
            )

    def status(self) -> int | None:
        return self._keeper.poll()

    def has_died(self, rank: int) -> bool:
        pid = self._pid(rank)
        try:
            return pid is not None and psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def dump_stacks(self) -> None:
        """Into the ranks' logs. A rank that was frozen is let go just long enough to answer."""
        pids = set(map(self._pid, self._ranks))
        for process in marked(str(self._workspace.root)):
            if process.pid in pids:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGUSR2)
                    process.resume()
        time.sleep(1)

    def end(self) -> None:
        """Returns once no process of the attempt is left."""
        assert self._keeper.stdin
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(10)
        kill_until_gone(lambda: marked(str(self._workspace.root)))  # in case the keeper itself was killed
        self._keeper.wait()

    def _pid(self, rank: int) -> int | None:
        try:
            return int(self._workspace.pulse(rank).read_text())
        except (OSError, ValueError):
            return None
