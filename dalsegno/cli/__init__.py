"""The `dalsegno` command. Each module holds the commands of one subject."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer.main import get_command

import dalsegno

from ..errors import DalSegnoError
from . import (
    access,
    checking,
    checkpoints,
    cluster,
    comparing,
    controlling,
    evaluating,
    insights,
    inspecting,
    listening,
    metrics,
    models,
    own_code,
    runs,
    searching,
    serving,
    submitting,
    teams,
    training,
    upkeep,
    uploading,
)
from .display import console, errors, plain
from .examples import epilog

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for subject in (
    *(serving, training, checking, inspecting, submitting, searching, uploading, runs, controlling, metrics),
    *(insights, checkpoints, evaluating, comparing, listening, models, own_code, cluster, access, teams, upkeep),
):
    app.add_typer(subject.commands)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        console.print(f"dalsegno {dalsegno.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print it.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Dal Segno: a training control plane for audio, music and video models."""


def commands_of(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each command at any depth, under the words that call it."""
    for name, command in getattr(group, "commands", {}).items():
        yield prefix + name, command
        yield from commands_of(command, f"{prefix}{name} ")


def _show_warning(message: object, *_: object, **__: object) -> None:
    errors.print(f"warning: {plain(message)}", style="yellow")


def main() -> None:
    atexit.register(gc.freeze)  # or a command that imported torch spends its last second collecting garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no reason to crash
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    root = get_command(app)
    for words, command in commands_of(root):
        command.epilog = epilog(words)
    try:
        root(prog_name="dalsegno")
    except (DalSegnoError, OSError) as error:
        named = isinstance(error, OSError) and error.filename and f"'{error.filename}': {error.strerror}"
        errors.print(f"error: {plain(named or error)}", style="red")
        sys.exit(1)
