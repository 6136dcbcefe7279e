"""Commands about blind listening tests. The listening itself is done in the dashboard."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import schemas
from ..schemas import ListeningTest
from .arguments import AsJson, Yes, complete_refs
from .calls import call, connect
from .display import confirm, console, errors, plain, table, warn

commands, listening = typer.Typer(), typer.Typer()
commands.add_typer(listening, name="listening", rich_help_panel="Checkpoints")
_FIELDS = schemas.NewListeningTest.model_fields
TestId = Annotated[str, typer.Argument(metavar="ID", help="A listening test's id.")]
Model = Annotated[str, typer.Argument(help=_FIELDS["a"].description, autocompletion=complete_refs)]


@listening.callback(invoke_without_command=True)
def list_tests(
    context: typer.Context,
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the blind listening tests between two models' samples, or make, close or export one."""
    if context.invoked_subcommand is not None:
        return
    page = call(schemas.Page[ListeningTest], "GET", "/listening-tests", as_json, params={"project": project})
    if as_json:
        return
    if not page.items:
        console.print("No listening tests yet. Make one with: dalsegno listening create A B")
        return
    rows = (
        (one.id, one.name, one.project, "closed" if one.closed_at else "open", one.pairs, len(one.voted))
        for one in page.items
    )
    table(("id", "name", "project", "state", "pairs", "listeners"), rows)
    if page.next_cursor:
        errors.print("There are more; narrow it with --project.")


@listening.command()
def create(
    a: Model,
    b: Model,
    name: Annotated[str | None, typer.Option(help=_FIELDS["name"].description)] = None,
    question: Annotated[str, typer.Option(help=_FIELDS["question"].description)] = _FIELDS["question"].default,
    project: Annotated[str | None, typer.Option(help=_FIELDS["project"].description)] = None,
    match_levels: Annotated[bool, typer.Option(help=_FIELDS["match_levels"].description)] = True,
    as_json: AsJson = False,
) -> None:
    """Pair the sounds that two models have made of the same examples, and print where to listen."""
    from ..client.connection import LONG_SECONDS

    body = {"a": a, "b": b, "name": name, "question": question, "project": project, "match_levels": match_levels}
    _show(call(ListeningTest, "POST", "/listening-tests", as_json, json=body, timeout=LONG_SECONDS), as_json)


@listening.command()
def show(test_id: TestId, as_json: AsJson = False) -> None:
    """Show who has voted, and the results once you have finished the test or it is closed."""
    _show(call(ListeningTest, "GET", ("listening-tests", test_id), as_json), as_json)


@listening.command()
def finish(test_id: TestId, yes: Yes = False, as_json: AsJson = False) -> None:
    """Make your own votes final, and show the results so far. Others vote on."""
    test = connect().listening_test(test_id)
    confirm(f"Once you see the results of '{plain(test.name)}', you cannot vote in it. Go on?", yes)
    _show(call(ListeningTest, "POST", ("listening-tests", test_id, "finish"), as_json), as_json)


@listening.command()
def close(test_id: TestId, yes: Yes = False, as_json: AsJson = False) -> None:
    """End everyone's voting for good, and show the results."""
    confirm(f"Close '{plain(connect().listening_test(test_id).name)}'? Nobody can vote after that.", yes)
    _show(call(ListeningTest, "POST", ("listening-tests", test_id, "close"), as_json), as_json)


@listening.command()
def export(
    test_id: TestId, out: Annotated[Path, typer.Option(metavar="DIR", help="For pairs.jsonl and the sounds.")]
) -> None:
    """Write the votes as preference pairs, which audio_diffusion can be tuned on."""
    manifest = connect().export_listening_test(test_id, out)
    console.print(f"Pairs in {plain(manifest)}: {len(manifest.read_bytes().splitlines()):,}. Give it as data.train")


@listening.command()
def delete(test_id: TestId, yes: Yes = False) -> None:
    """Delete a test, with its votes and its copies of the sounds."""
    test = connect().listening_test(test_id)
    confirm(f"Delete '{plain(test.name)}' and its votes ({sum(test.voted.values()):,})?", yes)
    connect().delete_listening_test(test_id)
    console.print(f"Deleted listening test {test.id}")


def _show(test: ListeningTest, as_json: bool) -> None:
    if as_json:
        return
    console.print(f"{test.id}  {plain(test.name)} ({'closed' if test.closed_at else 'open'}; pairs: {test.pairs:,})")
    for letter, side in (("A", test.a), ("B", test.b)):
        origin = f"evaluation {side.evaluation_id}" if side.evaluation_id else "rendered while training"
        console.print(plain(f"{letter}: {side.name}, step {side.step}, {side.weights} weights, {origin}"))
    warn(test.warnings)
    if test.results is None:
        if test.voted:
            table(("listener", "pairs voted on"), test.voted.items())
        console.print(f"Listen and vote at {connect().transport.url}/ui/listening/{test.id}")
    elif found := test.results.preference:
        counts = [*test.results.by_listener.items(), ("all", test.results.votes)]
        table(("listener", "for A", "ties", "for B"), ((name, one.a, one.ties, one.b) for name, one in counts))
        verdict = f"{found.winner.upper()} is preferred" if found.winner else "neither is clearly preferred"
        interval = f"95% interval {found.low:.0%} to {found.high:.0%}; pairs: {found.pairs:,}"
        console.print(f"B's share is {found.value:.0%} ({interval}), so {verdict}")
    else:
        console.print("Nobody has voted")
