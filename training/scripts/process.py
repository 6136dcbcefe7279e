"""A user's script as a child process, started as torchrun would start it."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dalsegno.code.installed import InstalledCode

KEPT_OUTPUT = 64 << 10  # bytes, in which a failure's traceback is looked for


def entry_file(entry: str, folder: Path) -> Path | None:
    """An entry is a file, or else a module as `python -m` takes it."""
    stems = [] if "/" in entry else [f"{root}{entry.replace('.', '/')}" for root in ("", "src/")]
    names = [entry, *(stem + ending for stem in stems for ending in (".py", "/__main__.py"))]
    return next((folder / name for name in names if (folder / name).is_file()), None)


class ScriptProcess:
    def __init__(
        self,
        code: InstalledCode,
        command: Sequence[str],
        variables: Mapping[str, str | None],
        on_output: Callable[[], None],
    ) -> None:
        """A variable that is None is unset."""
        entry, *arguments = command
        target = ["--", entry] if (code.folder / entry).is_file() else ["-m", entry]
        self._ending, self._on_output = b"", on_output
        own = code.variables(os.environ.get("PYTHONPATH")) | {"PYTHONFAULTHANDLER": "1"}
        environment = {name: value for name, value in {**os.environ, **variables, **own}.items() if value is not None}
        environment.pop("PYTHONSAFEPATH", None)  # a script imports what lies beside it
        self._process = subprocess.Popen(
            [code.python, "-u", *target, *arguments],
            cwd=code.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that Ctrl-C is a request to save, and its children can be ended with it
        )
        self._copier = threading.Thread(target=self._copy_output, daemon=True)
        self._copier.start()

    def status(self) -> int | None:
        return self._process.poll()

    def terminate(self) -> None:
        self._process.terminate()

    def dump_stacks(self) -> None:
        """Python prints them as it aborts. No other way works on a script that knows nothing of us."""
        if sys.platform == "linux":
            with suppress(OSError):
                resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
        self._process.send_signal(signal.SIGABRT)
        self._process.send_signal(signal.SIGCONT)

    def end(self) -> str:
        """Kills what is left of it, and returns the last of its output."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._copier.join(2)  # a daemon that it left behind may hold the pipe open
        return self._ending.decode(errors="replace")

    def _copy_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), KEPT_OUTPUT):
                self._ending = (self._ending + chunk)[-KEPT_OUTPUT:]
                with suppress(OSError):  # a full disk must not leave the script stuck on its pipe
                    sys.stdout.buffer.write(chunk)
                    sys.stdout.buffer.flush()
                    self._on_output()


def device_variables(device: str) -> dict[str, str]:
    """Unless Accelerate is told that it is on CPUs, each rank trains alone and says nothing of it."""
    return {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
