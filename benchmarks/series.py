"""A loss curve with spikes, and how each tracker takes it in, stores it and draws it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .nodes import SPEC
from .services import Api, Mlflow, engine_of

NAME, BATCH, CHART_POINTS = "loss", 1000, 1000
SPIKES, SPIKE = 20, 100.0

Request = Callable[[], bytes]


def curve(points: int) -> np.ndarray:
    """With noise in all the bits of a float64, so that compression gets nothing for free."""
    rng = np.random.default_rng(0)
    values = 1 + 2 / np.sqrt(1 + np.arange(points)) + rng.normal(0, 0.05, points)
    stretch = points // SPIKES  # one in the first half of each, so that no two share a pixel
    values[stretch * np.arange(SPIKES) + rng.integers(stretch // 2, size=SPIKES)] = SPIKE
    return values


@dataclass(frozen=True)
class Tracked:
    """One run on one server."""

    server: Api | Mlflow
    run_id: str

    def batches(self, values: np.ndarray) -> list[Request]:
        return [self.batch(first, values[first : first + BATCH].tolist()) for first in range(0, len(values), BATCH)]

    def batch(self, first: int, values: list[float]) -> Request:
        raise NotImplementedError

    def fill(self, values: np.ndarray) -> None:
        for request in self.batches(values):
            request()


class Ours(Tracked):
    @classmethod
    def on(cls, api: Api) -> Ours:
        return cls(api, api.line.ask("POST", "/runs", SPEC)["id"])

    def batch(self, first: int, values: list[float]) -> Request:
        series = {NAME: {"steps": list(range(first, first + len(values))), "values": values}}
        return self.server.line.prepare("POST", f"/runs/{self.run_id}/metrics", {"series": series})

    def chart(self) -> bytes:
        return self.server.line.prepare("GET", f"/runs/{self.run_id}/metrics?names={NAME}&max_points={CHART_POINTS}")()

    def peaks(self) -> list[float]:
        return json.loads(self.chart())["series"][NAME]["max"]


class Theirs(Tracked):
    @classmethod
    def on(cls, mlflow: Mlflow) -> Theirs:
        return cls(mlflow, mlflow.new_run())

    def batch(self, first: int, values: list[float]) -> Request:
        now = int(1000 * time.time())
        points = [{"key": NAME, "step": step, "value": one, "timestamp": now} for step, one in enumerate(values, first)]
        body = {"run_id": self.run_id, "metrics": points}
        return self.server.line.prepare("POST", "/api/2.0/mlflow/runs/log-batch", body)

    def fill(self, values: np.ndarray) -> None:
        """The rows that its route would write, put straight into its table: the route takes minutes a million."""
        engine, now = engine_of(self.server), int(1000 * time.time())
        table = "metrics (key, run_uuid, is_nan, timestamp, step, value)"
        rows = ((NAME, self.run_id, False, now, step, value) for step, value in enumerate(values.tolist()))
        with engine.begin() as connection:
            cursor = connection.connection.cursor()
            if engine.dialect.name == "sqlite":
                cursor.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", rows)
            else:
                with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
        engine.dispose()

    def chart(self) -> bytes:
        """The route that its own charts use, which picks points at even intervals."""
        query = f"run_ids={self.run_id}&metric_key={NAME}&max_results={CHART_POINTS}"
        return self.server.line.prepare("GET", f"/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval?{query}")()

    def peaks(self) -> list[float]:
        return [point["value"] for point in json.loads(self.chart())["metrics"]]


def spikes_among(values: list[float]) -> int:
    return sum(value >= SPIKE for value in values)
