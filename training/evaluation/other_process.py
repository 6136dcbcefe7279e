"""Calls a function of ours in a process of other code, whose modules and packages may clash with this one's."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

from dalsegno.code.installed import InstalledCode
from dalsegno.code.tracebacks import in_users_terms
from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError
from dalsegno.spec.registry import trust
from dalsegno.wire.journal import Assignment

Pulse = Callable[[], None]


class OtherProcessFailed(DalSegnoError):
    pass


class _Call(BaseModel):
    module: str
    function: str
    arguments: dict[str, Any]
    code: InstalledCode | None


def call_under(
    code: InstalledCode | None,
    here: Assignment,
    pulse: Pulse,
    function: Callable[..., None],
    arguments: dict[str, Any],
    env: dict[str, str],
) -> None:
    """With no code, under the worker's own trainer. The function gets a pulse, and the arguments as JSON values.

    `env` takes the place of the spec's.
    """
    ours = set(map(str, here.code.paths if here.code else ()))
    inherited = os.pathsep.join(path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ours)
    variables = code.variables(inherited) if code else {"PYTHONPATH": inherited}
    variables = {name: value for name, value in os.environ.items() if name not in here.spec["env"]} | env | variables
    call = _Call(module=function.__module__, function=function.__name__, arguments=arguments, code=code)
    with TemporaryDirectory(prefix="dalsegno-") as scratch:
        asked, alive, failure = _files_in(Path(scratch))
        asked.write_text(call.model_dump_json())
        alive.touch()
        command = [str(code.python if code else here.python), "-P", "-m", __name__, scratch]
        with subprocess.Popen(command, env=variables, cwd=code.folder if code else scratch) as process:
            seen = 0
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                if seen != (seen := alive.stat().st_mtime_ns):  # so that a hang in there is a stall
                    pulse()
        if process.returncode:
            ended = f"its process ended with status {process.returncode}; see the log"
            raise OtherProcessFailed(failure.read_text("utf-8") if failure.exists() else ended)


def _files_in(scratch: Path) -> tuple[Path, Path, Path]:
    return scratch / "call.json", scratch / "pulse", scratch / "failure.txt"


def main(scratch: Path) -> None:
    asked, alive, failure = _files_in(scratch)
    call = _Call.model_validate_json(asked.read_bytes())
    folders = call.code.paths if call.code else []
    trust(folders)
    try:
        getattr(import_module(call.module), call.function)(alive.touch, **call.arguments)
    except Exception as error:
        message, their_frames = in_users_terms(error, folders)
        is_worded = isinstance(error, DalSegnoError)
        failure.write_text(storable(str(error) if is_worded else message), "utf-8")
        if not (is_worded or their_frames):
            raise
        sys.exit(their_frames or str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
