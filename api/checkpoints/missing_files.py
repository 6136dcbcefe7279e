"""A second opinion on a file that a node misses, so that one misconfigured node cannot condemn a checkpoint."""

from __future__ import annotations

import posixpath

from dalsegno.storage.model_folders import MANIFEST
from dalsegno.storage.store import Store, open_store
from dalsegno.wire.protocol import Missing, MissingReply

from ..db.database import Database
from ..db.tables import Checkpoint
from ..jobs import attempts
from . import checkpoints

WITNESSES = 20  # files of the checkpoint itself, and as many of its run's other checkpoints


def look_for(database: Database, store: Store, attempt_id: str, message: Missing) -> MissingReply:
    """The API's own folder may be unmounted too. Some other committed file must show that the store is there."""
    with database.reading() as session:
        attempts.live_placement(session, attempt_id, message)
        checkpoint = session.get(Checkpoint, message.checkpoint_id)
        keys = {file.path: file.key for file in checkpoints.files(checkpoint)} if checkpoint else {}
        if checkpoint is None or (key := keys.pop(message.file, None)) is None:
            return MissingReply(file="unknown")
        siblings = checkpoints.committed(session, checkpoint.run_id) if checkpoint.run_id else []
        witnesses = [file.key for one in siblings[::-1][:WITNESSES] for file in checkpoints.files(one)[-1:]]
        witnesses += list(keys.values())[:WITNESSES]
    store = open_store(checkpoint.origin, patient=False) if checkpoint.origin else store
    try:
        if store.exists(key):
            return MissingReply(file="present")
        if any(map(store.exists, witnesses)):
            return MissingReply(file="lost")
        stored = store.list(f"runs/{checkpoint.run_id}") if checkpoint.run_id else ()
        others = [posixpath.dirname(one.key) for one in stored if one.key.endswith(f"/{MANIFEST}")]
        newest = max(others, key=posixpath.basename, default=None)
        return MissingReply(file="unknown", unlisted=newest and store.uri(newest))
    except PermissionError:
        return MissingReply(file="unknown")
