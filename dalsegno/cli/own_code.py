"""Commands about runs' own code: `code`, `diff` and `secrets`."""

from __future__ import annotations

import difflib
import getpass
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import documents, schemas
from ..code import archives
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
    found = {
        "spec": _differing(documents.flatten(a.spec), documents.flatten(b.spec)),
        "packages": _differing(*_known_of_both(a, b)),
    }
    files = _differing(_files(a), _files(b)) if "code" in found["spec"] else {}
    patches = {name: _patch(name, *sides) for name, sides in sorted(files.items())}
    if as_json:
        print(json.dumps(found | {"code": patches}))
        return
    for subject, differences in found.items():
        if differences:
            rows = ((name, *(json.dumps(side).strip('"') for side in sides)) for name, sides in differences.items())
            table((subject, a.id, b.id), rows)
            console.print()
    for patch in patches.values():
        console.print(plain(patch))
    if not any(found.values()):
        console.print("They have the same spec, packages and code")


def _differing(a: dict[str, Any], b: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def _known_of_both(*runs: schemas.Run) -> list[dict[str, str]]:
    """What their code requires; and if both have a checkpoint, all that was installed when it was written."""
    newest = [connect().checkpoints(run.id)[-1:] for run in runs]
    sides = []
    for run, checkpoints in zip(runs, newest, strict=True):
        packages = {}
        if all(newest) and (lineage := checkpoints[0].lineage):
            packages = lineage.versions | {"(the trainer's source)": lineage.digests.get("trainer", "unknown")[:12]}
        pins = connect().code(run.spec["code"]).packages if run.spec.get("code") else None
        sides.append(packages | dict(pin.replace(" @ ", "==", 1).split("==", 1) for pin in pins or ()))
    return sides


def _files(run: schemas.Run) -> dict[str, bytes]:
    digest = run.spec.get("code")
    return {name: text for name, (text, _) in archives.read(connect().code_archive(digest)).items()} if digest else {}


def _patch(name: str, before: bytes | None, after: bytes | None) -> str:
    if b"\0" in (before or b"") + (after or b""):
        return f"Binary file {name} differs"
    a, b = ("/dev/null" if text is None else f"{side}/{name}" for side, text in (("a", before), ("b", after)))
    old, new = ((text or b"").decode(errors="replace").splitlines() for text in (before, after))
    patch = "\n".join(difflib.unified_diff(old, new, a, b, lineterm=""))
    return patch or f"{name} differs only in its line endings, or is empty in one and missing from the other"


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
