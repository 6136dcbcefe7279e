"""A run's series with no service: a JSON line for each call of `log`."""

from __future__ import annotations

import json
import math
import time
from pathlib import Path


class MetricsFile:
    def __init__(self, path: Path, resumed: int | None) -> None:
        """Drops what lies past the step that the run goes on from, so that each step has one value."""
        lines = path.read_text().splitlines(keepends=True) if path.exists() and resumed is not None else []
        records = (json.loads(line) for line in lines if line.endswith("\n"))
        self.earlier = [record for record in records if record["step"] <= resumed]
        self._path = path
        self._known = {(record["step"], name) for record in self.earlier for name in record["values"]}
        (scratch := path.with_suffix(".partial")).write_text("".join(json.dumps(one) + "\n" for one in self.earlier))
        scratch.replace(path)

    def add(self, step: int, values: dict[str, float]) -> None:
        new = {name: _as_json(value) for name, value in values.items() if (step, name) not in self._known}
        if new:
            with self._path.open("a") as file:
                file.write(json.dumps({"time": time.time(), "step": step, "values": new}) + "\n")


def _as_json(value: float) -> float | str:
    """JSON has no such numbers as NaN, so they are written as text."""
    return value if math.isfinite(value) else json.dumps(value)
