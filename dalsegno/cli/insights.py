"""Commands that look into a run: `samples`, `profile` and `batch`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import schemas
from ..errors import DalSegnoError
from .arguments import AsJson, RunId
from .calls import call, connect
from .display import console, errors, table
from .watching import explain_end, watch_job

commands = typer.Typer()
PANEL = "Inside a run"


@commands.command(rich_help_panel=PANEL)
def samples(
    run_id: RunId,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Fetch them, into a folder for each step.")] = None,
    step: Annotated[int | None, typer.Option(help="Only this step's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List or fetch a run's samples: those rendered while it trains, and those of its evaluations."""
    page = call(schemas.Page[schemas.SampleSet], "GET", ("runs", run_id, "samples"), as_json, params={"limit": 10_000})
    rows = []
    for one in (one for one in page.items if step in (None, one.step)):
        folder = "-".join(filter(None, ("step", str(one.step), one.evaluation_id)))
        for sample in one.samples:
            place = connect().fetch(sample, out / folder) if out else sample.name
            rows.append((one.step, one.evaluation_id or "training", place, sample.caption))
    if rows and not as_json:
        table(("step", "from", "sample", "caption"), rows)
    elif not as_json:
        console.print("No samples yet. Evaluations render them, and so does a run with samples.every_steps.")


@commands.command(rich_help_panel=PANEL)
def profile(
    run_id: RunId,
    steps: Annotated[int, typer.Option(help="How many steps to trace.")] = 5,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the files. Default: profile-ID.")] = None,
    as_json: AsJson = False,
) -> None:
    """Trace the next steps of a live run on each of its ranks, and fetch the files. On GPUs it adds their memory."""
    with errors.status("Tracing"):
        taken = connect().profile(run_id, steps)
    call(schemas.Profile, "GET", ("runs", run_id, "profiles", taken.id), as_json)
    if taken.state != "succeeded":
        raise DalSegnoError(f"no profile was taken: {taken.reason}")
    paths = [connect().fetch(file, out or f"profile-{taken.id}") for file in taken.files]
    if not as_json:
        table(
            (f"steps {taken.first_step} to {taken.last_step}", "bytes"), ((p, f"{p.stat().st_size:,}") for p in paths)
        )


@commands.command(rich_help_panel=PANEL)
def batch(
    run_id: RunId,
    step: Annotated[int, typer.Argument(metavar="STEP", help="Counted from 1, as in the charts.")],
    decoded: Annotated[bool, typer.Option("--decoded", help="Add what the model was given.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the files and offsets that a step trained on. A worker works them out, and needs no free device."""
    job = watch_job(connect(), connect().batch(run_id, step), errors)
    call(schemas.Batch, "GET", ("batches", job.id), as_json)
    if job.state != "succeeded":
        explain_end("batch", job)
        raise typer.Exit(1)
    if not as_json:
        headers = ["micro-batch", "source", "example", "offset + length", "file", "decoded"][: 5 + decoded]
        rows = ([one.slot, one.source, one.example, one.crop, one.file, one.decoded] for one in job.items)
        table(headers, (row[: len(headers)] for row in rows))
