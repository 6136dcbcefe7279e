"""Commands that run the service: whole with `up` and `demo`, or part by part for a cluster."""

from __future__ import annotations

import gc
import logging
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from ..errors import DalSegnoError
from ..extras import require
from ..settings import Settings, read_settings
from .display import console
from .local_stack import local_stack, on_stop_signal

commands = typer.Typer()
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")]
SLOTS_HELP = "CPU processes that may train at once; they may exceed the cores."


def _log_to_console(level: int = logging.INFO) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
    logging.getLogger("dalsegno").setLevel(level)


def _print_link(settings: Settings, url: str, run_id: str | None = None) -> None:
    """The token goes in the fragment, which a browser sends to no server."""
    query = f"?next=/ui/runs/{run_id}" if run_id else ""
    fragment = urlencode({"token": settings.left_by_up("token")})
    console.print(f"Dashboard: {url}/ui/sign-in{query}#{fragment}")


@commands.command(rich_help_panel="Start")
def up(port: Port = 8000, slots: Annotated[int, typer.Option(min=0, help=SLOTS_HELP)] = 4) -> None:
    """Run the API and one worker here. Ctrl-C checkpoints running jobs, and the next `up` resumes them."""
    settings = read_settings()
    _log_to_console()
    with local_stack(settings, port, slots) as (url, ended):
        console.print(f"Dal Segno is up at {url}. Other commands find it, and its token, in {settings.home}")
        _print_link(settings, url)
        ended.result()


@commands.command(rich_help_panel="Start")
def demo(
    method: Annotated[str, typer.Option(help="The method to train.")] = "audio_ssl",
    exit_after: Annotated[bool, typer.Option("--exit", help="Stop the service once the run is evaluated.")] = False,
) -> None:
    """Start the service, train a tiny run on generated data, and print its scores."""
    require("api", "worker")
    import socket
    import tempfile

    from dalsegno.training.starters import write_starter

    from ..client import Client
    from ..spec import read_spec, spec_class
    from .watching import watch_run

    spec_class(method)
    settings = read_settings()
    _log_to_console(logging.WARNING)
    with socket.socket() as probe:
        port = 0 if probe.connect_ex(("127.0.0.1", 8000)) == 0 else 8000
    with local_stack(settings, port, slots=4) as (url, ended), Client(url, settings.left_by_up("token")) as client:
        (settings.home / "demos").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{method}-", dir=settings.home / "demos"))
        console.print(f"Dal Segno is up at {url}. Generating data in {folder}")
        run = None
        for spec in write_starter(method, folder):
            run = client.submit(read_spec(spec, [f"init_from={run.id}:latest"] if run else []))
            console.print(f"Submitted {spec.name} as run {run.id}, on 2 processes")
            if exit_after:  # as in a script, whose log is no place for a token
                console.print(f"Dashboard: {url}/ui/runs/{run.id}")
            else:
                _print_link(settings, url, run.id)
            if not watch_run(client, run.id, interrupted=ended.done):
                raise typer.Exit(1)
        if run and not exit_after:
            console.print(f"The service stays up until Ctrl-C. In another terminal, try: dalsegno show {run.id}")
            _print_link(settings, url, run.id)
            ended.result()


@commands.command(rich_help_panel="Cluster")
def api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    processes: Annotated[int, typer.Option(min=1, max=64, help="Each uses one core. Several need PostgreSQL.")] = 1,
) -> None:
    """Serve the API. Any number of replicas may share one database."""
    require("api")
    gc.disable()  # until it serves: imports leave little garbage and much to look through
    from dalsegno.api.app import create_app, listen, make_server
    from dalsegno.api.processes import serve_in_processes

    settings = read_settings()
    if not settings.data_roots:
        raise DalSegnoError("set DALSEGNO_DATA_ROOTS to the folders and s3:// prefixes that specs may read")
    if processes > 1 and settings.database_url.startswith("sqlite"):
        raise DalSegnoError("--processes: SQLite has one writer, so set DALSEGNO_DATABASE_URL to a PostgreSQL database")
    _log_to_console()
    app, listener = create_app(settings), listen(host, port)
    console.print(f"The API is up at http://{host}:{listener.getsockname()[1]}")
    if processes > 1:
        serve_in_processes(app, listener, processes)
    else:
        make_server(app).run([listener])


@commands.command(rich_help_panel="Cluster")
def worker(
    name: Annotated[str | None, typer.Option(help="Unique in the cluster. Default: the host's name.")] = None,
    slots: Annotated[int | None, typer.Option(min=0, help=f"{SLOTS_HELP} Default: 4, or 0 beside GPUs.")] = None,
    address: Annotated[str | None, typer.Option(metavar="IP", help="Where other nodes reach this one.")] = None,
    idle_exit: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Exit after this long with no job.")
    ] = None,
) -> None:
    """Offer this node's devices. SIGTERM, SIGUSR1 and Ctrl-C checkpoint its jobs and requeue them."""
    require("worker")
    from dalsegno.worker.agent import Agent

    _log_to_console()
    agent = Agent(read_settings(), name, slots, address)
    on_stop_signal(agent.leave)
    agent.run(idle_exit)


@commands.command(rich_help_panel="Cluster")
def migrate() -> None:
    """Create the database's tables, or bring them up to this version."""
    require("api")
    from dalsegno.api.db import revisions
    from dalsegno.api.db.database import Database

    console.print(f"The database is at revision {revisions.migrate(Database(read_settings().database_url))}")
