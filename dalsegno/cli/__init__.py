"""The `dalsegno` command. Each module holds the commands of one subject."""

import sys

import typer

from ..errors import DalSegnoError
from . import models, training
from .display import errors

app = typer.Typer(
    help="Dal Segno: a training control plane for audio, music and video models.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for subject in (training, models):
    app.add_typer(subject.commands)


def main() -> None:
    try:
        app(prog_name="dalsegno")
    except DalSegnoError as error:
        errors.print(f"error: {error}", style="red")
        sys.exit(1)
