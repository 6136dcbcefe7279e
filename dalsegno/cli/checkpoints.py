"""Commands about checkpoints and their evaluations."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import schemas
from ..errors import DalSegnoError
from ..locations import absolute
from .arguments import AsJson, Ref, RunId
from .calls import call, connect
from .display import ago, console, errors, plain, table
from .watching import watch_evaluation

commands = typer.Typer()
PANEL = "Checkpoints"


@commands.command(rich_help_panel=PANEL)
def checkpoints(run_id: RunId, as_json: AsJson = False) -> None:
    """List a run's checkpoints."""
    page = call(
        schemas.Page[schemas.Checkpoint], "GET", ("runs", run_id, "checkpoints"), as_json, params={"limit": 10_000}
    )
    if not as_json:
        rows = (
            (
                one.id,
                one.step,
                f"{sum(file.size for file in one.files) / 1e6:,.1f} MB",
                ago(one.created_at),
                " ".join([*(["pinned"] if one.pinned else []), *(f"@{name}" for name in one.aliases)]),
            )
            for one in page.items
        )
        table(("id", "step", "size", "age", "kept as"), rows)


@commands.command(rich_help_panel=PANEL)
def pin(
    ref: Ref, remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False, as_json: AsJson = False
) -> None:
    """Keep a checkpoint, whatever its run's retention says."""
    checkpoint = call(schemas.Checkpoint, "DELETE" if remove else "PUT", ("checkpoints", ref, "pin"), as_json)
    if not as_json:
        console.print(
            f"{'Unpinned' if remove else 'Pinned'} {checkpoint.id}, step {checkpoint.step} of {checkpoint.run_id}"
        )


@commands.command(rich_help_panel=PANEL)
def alias(
    name: Annotated[str | None, typer.Argument(help="Such as production. Without it, all aliases are listed.")] = None,
    ref: Annotated[str | None, typer.Argument(metavar="[REF]", help="The checkpoint to point it at.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the alias.")] = False,
    as_json: AsJson = False,
) -> None:
    """Name a checkpoint, so that @NAME refers to it and it is kept."""
    if name and remove and not ref:
        connect().delete_alias(name)
        return
    if remove or (name and not ref):
        raise DalSegnoError("give NAME REF, or NAME --remove")
    if name:
        aliases = [call(schemas.Alias, "PUT", ("aliases", name), as_json, json={"checkpoint": ref})]
    else:
        aliases = call(schemas.Page[schemas.Alias], "GET", "/aliases", as_json, params={"limit": 10_000}).items
    if not as_json:
        table(
            ("alias", "checkpoint", "run", "step"), ((f"@{a.name}", a.checkpoint_id, a.run_id, a.step) for a in aliases)
        )


@commands.command(rich_help_panel=PANEL)
def evaluate(
    ref: Ref,
    data: Annotated[str | None, typer.Option(metavar="URI", help="Default: what the run evaluates on.")] = None,
    weights: Annotated[
        str | None, typer.Option(help="raw, or the name of an EMA. Default: as in the run's spec.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a checkpoint and print its scores; exit 2 if it could not be evaluated."""
    try:
        requested = connect().evaluate(ref, data=absolute(data, Path.cwd()) if data else None, weights=weights)
        evaluation = watch_evaluation(connect(), requested, errors if as_json else console)
        call(schemas.Evaluation, "GET", ("evaluations", evaluation.id), as_json)
    except DalSegnoError as error:
        errors.print(f"error: {plain(error)}", style="red")
        raise typer.Exit(2) from None
    if evaluation.state != "succeeded":
        raise typer.Exit(2)


@commands.command(rich_help_panel=PANEL)
def samples(
    run_id: RunId,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Fetch them, into a folder for each step.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the samples of a run's evaluations."""
    connect().run(run_id)
    page = call(
        schemas.Page[schemas.Evaluation], "GET", "/evaluations", as_json, params={"run_id": run_id, "limit": 10_000}
    )
    rows = []
    for evaluation in reversed(page.items):
        for sample in evaluation.samples:
            place: Path | str = sample.name
            if out:
                place = out / f"step-{evaluation.step}-{evaluation.id}" / Path(sample.name).name
                place.parent.mkdir(parents=True, exist_ok=True)
                place.write_bytes(connect().sample(sample))
            rows.append((evaluation.step, place, sample.caption))
    if not as_json:
        table(("step", "sample", "caption"), rows)
