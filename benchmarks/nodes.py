"""A node that speaks the workers' protocol and trains nothing, so that the API alone is measured."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any

import dalsegno

from .services import Api, Line, until

SPEC = {
    "name": "an-encoder",
    "method": "audio_ssl",
    "tags": ["baseline", "sweep"],
    "data": {"train": "/data/music"},
    "train": {"steps": 100_000},
    "resources": {"processes_per_node": 1},
    "evaluation": {"when": "never"},
}
SERIES = (
    *("train/loss", "train/lr", "train/grad_norm", "val/loss", "speed/steps_per_second"),
    *("time/data", "time/compute", "time/communication"),
)


class SyntheticNode:
    """With one slot, and one run on it."""

    def __init__(self, api: Api, name: str) -> None:
        self._name, self._sent, self._step = name, Counter[str](), 0
        self._line, self._heart = Line(api.port), Line(api.port)  # a worker beats in a thread of its own
        self._rng = random.Random(name)
        self._send("register", version=dalsegno.__version__, address="127.0.0.1", slots=1, gpus=0)
        self.run_id = self._line.ask("POST", "/runs", SPEC)["id"]
        self._attempt = f"{self.run_id}-1"
        self._send(f"checks/{self.run_id}", problems=[])
        until(lambda: self._line.ask("GET", f"/runs/{self.run_id}")["state"] == "starting")
        self._report("claim", port=29500)
        self._ship({"journal-0": [{"kind": "started", "total_steps": SPEC["train"]["steps"]}]})

    def train(self, steps: int) -> None:
        """Ship that many steps, each with a value for every series, and a line of log."""
        measured = [
            {"kind": "measured", "step": step, "values": {name: self._rng.random() for name in SERIES}}
            for step in range(self._step + 1, self._step + steps + 1)
        ]
        self._step += steps
        self._ship({"journal-0": measured, "log-0-0": [{"kind": "logged", "text": f"step {self._step}"}]})

    def beat(self) -> None:
        self._heart.ask("POST", "/worker/heartbeat", {"node": self._name, "boot": "0", "supervising": [self._attempt]})

    def finish(self) -> None:
        self._ship({"journal-0": [{"kind": "finished", "complete": True}]})
        self._report("finish", outcome={"kind": "complete"})
        self._send("heartbeat", state="offline")

    def _ship(self, streams: dict[str, list[dict[str, Any]]]) -> None:
        chunks = [
            {"stream": name, "rank": 0, "first": self._sent[name], "records": new} for name, new in streams.items()
        ]
        self._report("journal", chunks=chunks)
        self._sent.update({name: len(new) for name, new in streams.items()})

    def _report(self, what: str, **fields: Any) -> None:
        self._send(f"attempts/{self._attempt}/{what}", **fields)

    def _send(self, path: str, **fields: Any) -> None:
        self._line.ask("POST", f"/worker/{path}", {"node": self._name, "boot": "0", **fields})
