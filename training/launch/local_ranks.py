"""How the ranks of `dalsegno train` come to be: from torchrun, from srun, or from here."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping

from dalsegno.errors import DalSegnoError

from .stopping import STOP_SIGNALS


def launched_ranks() -> dict[str, int] | None:
    """The resources that a launcher gave this process's job, or None if there is no launcher."""
    env = os.environ
    if "WORLD_SIZE" not in env and int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        if "MASTER_ADDR" not in env:
            raise DalSegnoError("under srun, set MASTER_ADDR to the name of the job's first node")
        size, nodes = int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_STEP_NUM_NODES"])
        env.update(RANK=env["SLURM_PROCID"], LOCAL_RANK=env["SLURM_LOCALID"])
        env.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size // nodes))
        env.setdefault("MASTER_PORT", "29500")
    if "WORLD_SIZE" not in env:
        return None
    size = int(env["WORLD_SIZE"])
    per_node = int(env.get("LOCAL_WORLD_SIZE", size))
    return {"nodes": size // per_node, "processes_per_node": per_node}


def launch_ranks(count: int, command: list[str], env: Mapping[str, str] = os.environ) -> int:
    """Run `command` as each rank on this machine, and return the first status that is not 0.

    Unlike torchrun this hands on SIGUSR1, sets no deadline on the save that follows, and keeps the exit status.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", **env}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(count)}
    ranks = [subprocess.Popen(command, env=shared | {"RANK": str(n), "LOCAL_RANK": str(n)}) for n in range(count)]
    running = {rank.pid: rank for rank in ranks}

    def hand_on(number: int, _: object = None) -> None:
        for rank in list(running.values()):
            rank.send_signal(number)

    for number in STOP_SIGNALS:
        signal.signal(number, hand_on)
    outcome = 0
    while running:
        pid, status = os.wait()
        running.pop(pid, None)
        code = os.waitstatus_to_exitcode(status)
        outcome = outcome or (code if code >= 0 else 128 - code)
        if code not in (0, os.EX_TEMPFAIL):
            hand_on(signal.SIGKILL)
    return outcome
