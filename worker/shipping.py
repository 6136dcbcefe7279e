"""Ships an attempt's journals and logs to the API, at least once and in order."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable

from dalsegno.journal import Logged, OnDisk, Record, Workspace, read_record
from dalsegno.protocol import Chunk, Launch

from .tailing import LogTail, Tail
from .torchrun import launcher_log, local_ranks

INTERVAL = 1.0  # seconds for which points and log lines gather, since the API pays by the shipment
SHIPMENT_BYTES = 2 << 20


class Shipper:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        send: Callable[[list[Chunk]], object],
        on_files: Callable[[int, OnDisk], None],
    ) -> None:
        """`on_files` is called once the API has the record, and with it all of that rank's earlier metrics."""
        self._send, self._on_files, self._node_rank = send, on_files, launch.node_rank
        ranks = local_ranks(launch)
        self._journals = {rank: Tail(workspace.journal(rank)) for rank in ranks}
        self._logs: dict[int | None, LogTail] = {rank: LogTail(workspace.log(rank)) for rank in ranks}
        self._logs[None] = LogTail(launcher_log(workspace))
        self._own: deque[Record] = deque(maxlen=10_000)
        self._sent: Counter[str] = Counter()
        self._woken, self._is_closing = threading.Event(), False
        self._turn = threading.Lock()

    def add(self, record: Record) -> None:
        """A record of the worker's own."""
        self._own.append(record)

    def hurry(self) -> None:
        """Something is in the journals that others wait for."""
        self._woken.set()

    def run(self) -> None:
        """Ship as records come, until `close`."""
        while not self._is_closing:
            self._woken.wait(INTERVAL)
            self._woken.clear()
            with self._turn:
                while self._ship(final=False) > 1000:  # behind, as after an outage
                    pass

    def drain(self) -> None:
        """Ship all that the ranks wrote, now that they are gone."""
        with self._turn:
            while self._ship(final=True):
                pass

    def close(self) -> None:
        self._is_closing = True
        self.hurry()

    def _ship(self, final: bool) -> int:
        budget, node = SHIPMENT_BYTES // (2 * len(self._logs)), self._node_rank
        streams: list[tuple[str, int | None, list[Record]]] = []
        for rank, journal in self._journals.items():
            streams.append((f"journal-{rank}", rank, list(map(read_record, journal.lines(budget)))))
        for source, log in self._logs.items():
            lines = [Logged(text=line) for line in log.lines(budget, final=final)]
            streams.append((f"log-{node}-{source}", source, [*lines]))
        streams.append((f"worker-{node}", None, [self._own.popleft() for _ in range(len(self._own))]))

        chunks = [Chunk(stream=name, rank=by, first=self._sent[name], records=new) for name, by, new in streams if new]
        if chunks:
            self._send(chunks)
        for chunk in chunks:
            self._sent[chunk.stream] += len(chunk.records)
            for record in chunk.records:
                if isinstance(record, OnDisk) and chunk.rank is not None:
                    self._on_files(chunk.rank, record)
        return sum(len(chunk.records) for chunk in chunks)
