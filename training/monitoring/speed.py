"""Throughput, and the share of the devices' peak that goes into the model's arithmetic."""

from __future__ import annotations

import time


class Speedometer:
    """Works on totals over all ranks, and on the wall clock: validation, saves and waits all count against it."""

    def __init__(self, flops_per_position: float, peak_flops: float) -> None:
        self.flops_per_position, self._peak_flops = flops_per_position, peak_flops
        self.restart()

    def restart(self) -> None:
        self._steps, self._examples, self._positions, self._since = 0, 0.0, 0.0, time.monotonic()

    def add_step(self, examples: float, positions: float) -> None:
        self._steps += 1
        self._examples += examples
        self._positions += positions

    def read(self) -> dict[str, float]:
        """The rates since the last reading."""
        seconds = time.monotonic() - self._since
        flops = self._positions * self.flops_per_position / seconds
        rates = {
            "speed/steps_per_second": self._steps / seconds,
            "speed/examples_per_second": self._examples / seconds,
            "speed/flops_per_second": flops,
            "speed/mfu": flops / self._peak_flops,
        }
        self.restart()
        return rates
