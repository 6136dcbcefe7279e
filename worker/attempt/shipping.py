"""Ships an attempt's journals and logs to the API, at least once and in order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

from dalsegno.wire.journal import LINE_OVERHEAD, Logged, Noted, OnDisk, Record, Workspace, read_record
from dalsegno.wire.protocol import Launch, Receipt, StreamSlice

from ..launch.ranks import launcher_log, local_ranks
from .tailing import LogTail, Tail

INTERVAL = 1.0  # seconds for which points and log lines gather, since the API pays by the shipment
SHIPMENT_BYTES = 2 << 20
LONGEST_RECORD = 2 << 20  # bytes; a longer one is cut, and so skipped, lest the API refuse the whole shipment
REMEMBERED = 2000  # lines of each log, to be sent again after a restore of the database


class _Journal:
    """A rank's journal, which stays on the disk and so can be sent again from any point."""

    def __init__(self, rank: int, path: Path) -> None:
        self.name, self.rank, self.sent = f"journal-{rank}", rank, 0
        self._tail = Tail(path, LONGEST_RECORD)

    def take(self, budget: int, final: bool) -> list[Record]:
        return list(map(read_record, self._tail.lines(budget)))

    def go_back(self, number: int) -> int:
        """Returns how many records cannot be sent again."""
        self._tail.rewind(number)
        self.sent = number
        return 0


class _Passing:
    """Records of which only the latest are remembered: a log's, which is thinned and emptied, or the worker's own."""

    def __init__(self, name: str, rank: int | None, log: Path | None = None) -> None:
        self.name, self.rank, self.sent = name, rank, 0
        self.waiting: deque[Record] = deque(maxlen=None if log else 10_000)
        self._log, self._recent = LogTail(log) if log else None, deque[Record](maxlen=REMEMBERED)

    def take(self, budget: int, final: bool) -> list[Record]:
        records: list[Record] = []
        if self._log and not self.waiting:
            records = [Logged(text=line) for line in self._log.lines(budget, final=final)]
        while self.waiting and budget > 0:
            records.append(self.waiting.popleft())
            budget -= len(getattr(records[-1], "text", "")) + LINE_OVERHEAD
        self._recent += records
        return records

    def go_back(self, number: int) -> int:
        missed, self.sent = self.sent - number, number
        again = [self._recent.pop() for _ in range(min(missed, len(self._recent)))]
        self.waiting.extendleft(again)
        return missed - len(again)


class Shipper:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        send: Callable[[list[StreamSlice]], Receipt],
        on_files: Callable[[int, OnDisk], None],
        on_restore: Callable[[list[int]], None],
    ) -> None:
        """`on_files` is called once the API has the record, and with it all of that rank's earlier metrics.

        `on_restore` is called once a restored database has all records again, with the steps that it has not committed.
        """
        self._send, self._on_files, self._on_restore = send, on_files, on_restore
        ranks, node = local_ranks(launch), launch.node_rank
        self._own = _Passing(f"worker-{node}", None)
        self._streams: list[_Journal | _Passing] = [
            *(_Journal(rank, workspace.journal(rank)) for rank in ranks),
            *(_Passing(f"log-{node}-{rank}", rank, workspace.log(rank)) for rank in ranks),
            _Passing(f"log-{node}-None", None, launcher_log(workspace)),
            self._own,
        ]
        self._handed_on = dict.fromkeys(ranks, 0)  # how far each journal's files have gone to `on_files`
        self._is_restoring = False
        self._reached: dict[str, int] = {}  # how far each stream had come before a restore
        self._woken, self._is_closing = threading.Event(), False
        self._turn = threading.Lock()

    def add(self, record: Record) -> None:
        """A record of the worker's own."""
        self._own.waiting.append(record)

    def hurry(self) -> None:
        """Something is in the journals that others wait for."""
        self._woken.set()

    def run(self) -> None:
        """Ship as records come, until `close`."""
        while not self._is_closing:
            self._woken.wait(INTERVAL)
            self._woken.clear()
            with self._turn:
                self._ship_all(final=False)
            if self._is_restoring:
                self.catch_up()

    def drain(self) -> None:
        """Ship all that the ranks wrote, now that they are gone."""
        with self._turn:
            self._ship_all(final=True)

    def catch_up(self) -> None:
        """Ask what the database holds, even with nothing new to ship, and make up for what it has lost."""
        with self._turn:
            while True:
                self._ship_all(final=False)
                if not self._go_back(receipt := self._send([])):
                    break
            if self._is_restoring:
                self._is_restoring = False
                self._on_restore(receipt.uncommitted)

    def close(self) -> None:
        self._is_closing = True
        self.hurry()

    def _ship_all(self, final: bool) -> None:
        """Unless it is `final`, this does not chase ranks that write as fast as it ships."""
        while self._ship(final):
            pass

    def _ship(self, final: bool) -> bool:
        """Returns whether more may be waiting."""
        budget, chunks = SHIPMENT_BYTES // len(self._streams), []
        for stream in self._streams:
            if records := stream.take(budget, final):
                chunks.append(StreamSlice(stream=stream.name, rank=stream.rank, first=stream.sent, records=records))
                stream.sent += len(records)
        if not chunks:
            return False
        try:
            receipt = self._send(chunks)
        except Exception:
            for stream in self._streams:  # or a later shipment would leave a gap, and take that for a restore
                for chunk in chunks:
                    if chunk.stream == stream.name:
                        stream.go_back(chunk.first)
            raise
        for chunk in chunks:
            if receipt.received.get(chunk.stream, 0) > chunk.first:
                self._hand_on(chunk)
        has_gone_back = self._go_back(receipt)
        is_behind = sum(len(chunk.records) for chunk in chunks) > 1000  # as after an outage
        return final or has_gone_back or is_behind or self._is_repeating()

    def _is_repeating(self) -> bool:
        return any(one.sent < self._reached.get(one.name, 0) for one in self._streams if isinstance(one, _Journal))

    def _hand_on(self, chunk: StreamSlice) -> None:
        for number, record in enumerate(chunk.records, chunk.first):
            if isinstance(record, OnDisk) and chunk.rank is not None and number >= self._handed_on[chunk.rank]:
                self._handed_on[chunk.rank] = number + 1
                self._on_files(chunk.rank, record)

    def _go_back(self, receipt: Receipt) -> bool:
        behind = [stream for stream in self._streams if receipt.received.get(stream.name, 0) < stream.sent]
        if not behind:
            return False
        self._reached = {one.name: max(one.sent, self._reached.get(one.name, 0)) for one in self._streams}
        lost = {stream: stream.go_back(receipt.received.get(stream.name, 0)) for stream in behind}
        own, lines = lost.pop(self._own, 0), sum(lost.values())
        message = "the database has lost records, as in a restore; metrics, checkpoints and samples are sent again"
        message += f"; {lines:,} log lines are left out" if lines else ""
        message += f"; {own:,} notices and GPU readings are left out" if own else ""
        self.add(Noted(message=message))
        self._is_restoring = True
        return True
