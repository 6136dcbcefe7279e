"""The `dalsegno` command. Each module holds the commands of one subject."""

import io
import sys

import typer

from ..errors import DalSegnoError
from . import access, checkpoints, cluster, evaluating, models, runs, serving, training
from .display import errors, plain

app = typer.Typer(
    help="Dal Segno: a training control plane for audio, music and video models.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for subject in (serving, training, runs, checkpoints, evaluating, models, cluster, access):
    app.add_typer(subject.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no reason to crash
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dalsegno")
    except DalSegnoError as error:
        errors.print(f"error: {plain(error)}", style="red")
        sys.exit(1)
