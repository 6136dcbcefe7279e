"""Stands between the worker and torchrun, and exits only when every process below it is gone.

torchrun leaves its ranks running if it is killed, and knows nothing of their children. The keeper ends them
all when torchrun exits, or when its own standard input closes: that is how the worker asks, and it is also
what happens when the worker dies.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

MARKER = "DALSEGNO_WORKSPACE"  # in the environment of each of an attempt's processes, so that strays are found
PR_SET_CHILD_SUBREAPER = 36


def marked(folder: str) -> list[psutil.Process]:
    """The processes of the attempt in `folder`, or of any attempt below it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and f"{process.environ().get(MARKER)}/".startswith(f"{folder}/"):
                found.append(process)
    return found


def kill_until_gone(find: Callable[[], list[psutil.Process]]) -> None:
    """Again and again, since a process may fork as it is killed."""
    while processes := find():
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _descendants() -> list[psutil.Process]:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return psutil.Process().children(recursive=True)


def main(command: list[str]) -> int:
    if sys.platform == "linux":  # orphans become our children; elsewhere the marker alone finds them
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A batch system may signal every process of its job. The worker and the ranks act on that; we must outlive it.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    launcher = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while launcher.poll() is None and not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
    status = launcher.returncode or 0
    kill_until_gone(_descendants)
    kill_until_gone(lambda: marked(os.environ[MARKER]))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
