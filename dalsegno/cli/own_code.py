"""Commands about runs' own code: `code`, `diff` and `secrets`."""

from __future__ import annotations

import getpass
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import documents, schemas
from ..code import archives, differences
from ..errors import DalSegnoError
from .arguments import AsJson, RunId, complete_runs
from .calls import call, connect
from .display import ago, console, plain, table

commands, secrets = typer.Typer(), typer.Typer()
PANEL = "Own code"
commands.add_typer(secrets, name="secrets", rich_help_panel=PANEL)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The variable that ranks find it in, such as HF_TOKEN.")]
Project = Annotated[str, typer.Option(help="The project whose runs may name it.")]


def label(code: schemas.Code) -> str:
    return code.digest[:19] + (f", commit {code.commit[:9]}" if code.commit else "") + " with changes" * code.dirty


@commands.command(rich_help_panel=PANEL)
def code(
    run_id: RunId,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder to write it to.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show which code and packages a run has, or fetch the code."""
    if not (digest := connect().run(run_id).spec.get("code")):
        raise DalSegnoError(f"run {run_id} has no code of its own; it runs the workers' trainer")
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DalSegnoError(f"'{out}' already exists and is not empty; choose another folder")
    about = call(schemas.Code, "GET", ("code", digest), as_json)
    if out:
        archives.unpack(connect().code_archive(digest), out)
    if not as_json:
        console.print(f"Wrote {label(about)} to {out}" if out else label(about))
        for package in [] if out else about.packages or []:
            console.print(f"  {plain(package)}")


@commands.command(rich_help_panel=PANEL)
def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="A run's id.", autocompletion=complete_runs)],
    second: Annotated[str, typer.Argument(metavar="B", help="Another's.", autocompletion=complete_runs)],
    as_json: AsJson = False,
) -> None:
    """Show how two runs differ in their specs, packages and code."""
    a, b = connect().run(first), connect().run(second)
    has_other_code = a.spec.get("code") != b.spec.get("code")
    difference = differences.between(_side(a, has_other_code), _side(b, has_other_code), differences.Allowance())
    found = {
        "spec": differences.differing(documents.flatten(a.spec), documents.flatten(b.spec)),
        "packages": difference.packages,
    }
    patches = {file.path: differences.as_patch(file) for file in difference.files}
    if as_json:
        print(json.dumps(found | {"code": patches}))
        return
    for subject, values in found.items():
        if values:
            rows = ((name, *(json.dumps(side).strip('"') for side in sides)) for name, sides in values.items())
            table((subject, a.id, b.id), rows)
            console.print()
    for patch in patches.values():
        console.print(plain(patch))
    if not any(found.values()):
        console.print("They have the same spec, packages and code")


def _side(run: schemas.Run, with_files: bool) -> differences.Side:
    digest = run.spec.get("code")
    files = archives.read(connect().code_archive(digest)) if digest and with_files else {}
    return differences.Side(
        files={documents.storable(path): text for path, (text, _) in files.items()},
        pins=(connect().code(digest).packages if digest else None) or [],
        lineage=next((checkpoint.lineage for checkpoint in connect().checkpoints(run.id)[-1:]), None),
    )


@secrets.callback(invoke_without_command=True)
def list_secrets(
    context: typer.Context,
    project: Annotated[str | None, typer.Option(help="Only this project's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the names of the secrets, or set or delete one."""
    if context.invoked_subcommand is None:
        params = {"project": project, "limit": 10_000}
        page = call(schemas.Page[schemas.Secret], "GET", "/secrets", as_json, params=params)
        if not as_json:
            table(
                ("project", "name", "set by", "age"), ((s.project, s.name, s.set_by, ago(s.set_at)) for s in page.items)
            )
    elif project:
        raise DalSegnoError(f"give --project after '{context.invoked_subcommand}'")


@secrets.command("set")
def set_secret(name: Name, project: Project = "default", as_json: AsJson = False) -> None:
    """Set a secret to what standard input holds. In a terminal it asks, and shows nothing that you type."""
    value = getpass.getpass("Value: ").encode() if sys.stdin.isatty() else sys.stdin.buffer.read()
    call(schemas.Secret, "PUT", ("secrets", name), as_json, content=value, params={"project": project})
    if not as_json:
        console.print(plain(f"Set {name} in the project {project}. A run gets it with `secrets: [{name}]`"))


@secrets.command("delete")
def delete_secret(name: Name, project: Project = "default") -> None:
    """Delete a secret. Runs that name it fail when they next start."""
    connect().delete_secret(name, project=project)
    console.print(plain(f"Deleted {name} from the project {project}"))
