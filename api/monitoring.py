"""What Prometheus scrapes. The cluster's figures come from the database, so every replica gives the same."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dalsegno.schemas import State
from dalsegno.wire.kinds import JobKind

from . import demand
from .chores import Chore
from .db.tables import Hold, Job, Node, now
from .service import Service

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _Cluster(Collector):
    def __init__(self, service: Service) -> None:
        self._database, self._settings = service.database, service.settings

    def collect(self) -> Iterator[GaugeMetricFamily]:
        by_state = select(Job.state, func.count()).where(Job.kind == "run").group_by(Job.state)
        by_kind = select(Job.kind, func.count(), func.min(Job.queued_at)).where(Job.state == "queued", ~Job.awaits_run)
        by_node = select(Hold.node, Hold.kind, func.count()).group_by(Hold.node, Hold.kind)
        with self._database.reading() as session:
            runs = dict(session.execute(by_state).all())
            queue = {kind: (count, since) for kind, count, since in session.execute(by_kind.group_by(Job.kind))}
            held = {(node, kind): count for node, kind, count in session.execute(by_node)}
            nodes = session.scalars(select(Node)).all()
            wanted = demand.measure(session, self._settings)

        states = GaugeMetricFamily("dalsegno_runs", "Runs by state.", labels=["state"])
        for state in get_args(State):
            states.add_metric([state], runs.get(state, 0))
        depth = GaugeMetricFamily("dalsegno_queue_depth", "Jobs that wait.", labels=["kind"])
        wait = GaugeMetricFamily("dalsegno_queue_wait_seconds", "Since the oldest of them queued.", labels=["kind"])
        for kind in get_args(JobKind):
            count, since = queue.get(kind, (0, None))
            depth.add_metric([kind], count)
            wait.add_metric([kind], (now() - since).total_seconds() if since else 0)
        ready = GaugeMetricFamily("dalsegno_node_ready", "1 if the node takes jobs.", labels=["node"])
        devices = GaugeMetricFamily("dalsegno_devices", "GPUs and CPU slots.", labels=["node", "kind"])
        used = GaugeMetricFamily("dalsegno_devices_held", "Those that a job holds.", labels=["node", "kind"])
        for node in nodes:
            ready.add_metric([node.name], node.takes_jobs)
            for kind, count in (("cuda", node.gpus), ("cpu", node.slots)):
                devices.add_metric([node.name, kind], count)
                used.add_metric([node.name, kind], held.get((node.name, kind), 0))
        yield from (states, depth, wait, ready, devices, used)
        yield GaugeMetricFamily("dalsegno_nodes_wanted", "Nodes that are busy, or that the queue would fill.", wanted)


class _Chores(Collector):
    def __init__(self, chores: Sequence[Chore]) -> None:
        self._chores = chores

    def collect(self) -> Iterator[Metric]:
        failing = GaugeMetricFamily("dalsegno_chore_failing", "1 if its last round failed.", labels=["chore"])
        failures = CounterMetricFamily("dalsegno_chore_failures", "Rounds that failed.", labels=["chore"])
        for chore in self._chores:
            failing.add_metric([chore.health.name], chore.health.is_failing)
            failures.add_metric([chore.health.name], chore.health.failures)
        yield from (failing, failures)


class Monitor(Collector):
    def __init__(self, service: Service) -> None:
        self.process: str | None = None  # its number, where several share a port and a scrape meets any one of them
        self._cluster, self._own = _Cluster(service), CollectorRegistry()
        self._own.register(_Chores(service.chores))
        ProcessCollector(registry=self._own)
        self.latency = Histogram(
            "dalsegno_request_seconds",
            "Until this replica began its reply.",
            ["method", "route", "status"],
            registry=self._own,
            buckets=SECONDS,
        )

    def collect(self) -> Iterator[Metric]:
        yield from self._cluster.collect()
        label = {"process": self.process} if self.process else {}
        for metric in self._own.collect():
            metric.samples = [sample._replace(labels=sample.labels | label) for sample in metric.samples]
            yield metric


class Timed:
    """Labels go by the route's pattern, so that no caller can make new series."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._latency = app, monitor.latency

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope.get("route")
                is_known = scope["method"] in getattr(route, "methods", ())
                labels = (scope["method"], route.path) if route and is_known else ("other", "other")
                self._latency.labels(*labels, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, timed)
