"""Commands that list and inspect runs."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from .. import documents, schemas
from ..errors import ApiError, DalSegnoError
from ..wire.kinds import is_search
from .arguments import AsJson, RunId, complete_methods, complete_runs
from .calls import call, connect
from .display import (
    ago,
    console,
    duration,
    errors,
    plain,
    show_checks,
    show_scores,
    show_skipped,
    state_text,
    table,
    warn,
)
from .own_code import label
from .searching import show_search, watch_search
from .watching import watch_run

commands = typer.Typer()
PANEL = "Runs"


@commands.command(rich_help_panel=PANEL)
def runs(
    state: Annotated[list[str] | None, typer.Option(help="Repeatable.")] = None,
    method: Annotated[str | None, typer.Option(help="Such as composer.", autocompletion=complete_methods)] = None,
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
    owner: Annotated[str | None, typer.Option(help="The name of the token that submitted it.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Repeatable; a run must have them all.")] = None,
    q: Annotated[str | None, typer.Option("--search", "-q", help="Part of a name, an id or a tag.")] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="SCORE", help="A score or primary, best first; loss or a metric, least first. - reverses it."
        ),
    ] = None,
    limit: Annotated[int, typer.Option(help="The most runs to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first. With --tag it also shows the fields in which their specs differ."""
    filters = {"state": state, "method": method, "project": project, "owner": owner, "tag": tag, "q": q}
    page = call(schemas.RunPage, "GET", "/runs", as_json, params=filters | {"sort": sort, "limit": limit})
    warn(page.warnings)
    if as_json:
        return
    if not page.items:
        start = "No runs. Start one with: dalsegno init audio_ssl DIR && dalsegno submit DIR/run.yaml"
        console.print("No run matches." if any(filters.values()) else start)
        return
    columns: dict[str, list[Any]] = {
        "id": [run.id for run in page.items],
        "name": [run.name for run in page.items],
        "method": [run.method for run in page.items],
        "state": [state_text(run.state) for run in page.items],
        "step": [_steps(run) for run in page.items],
        "loss": [_figure(run, "train/loss") for run in page.items],
    }
    if sort and any(figures := [_figure(run, sort.removeprefix("-")) for run in page.items]):
        if (name := plain(sort.removeprefix("-"))) == "loss":  # a score of that name
            columns["train/loss"] = columns.pop("loss")
        columns[name] = figures
    if tag:
        columns |= _differences(page.items)
    columns["age"] = [ago(run.created_at) for run in page.items]
    table(columns, zip(*columns.values(), strict=True))
    if page.next_cursor:
        errors.print("There are more; raise --limit.")


def _steps(run: schemas.Run) -> str:
    return f"{run.step}/{run.total_steps or '?'}"


def _ranks(attempt: schemas.Attempt) -> str:
    ranks = len(attempt.nodes) * attempt.processes_per_node
    return f"{ranks} rank{'s' * (ranks > 1)}" + (f" ({attempt.gpu_model})" if attempt.gpu_model else "")


def _figure(run: schemas.Run, name: str) -> str:
    value = (run.latest | run.scores).get(run.primary if name == "primary" else name)
    return "" if value is None else f"{value:.4g}"


def _differences(listed: list[schemas.Run]) -> dict[str, list[str]]:
    """The values of each field that all the specs have, and that is not the same in all."""
    specs = [documents.flatten(run.spec) for run in listed]
    shared = (field for field in specs[0] if field not in ("name", "method", "tags") and all(field in s for s in specs))
    values = {field: [json.dumps(spec[field], ensure_ascii=False).strip('"') for spec in specs] for field in shared}
    return {field: column for field, column in values.items() if len(set(column)) > 1}


def _step_time(run: schemas.Run) -> str | None:
    parts = {part: run.latest.get(f"time/{part}", 0.0) for part in ("data", "compute", "communication")}
    if not (total := sum(parts.values())):
        return None
    return f"{total:.3g} s: " + ", ".join(f"{part} {seconds / total:.0%}" for part, seconds in parts.items())


@commands.command(rich_help_panel=PANEL)
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run: its state, data, attempts, where its time went, and its scores. Of a search, its trials."""
    if is_search(run_id):
        show_search(run_id, as_json)
        return
    run = call(schemas.Run, "GET", ("runs", run_id), as_json)
    if as_json:
        return
    from ..spec import METHODS

    parts = run.goodput.model_dump(exclude={"total", "ratio"})
    spent = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items() if seconds >= 0.5)
    trained = f", of which {run.trainable_parameters:,} are trained" if run.trainable_parameters else ""
    parent, slowest = run.forked_from, run.slowest
    rows: list[tuple[str, Any]] = [
        ("name", run.name),
        ("state", state_text(run.state)),
        ("reason", run.reason),
        ("owner", f"{run.owner}, in project {run.project}"),
        ("tags", ", ".join(run.tags)),
        ("notes", run.notes),
        ("method", run.method if run.method not in METHODS else f"{run.method} ({run.spec['preset']})"),
        ("code", run.spec.get("code") and label(connect().code(run.spec["code"]))),
        ("parameters", run.parameters and f"{run.parameters:,}{trained}"),
        ("fork of", parent and f"{parent.run_id or parent.checkpoint_id} at step {parent.step}"),
        ("step", _steps(run) + (f", {duration(run.eta_seconds)} left" if run.eta_seconds else "")),
        *((name, f"{run.latest[name]:.4f}") for name in ("train/loss", "val/loss") if name in run.latest),
        ("time", f"{spent}; goodput {run.goodput.ratio:.0%}" if spent else None),
        ("a step", _step_time(run)),
        ("slowest", slowest and f"rank {slowest.rank} on {slowest.node}, by {slowest.seconds:.2g} s a step"),
        *(("warning", warning) for warning in run.warnings),
    ]
    if run.data:
        rows += [
            (one.split, f"{one.name}: {one.examples:,} examples, {one.share:.0%} of batches")
            for one in run.data.sources
        ]
    rows += [
        (f"attempt {one.number}", f"{_ranks(one)} on {', '.join(one.nodes)}: {one.end_reason or run.state}")
        for one in run.attempts
    ]
    table(("run", run.id), (row for row in rows if row[1]))
    if run.data:
        show_skipped(run.data.skipped, run.data.skipped_count)
    if run.error and run.error.traceback:
        console.print(f"\n{plain(run.error.traceback).rstrip()}")
    if evaluations := connect().evaluations(run.id):
        newest = evaluations[0]
        console.print(f"\nEvaluation {newest.id} of step {newest.step}: {newest.state}")
        if newest.scores:
            show_scores(newest.scores, newest.primary)
            show_checks(newest.checks)
            warn(newest.warnings)
        else:
            console.print(plain(newest.reason))


@commands.command(rich_help_panel=PANEL)
def watch(run_id: RunId) -> None:
    """Follow a run and its evaluation, an evaluation or a search; exit 1 unless they succeed and it passes its gate."""
    if not (watch_search(run_id) if is_search(run_id) else watch_run(connect(), run_id)):
        raise typer.Exit(1)


@commands.command(rich_help_panel=PANEL)
def logs(
    job_id: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's or another job's id.", autocompletion=complete_runs)
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    attempt: Annotated[int | None, typer.Option(help="Only this attempt's, counted from 1.")] = None,
    rank: Annotated[int | None, typer.Option(help="Only this rank's.")] = None,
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
