"""A process that imports the trainer once, and forks a keeper for each attempt.

Importing torch takes seconds, which would be most of a start and of every resume. The server computes nothing
and opens no device, so an attempt inherits modules from it and nothing from the attempts before.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from .keeper import MARKER, fork, keep, reap

TRAINER = "dalsegno.training.launch.torchrun"  # only the server imports it, so the worker itself holds no torch
# Settings hold secrets that training has no use for, and an outer launcher's variables would mislead torchrun.
_WITHHELD = ("DALSEGNO_", "TORCHELASTIC_", "PET_")
_FIXED = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONSAFEPATH": "1"}


class ForkServer:
    """The worker's end. The server exits when this end closes, and is started anew if it has died."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._start()

    def _start(self) -> None:
        """With the worker's environment, `NCCL_*` and `AWS_*` included, but for its secrets."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        self._folder.mkdir(parents=True, exist_ok=True)
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=inherited | _FIXED | {MARKER: str(self._folder), "OMP_NUM_THREADS": "1"},  # no threads to fork with
                cwd=self._folder,
                start_new_session=True,  # so that Ctrl-C reaches the worker alone, and the ranks get to save
            )

    def launch(
        self, method: str | None, arguments: Sequence[str], variables: dict[str, str], folder: Path, log: Path
    ) -> socket.socket:
        """Start torchrun under a keeper, and return the line to that keeper."""
        order = {"method": method, "arguments": arguments, "variables": variables, "folder": folder, "log": log}
        line, theirs = socket.socketpair()
        line.sendall(json.dumps(order, default=str).encode() + b"\n")
        with self._lock, theirs:
            if self._process.poll() is not None:
                self._control.close()
                self._start()
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return line

    def close(self) -> None:
        self._control.close()
        self._process.kill()  # it may still be importing
        self._process.wait()


def _become_keeper(order: dict[str, Any], line: socket.socket, control: socket.socket) -> None:
    control.close()
    os.setsid()
    os.chdir(order["folder"])
    os.environ.update(order["variables"] | {MARKER: order["folder"]})
    with Path(order["log"]).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    keep(lambda: import_module(TRAINER).main(order["arguments"]), line)


def _preload(method: str | None) -> None:
    if sys.platform == "linux":  # elsewhere, system libraries that torch loads do not survive a fork
        with suppress(Exception):  # the attempt meets it again, and has a log to report it in
            import_module(TRAINER).preload(method)


def serve(control: socket.socket) -> None:
    # A batch system may signal every process of its job. The worker and the ranks act on that; keepers must outlive it.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    _preload(None)
    while received := socket.recv_fds(control, 1, 1)[1]:
        reap()  # keepers report on their own lines
        with socket.socket(fileno=received[0]) as line:
            line.set_inheritable(False)
            with line.makefile("rb") as incoming:
                order = json.loads(incoming.readline())
            _preload(order["method"])
            fork(partial(_become_keeper, order, line, control))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # tearing torch down takes a second
