"""`evaluate`, the one line that a CI job needs, and `register`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from .. import documents, schemas
from ..errors import DalSegnoError
from ..storage.locations import absolute
from . import reports
from .arguments import AsJson, Method, Ref
from .calls import call, connect
from .display import console, errors, plain, warn
from .watching import watch_evaluation

commands = typer.Typer()
PANEL = "Checkpoints"


def _read_gate(path: Path) -> list[Any]:
    document = documents.read_any(path)
    rules = document["gate"] if isinstance(document, dict) and set(document) == {"gate"} else document
    if not isinstance(rules, list) or not rules:
        raise DalSegnoError(f"{path}: expected a list of rules, such as '- {{score: retrieval, min: 0.4}}'")
    return rules


def _scorer(given: str) -> str | dict[str, str]:
    """An encoder is a hub id, unless it is written as a path or such a path exists."""
    score, is_built_in, encoder = given.partition("=")
    if encoder.startswith((".", "~")) or (encoder and Path(encoder).exists()):
        encoder = absolute(encoder, Path.cwd())
    return {"score": score, "encoder": encoder} if is_built_in else given


@commands.command(rich_help_panel=PANEL)
def evaluate(
    ref: Ref,
    data: Annotated[str | None, typer.Option(metavar="URI", help="Default: what the run evaluates on.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="REF", help="The checkpoint to compare with.")] = None,
    gate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rules. Default: no regression of the primary score, nor of those you add."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="raw, or the name of an EMA. Default: as in the run's spec.")
    ] = None,
    code: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of --scorer or --entry. Default: the run's code.")
    ] = None,
    scorer: Annotated[
        list[str] | None,
        typer.Option(metavar="SCORE=ENCODER|MODULE:FUNCTION", help="In place of the run's scorers. Repeatable."),
    ] = None,
    entry: Annotated[str | None, typer.Option(metavar="FILE", help="For a script: the file that scores it.")] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=END", help="Whether an own score is best lowest or highest. Repeatable."),
    ] = None,
    project: Annotated[str | None, typer.Option(help="Whose quota and account it goes on. Default: the run's.")] = None,
    processes: Annotated[
        int | None, typer.Option(help="That share the work, each on a device. Default: as in the run's spec.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the verdict as JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the verdict as Markdown.")] = None,
    promote: Annotated[str | None, typer.Option(metavar="ALIAS", help="Point this alias at it if it passes.")] = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for the verdict. Otherwise exit 0; --json then gives its id.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Evaluate a checkpoint and wait for the verdict. Exit 0: passed. 1: failed. 2: could not evaluate."""
    out, evaluation = errors if as_json else console, None
    try:
        if not wait and (junit or markdown or promote):
            raise DalSegnoError("--junit, --markdown and --promote need the verdict, so leave out --no-wait")
        if promote == "":
            raise DalSegnoError("--promote: it is empty; give an alias, or leave it out")
        place, rules = data and absolute(data, Path.cwd()), _read_gate(gate) if gate else None
        ends = dict(one.partition("=")[::2] for one in score or ())
        evaluation = connect().evaluate(
            ref,
            data=place,
            baseline=baseline,
            gate=rules,
            weights=weights,
            code=code,
            scorers=scorer and [_scorer(one) for one in scorer],
            entry=entry,
            scores=ends,
            project=project,
            processes=processes,
        )
        if not wait:
            warn(evaluation.warnings)
            out.print(f"Submitted evaluation {evaluation.id}: {plain(evaluation.reason)}")
            call(schemas.Evaluation, "GET", ("evaluations", evaluation.id), as_json)
            return
        evaluation = watch_evaluation(connect(), evaluation, out)
        call(schemas.Evaluation, "GET", ("evaluations", evaluation.id), as_json)
        trouble = (
            evaluation.reason
            if evaluation.state != "succeeded" or (evaluation.checks and not evaluation.verdict)
            else None
        )
        if promote and not trouble and evaluation.verdict != "failed":
            connect().alias(promote, evaluation.checkpoint_id, evaluation=evaluation.id)
            out.print(f"@{plain(promote.lstrip('@'))} is now {evaluation.checkpoint_id}")
    except DalSegnoError as error:
        trouble = str(error)
        errors.print(f"error: {plain(error)}", style="red")

    for path, report in ((junit, reports.junit), (markdown, reports.markdown)):
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(report(ref, evaluation, trouble))
        except OSError as error:
            errors.print(f"error: cannot write '{path}': {error.strerror}", style="red")
            raise typer.Exit(2) from None
    raise typer.Exit(2 if trouble else 1 if evaluation and evaluation.verdict == "failed" else 0)


@commands.command(rich_help_panel=PANEL)
def register(
    method: Method,
    uri: Annotated[
        str, typer.Argument(metavar="URI", help="The folder of a checkpoint, an export or a released model.")
    ],
    as_json: AsJson = False,
) -> None:
    """Make a model from elsewhere a checkpoint, to evaluate, compare with or start from. It stays where it is."""
    body = {"method": method, "uri": absolute(uri, Path.cwd())}
    checkpoint = call(schemas.Checkpoint, "POST", "/checkpoints", as_json, json=body, timeout=3600)
    if not as_json:
        console.print(f"Registered as checkpoint {checkpoint.id}")
