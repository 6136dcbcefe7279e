"""Rank 0 makes one checkpoint of all ranks' parts, or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath

from dalsegno.errors import DalSegnoError
from dalsegno.wire.journal import Noted

from ..monitoring.reporting import Reporter
from .parts import Part
from .peers import Peers
from .saved_files import Contents


class Assembly:
    def __init__(self, peers: Peers, reporter: Reporter, on_whole: Callable[[int, Contents], None]) -> None:
        self._peers, self._reporter, self._on_whole = peers, reporter, on_whole
        self.writers: list[int] | None = None  # of the last checkpoint
        self.open: dict[int, dict[int, Part]] = {}  # by step and rank

    def take(self, part: Part) -> None:
        step, ranks = part.step, range(self._peers.size)
        if step not in self.open:
            for rank in ranks:
                self._peers.send(rank, "call", step, part.asks)
        self.open.setdefault(step, {})[part.rank] = part
        if len(self.open[step]) < len(ranks):
            return
        parts = [self.open[step][rank] for rank in ranks]
        if broken := [one.rank for one in parts if one.state == "broken"]:
            self._note(f"the checkpoint of step {step} is discarded: rank {broken[0]} did not finish its part")
            self._close(step, [None] * len(ranks))
        elif not self._asks_for_digests(parts):
            shares = share_out(parts)
            writers = [one.rank for one in parts if one.state == "written"]
            if writers not in ([self.writers] if self.writers else [[0], list(ranks)]):
                self._note(f"the checkpoint of step {step} is the work of {len(writers)} of {len(ranks)} ranks")
            self.writers = writers
            files = sorted(name for share in shares for name in share)
            empty = sorted({name for one in parts for name in one.empty_folders})
            self._on_whole(step, Contents(writers=writers, files=files, empty_folders=empty))
            self._close(step, list(shares))

    def _asks_for_digests(self, parts: list[Part]) -> bool:
        """Files are hashed only where two ranks have the same name."""
        shared = {name for name, holders in _holders(parts).items() if len(holders) > 1}
        lacking = [part for part in parts if shared.intersection(part.files) and not part.digests]
        for part in lacking:
            del self.open[part.step][part.rank]
            self._peers.send(part.rank, "hash", part.step, sorted(shared.intersection(part.files)))
        return bool(lacking)

    def _close(self, step: int, shares: list[list[str] | None]) -> None:
        for rank, share in enumerate(shares):
            self._peers.send(rank, "settle", step, share)
        del self.open[step]

    def _note(self, message: str) -> None:
        self._reporter.write(Noted(message=message))


def share_out(parts: list[Part]) -> list[list[str]]:
    """The files that each rank publishes. Of equal copies, the lowest rank's is taken."""
    holders = _holders(parts)
    folders = {name for part in parts for name in part.empty_folders}
    folders |= {str(parent) for name in (*holders, *folders) for parent in PurePosixPath(name).parents}
    for name, (first, *others) in holders.items():
        if name in folders:
            raise DalSegnoError(f"job.checkpoint: '{name}' is a file on rank {first.rank}, and a folder on another")
        if other := next((one for one in others if one.digests[name] != first.digests[name]), None):
            raise DalSegnoError(
                f"job.checkpoint: at step {first.step}, ranks {first.rank} and {other.rank} wrote different files "
                f"named '{name}'; let one rank write it, or put the rank in its name"
            )
    return [[name for name in part.files if holders[name][0] is part] for part in parts]


def _holders(parts: list[Part]) -> dict[str, list[Part]]:
    holders = defaultdict(list)
    for part in parts:
        for name in part.files:
            holders[name].append(part)
    return holders
