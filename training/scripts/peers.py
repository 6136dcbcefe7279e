"""How the ranks that hold a script talk: through the launcher's store, which never makes one wait for another."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal, get_args

import torch.distributed as dist

# Each counts ranks. `asking`: those whose script is alive and has called `should_stop`.
Tally = Literal["logged", "want_stop", "asked", "asking", "stopped", "failed", "ended", "over", "left"]
TALLIES: tuple[Tally, ...] = get_args(Tally)
AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"


class Peers:
    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self._raised: set[Tally] = set()
        for tally in TALLIES:
            store.add(tally, 0)

    @classmethod
    def from_launcher(cls, patience_seconds: float) -> Peers:
        """Under srun nothing has a store yet, so rank 0 hosts one, as torchrun would."""
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if size == 1:
            return cls(dist.HashStore(), 0, 1)
        store = dist.TCPStore(
            os.environ["MASTER_ADDR"],
            int(os.environ["MASTER_PORT"]),
            is_master=rank == 0 and os.environ.get(AGENT_STORE) != "True",
            timeout=timedelta(seconds=min(patience_seconds, 7 * 86_400)),
            wait_for_workers=False,
        )
        os.environ[AGENT_STORE] = "True"  # so the script's process group joins this store, and starts none
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        return cls(dist.PrefixStore(f"dalsegno/{restart}", store), rank, size)

    def count_in(self, tally: Tally) -> None:
        """Once for this rank, however often it is called."""
        if tally not in self._raised:
            self._raised.add(tally)
            self.store.add(tally, 1)

    def count_out(self, tally: Tally) -> None:
        if tally in self._raised:
            self._raised.remove(tally)
            self.store.add(tally, -1)

    def tallies(self) -> dict[Tally, int]:
        return dict(zip(TALLIES, map(int, self.store.multi_get(list(TALLIES))), strict=True))

    def send(self, rank: int, subject: str, *content: Any) -> None:
        self.store.queue_push(f"inbox/{rank}", json.dumps([subject, content]))

    def receive(self) -> Iterator[tuple[str, list[Any]]]:
        inbox = f"inbox/{self.rank}"
        for _ in range(self.store.queue_len(inbox)):
            yield json.loads(self.store.queue_pop(inbox))
