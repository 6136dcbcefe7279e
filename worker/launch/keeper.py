"""Stands between the worker and torchrun, and exits only when every process below it is gone.

torchrun leaves its ranks running if it is killed, and knows nothing of their children. The keeper ends them
all when torchrun exits, or when its line to the worker closes: that is how the worker asks, and it is also
what happens when the worker dies. Its last word on that line is torchrun's exit status.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

MARKER = "DALSEGNO_WORKSPACE"  # in the environment of each of an attempt's processes, so that strays are found
PR_SET_CHILD_SUBREAPER = 36


def marked(folder: Path) -> list[psutil.Process]:
    """The processes of the attempt in `folder`, or of any attempt below it.

    One that was only forked still shows the fork server's marker, so it is known by where it works.
    """
    found, real = [], folder.resolve()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            marker = process.pid != os.getpid() and process.environ().get(MARKER)
            if marker and (Path(marker).is_relative_to(folder) or Path(process.cwd()).is_relative_to(real)):
                found.append(process)
    return found


def kill_until_gone(find: Callable[[], list[psutil.Process]]) -> None:
    """Again and again, since a process may fork as it is killed. One that is dying shows no marker, so it is kept."""
    processes: set[psutil.Process] = set()
    while processes := {*find(), *filter(_lives, processes)}:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def fork(work: Callable[[], object]) -> int:
    """Do `work` in a child, and return the child's id. It exits without tidying up, which takes torch a second."""
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _descendants() -> list[psutil.Process]:
    reap()
    return psutil.Process().children(recursive=True)


def keep(torchrun: Callable[[], object], line: socket.socket) -> None:
    if sys.platform == "linux":  # orphans become our children; elsewhere the marker alone finds them
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def launch() -> None:
        line.close()  # so that it ends with the keeper
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        torchrun()

    launcher, ended, status = fork(launch), 0, 0
    while not ended and not select.select([line], [], [], 0.05)[0]:
        ended, status = os.waitpid(launcher, os.WNOHANG)
    kill_until_gone(_descendants)
    kill_until_gone(lambda: marked(Path(os.environ[MARKER])))
    code = os.waitstatus_to_exitcode(status)
    with suppress(OSError):
        line.send(bytes([code if code >= 0 else 128 - code]))
