"""A checkpoint's way from a node's disk into the store, and out again as an archive."""

import shutil
import subprocess

from dalsegno.wire.journal import Saved, Workspace
from dalsegno.wire.protocol import Launch
from dalsegno.worker.attempt.publishing import Publisher


def publish(api, node, folder, scratch):
    """The id of a new run's checkpoint that holds `folder`, stored by the worker's own publisher."""
    attempt, workspace = f"{(run_id := api.submit())}-1", Workspace(scratch / "node")
    node.work().start(attempt)
    shutil.copytree(folder, workspace.checkpoint(1))
    paths = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    node.ship(attempt, (saved := Saved(step=1, files=paths, blocked_seconds=0)).model_dump())

    def send(what, _, files, **fields):
        node.send(f"attempts/{attempt}/{what}", files=[file.model_dump() for file in files], **fields)

    launch = Launch.model_validate(node.launches[attempt])
    publisher = Publisher(launch, workspace, api.service.store, lambda do: do(), send, print, print, lambda *_: None)
    publisher.add(0, saved)
    publisher.close()
    publisher.run()
    return api.get(f"/checkpoints/{run_id}:1")["id"]


def unpacked(api, ref, into):
    """The one folder that the system's `tar` makes of a checkpoint's archive."""
    reply = api.http.get(f"/checkpoints/{ref}/archive")
    assert (reply.status_code, int(reply.headers["Content-Length"])) == (200, len(reply.content))
    into.mkdir()
    subprocess.run(["tar", "-xf", "-"], input=reply.content, cwd=into, check=True)
    [folder] = into.iterdir()
    return folder
