"""Commands that need no service: `init` and `train`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import DalSegnoError
from ..extras import require
from .arguments import Assignments, Method, SpecFile
from .display import console, errors, show_checks, show_scores

commands = typer.Typer()


@commands.command(rich_help_panel="Start")
def init(
    method: Method,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write a small generated data set, and a run.yaml that trains on it."""
    require("worker")
    from dalsegno.training.starters import write_starter

    first, *later = write_starter(method, folder)
    console.print(f"Wrote {first} and its data. Next: dalsegno submit {first} --watch")
    for spec in later:
        console.print(f"Then: dalsegno submit {spec} --set init_from=RUN:latest --watch")


@commands.command(rich_help_panel="Start")
def train(
    file: SpecFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For checkpoints and metrics; the run resumes from it.")],
    assignments: Assignments = None,
) -> None:
    """Train with no service: by itself, or as each rank under torchrun or srun.

    SIGTERM, SIGUSR1 and Ctrl-C save a checkpoint and exit with status 75.
    """
    require("worker")
    from dalsegno.training.launch.local_ranks import launch_ranks, launched_ranks
    from dalsegno.training.launch.stopping import listen_for_stop

    from ..settings import read_settings
    from ..spec import read_spec
    from ..storage.fetching import resolve_standalone

    document = read_spec(file, assignments)
    if launched := launched_ranks():
        given = document.get("resources")
        document["resources"] = (given if isinstance(given, dict) else {}) | launched
    spec, warnings = resolve_standalone(document)
    if not launched and spec.resources.nodes > 1:
        raise DalSegnoError("resources.nodes: to train on several nodes with no service, use torchrun or srun")
    if not launched and spec.resources.processes_per_node > 1:
        raise typer.Exit(
            launch_ranks(spec.resources.processes_per_node, [sys.executable, "-m", "dalsegno", *sys.argv[1:]])
        )
    for warning in warnings if os.environ.get("RANK", "0") == "0" else []:
        errors.print(f"warning: {warning}", style="yellow")

    stop_requested = listen_for_stop()
    from dalsegno.training.launch.standalone import train_standalone

    complete, evaluated = train_standalone(spec, out, read_settings(), stop_requested)
    if evaluated:
        show_scores(evaluated.scores, spec.primary_score)
        show_checks(evaluated.checks)
        if not all(check.passed for check in evaluated.checks):
            raise typer.Exit(1)
    if not complete:
        raise typer.Exit(os.EX_TEMPFAIL)
