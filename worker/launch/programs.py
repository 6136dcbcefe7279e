"""What a keeper runs: a module of the trainer, in a fork of the server if that can stand in for a new process."""

from __future__ import annotations

import importlib
import os
import site
import sys
from pathlib import Path

from pydantic import BaseModel, Field

from dalsegno.code.archives import is_checkout
from dalsegno.code.installed import InstalledCode

# Only the server imports these, so the worker itself holds no torch.
TRAINER, DESCRIBER = "dalsegno.training.launch.torchrun", "dalsegno.training.launch.describe"
_IN_ANY_FOLDER = {"__main__", "__init__", "__pycache__", "_virtualenv", "dalsegno"}


class Program(BaseModel):
    module: str  # which has a `main`
    arguments: list[str]
    variables: dict[str, str] = Field(repr=False)
    folder: Path
    log: Path
    code: InstalledCode | None = None  # to run it in
    is_fresh: bool = False  # it needs a new process, since modules read some variables only when they are imported


def run(program: Program) -> None:
    code = program.code
    if code:
        os.environ.update(code.variables(os.environ.get("PYTHONPATH")))
    if program.is_fresh or (code and _replaces_what_is_imported(code)):
        python = str(code.python if code else sys.executable)
        os.execv(python, [python, "-m", program.module, *program.arguments])
    if code:
        _enter(code)
    importlib.import_module(program.module).main(program.arguments)


def _replaces_what_is_imported(code: InstalledCode) -> bool:
    def is_module(path: Path) -> bool:
        return path.suffix in (".py", ".so") or (path / "__init__.py").exists() or path.parent == code.site

    inside = (path for folder in (*code.paths, *filter(None, [code.site])) for path in folder.iterdir())
    return any(
        name in sys.modules for name in {path.name.split(".")[0] for path in filter(is_module, inside)} - _IN_ANY_FOLDER
    )


def _enter(code: InstalledCode) -> None:
    """Make this process as if the code's own Python had started it."""
    own, sys.executable = list(sys.path), str(code.python)
    if code.site:
        site.addsitedir(str(code.site))
    sys.path[:] = [*map(str, code.paths), *(folder for folder in sys.path if folder not in own), *own]
    if is_checkout(code.folder):  # torch stays, which is most of the time that imports take
        for name in [name for name in sys.modules if name.partition(".")[0] == "dalsegno"]:
            del sys.modules[name]
    importlib.invalidate_caches()
