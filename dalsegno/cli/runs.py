"""Commands that submit, inspect and control runs."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any

import typer

from .. import documents, schemas
from ..errors import ApiError, DalSegnoError
from .arguments import AsJson, Assignments, RunId, SpecFile
from .calls import call, connect
from .display import ago, console, duration, errors, plain, show_checks, show_scores, state_text, table
from .watching import watch_run

commands = typer.Typer()
PANEL = "Runs"


@commands.command(rich_help_panel=PANEL)
def submit(
    file: SpecFile,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check it and print the resolved spec; queue nothing.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow it, and exit 1 unless it succeeds and passes its gate.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Submit a run. Relative paths start at FILE's folder, and those in --set at the current one."""
    import json

    from ..spec import read_spec

    options: dict[str, Any] = {
        "content": json.dumps(read_spec(file, assignments)),
        "headers": {"Content-Type": "application/json"},
    }
    if dry_run:
        plan = call(schemas.DryRun, "POST", "/runs", as_json, params={"dry_run": True}, **options)
        if not as_json:
            _warn(plan.warnings)
            size = f"{plan.parameters:,} parameters, " if plan.parameters else ""
            console.print(
                f"# {size}{plan.global_batch:,} examples a step\n{plain(documents.to_yaml(plan.spec))}", end=""
            )
        return
    run = call(schemas.Run, "POST", "/runs", as_json, **options)
    _warn(run.warnings)
    if not as_json:
        console.print(f"Submitted run {run.id} ({plain(run.name)})")
    if watch and not watch_run(connect(), run.id, errors if as_json else console):
        raise typer.Exit(1)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        errors.print(f"warning: {plain(warning)}", style="yellow")


@commands.command(rich_help_panel=PANEL)
def runs(
    state: Annotated[list[str] | None, typer.Option(help="Repeatable.")] = None,
    method: str | None = None,
    project: str | None = None,
    owner: str | None = None,
    tag: Annotated[list[str] | None, typer.Option(help="Repeatable; a run must have them all.")] = None,
    q: Annotated[str | None, typer.Option("--search", "-q", help="Part of a name or id.")] = None,
    limit: int = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    params = {"state": state, "method": method, "project": project, "owner": owner, "tag": tag, "q": q, "limit": limit}
    page = call(schemas.Page[schemas.Run], "GET", "/runs", as_json, params=params)
    if as_json:
        return
    if not page.items:
        console.print("No runs. Start one with: dalsegno init audio_ssl DIR && dalsegno submit DIR/run.yaml")
        return
    table(
        ("id", "name", "method", "state", "step", "loss", "age"),
        (
            (run.id, run.name, run.method, state_text(run.state), _steps(run), _loss(run), ago(run.created_at))
            for run in page.items
        ),
    )
    if page.next_cursor:
        errors.print("There are more; raise --limit.")


def _steps(run: schemas.Run) -> str:
    return f"{run.step}/{run.total_steps or '?'}"


def _loss(run: schemas.Run) -> str:
    return f"{run.latest['train/loss']:.4f}" if "train/loss" in run.latest else ""


@commands.command(rich_help_panel=PANEL)
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run: its state, data, attempts, where its time went, and its scores."""
    run = call(schemas.Run, "GET", ("runs", run_id), as_json)
    if as_json:
        return
    parts = run.goodput.model_dump(exclude={"total", "ratio"})
    spent = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items() if seconds >= 0.5)
    rows: list[tuple[str, Any]] = [
        ("name", run.name),
        ("state", state_text(run.state)),
        ("reason", run.reason),
        (
            "method",
            f"{run.method} ({run.spec['preset']})" + (f", {run.parameters:,} parameters" if run.parameters else ""),
        ),
        ("step", _steps(run) + (f", {duration(run.eta_seconds)} left" if run.eta_seconds else "")),
        *((name, f"{run.latest[name]:.4f}") for name in ("train/loss", "val/loss") if name in run.latest),
        ("time", f"{spent}; goodput {run.goodput.ratio:.0%}" if spent else None),
        *(("warning", warning) for warning in run.warnings),
    ]
    if run.data:
        rows += [
            (one.split, f"{one.name}: {one.examples:,} examples, {one.share:.0%} of batches")
            for one in run.data.sources
        ]
        rows += [("skipped", f"{one.file}: {one.reason}") for one in run.data.skipped[:20]]
        if run.data.skipped_count > 20:
            rows.append(("skipped", f"{run.data.skipped_count - 20:,} more, listed in the log"))
    rows += [
        (f"attempt {one.number}", f"{', '.join(one.nodes)}: {one.end_reason or run.state}") for one in run.attempts
    ]
    table(("run", run.id), (row for row in rows if row[1]))
    if run.error and run.error.traceback:
        console.print(f"\n{plain(run.error.traceback).rstrip()}")
    if evaluations := connect().evaluations(run.id):
        newest = evaluations[0]
        console.print(f"\nEvaluation {newest.id} of step {newest.step}: {newest.state}")
        if newest.scores:
            show_scores(newest.scores, newest.primary)
            show_checks(newest.checks)
        else:
            console.print(plain(newest.reason))


@commands.command(rich_help_panel=PANEL)
def watch(run_id: RunId) -> None:
    """Follow a run and its evaluation; exit 1 unless they succeed and it passes its gate."""
    if not watch_run(connect(), run_id):
        raise typer.Exit(1)


@commands.command(rich_help_panel=PANEL)
def logs(
    job_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's or an evaluation's id.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    attempt: int | None = None,
    rank: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Print what the ranks printed."""
    from ..client import job_route

    if as_json:
        if follow:
            raise DalSegnoError("--json prints one page, so it cannot --follow")
        params = {"attempt": attempt, "rank": rank, "limit": 10_000}
        call(schemas.Page[schemas.LogLine], "GET", job_route(job_id, "logs"), as_json, params=params)
        return
    client, seen = connect(), None
    for _ in client.follow(job_id) if follow else [None]:
        with suppress(*[ApiError] if follow else []):
            for line in client.logs(job_id, attempt=attempt, rank=rank, after=seen):
                seen = line.id
                source = "torchrun" if line.rank is None else f"rank {line.rank}"
                print(f"[attempt {line.attempt}, {source}] {plain(line.text)}", flush=True)


@commands.command(rich_help_panel=PANEL)
def events(run_id: RunId, as_json: AsJson = False) -> None:
    """Print a run's timeline."""
    page = call(schemas.Page[schemas.Event], "GET", ("runs", run_id, "events"), as_json, params={"limit": 10_000})
    if not as_json:
        table(("time", "what", ""), ((f"{one.time.astimezone():%F %T}", one.kind, one.message) for one in page.items))


def _control(run_id: str, verb: str, as_json: bool, **options: Any) -> None:
    run = call(schemas.Run, "POST", ("runs", run_id, verb), as_json, **options)
    if not as_json:
        console.print(f"Run {run.id} is {run.state}" + (f": {plain(run.reason)}" if run.reason else ""))


@commands.command(rich_help_panel=PANEL)
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """End a run now. Its stored checkpoints stay, so it can still be resumed."""
    _control(run_id, "cancel", as_json)


@commands.command(rich_help_panel=PANEL)
def pause(run_id: RunId, as_json: AsJson = False) -> None:
    """Save a run and free its devices."""
    _control(run_id, "pause", as_json)


@commands.command(rich_help_panel=PANEL)
def resume(
    run_id: RunId,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="resources.FIELD=VALUE", help="Move it to other resources.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Go on with a paused, failed or cancelled run, from its last checkpoint."""
    changes: dict[str, Any] = {}
    documents.assign(changes, assignments or [])
    if other := set(changes) - {"resources"}:
        raise DalSegnoError(f"--set {min(other)}: only resources can change at a resume")
    _control(run_id, "resume", as_json, json=changes)


@commands.command(rich_help_panel=PANEL)
def delete(run_id: RunId) -> None:
    """Delete an ended run, with its metrics, checkpoints and evaluations."""
    connect().delete(run_id)
    console.print(f"Deleted run {run_id}")
