"""Gives each series one value a step, however many ranks log it. All points leave through rank 0."""

from __future__ import annotations

import math
import threading
import time
from collections import deque

from dalsegno.wire.journal import Measured

from ..monitoring.reporting import Reporter
from .peers import Peers

HELD_SECONDS = 2  # for which another rank's points wait, in case a lower rank logs the same names
Points = list[tuple[int, dict[str, float]]]


class Series:
    def __init__(self, peers: Peers, reporter: Reporter) -> None:
        self._peers, self._reporter, self._lock = peers, reporter, threading.Lock()
        self._unsent: Points = []
        self._muted: set[str] = set()  # names that a lower rank logs
        self._owners: dict[str, int] = {}
        self._held: deque[tuple[float, int, Points]] = deque()

    def add(self, step: int, values: dict[str, float]) -> None:
        with self._lock:
            if self._peers.rank == 0:
                self._owners |= dict.fromkeys(values, 0)
                self._reporter.write(Measured(step=step, values=values))
            elif wanted := {name: value for name, value in values.items() if name not in self._muted}:
                self._unsent.append((step, wanted))

    def send(self) -> None:
        with self._lock:
            points, self._unsent = self._unsent, []
        if points:
            self._peers.send(0, "points", self._peers.rank, points)

    def mute(self, names: list[str]) -> None:
        self._muted.update(names)

    def take(self, rank: int, points: Points) -> None:
        names = {name for _, values in points for name in values}
        with self._lock:
            self._owners |= {name: min(rank, self._owners.get(name, rank)) for name in names}
        self._held.append((time.monotonic(), rank, points))
        if taken := [name for name in names if self._owners[name] != rank]:
            self._peers.send(rank, "mute", taken)

    def release(self, everything: bool = False) -> None:
        due = math.inf if everything else time.monotonic() - HELD_SECONDS
        while self._held and self._held[0][0] <= due:
            _, rank, points = self._held.popleft()
            for step, values in points:
                if kept := {name: value for name, value in values.items() if self._owners[name] == rank}:
                    self._reporter.write(Measured(step=step, values=kept))
