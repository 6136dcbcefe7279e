"""`check`: tries a method against the guarantees, with no service."""

from __future__ import annotations

import shutil
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import typer

from ..errors import DalSegnoError
from ..extras import require
from .arguments import Assignments, SpecFile
from .display import console, errors, plain, table

commands = typer.Typer()


@commands.command(rich_help_panel="Start")
def check(
    file: SpecFile,
    assignments: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Test whether a method gives the same losses on one rank and two, resumes exactly, and evaluates repeatably.

    It trains a few steps on the CPU. If a guarantee is broken, it names the likely cause and exits with status 1.
    """
    require("worker")
    from ..settings import read_settings
    from ..spec.own_code import SCRIPT
    from ..storage.fetching import resolve_standalone
    from .local_code import blaming_users, enter, read_with_code, require_own

    with blaming_users():
        local = read_with_code(file, assignments, None)
        if local.document.get("method") == SCRIPT:
            raise DalSegnoError("method: a script has its own loop, so what it guarantees is up to it; check a method")
        enter(local, file)
        spec = resolve_standalone(local.document).spec
        require_own(spec, local)
    from dalsegno.training.checking import trials

    (cache := read_settings().cache_dir).mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="check-", dir=cache))
    try:
        findings = trials.check(spec, local.code, folder, lambda doing: errors.print(doing, style="dim"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if as_json:
        print(findings.model_dump_json(indent=2))
    else:
        rows = ((one.guarantee, "kept" if one.kept else "BROKEN", one.detail) for one in findings.guarantees)
        table(("guarantee", "result", "detail"), rows)
        for cause in findings.likely_causes:
            console.print(f"likely cause: {plain(cause)}")
        for warning in findings.warnings:
            console.print(f"warning: {plain(warning)}", style="yellow")
    raise typer.Exit(not findings.passed)
