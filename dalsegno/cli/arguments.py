"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecFile = Annotated[Path, typer.Argument(metavar="FILE", help="A run spec, in YAML or JSON.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Override a field, such as optimizer.lr=1e-4. Repeatable."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
Ref = Annotated[
    str, typer.Argument(metavar="REF", help="A checkpoint: its id, RUN:latest, RUN:best, RUN:STEP or @alias.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's reply as it is.")]
