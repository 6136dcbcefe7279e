"""100 dashboards that poll every 2 s while 20 runs write, against the same requests on an idle server."""

from __future__ import annotations

import argparse
import gc
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from dalsegno.worker.attempt import shipping

from .nodes import SERIES, SyntheticNode
from .results import medians, note, report
from .services import Api, Line, databases

DASHBOARDS, RUNS, STEPS_A_SECOND = 100, 20, 10
POLL, HEARTBEAT = 2, 1  # seconds


class Dashboard:
    """A run's page: it asks for the run, and for the points that are new since it last did."""

    def __init__(self, api: Api, run_id: str) -> None:
        token = api.line.ask("POST", "/tokens", {"name": "someone", "role": "viewer"})["token"]
        self._line, self._path, self._cursor = Line(api.port, token), f"/runs/{run_id}", ""
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.poll()
        self.seconds.clear()

    def requests(self) -> dict[str, Callable[[], bytes]]:
        paths = {"the run": self._path, "new points": f"{self._path}/metrics?cursor={self._cursor}"}
        return {name: self._line.prepare("GET", path) for name, path in paths.items()}

    def poll(self) -> None:
        for name, request in self.requests().items():
            began = time.perf_counter()
            reply = request()
            self.seconds[name].append(time.perf_counter() - began)
        self._cursor = json.loads(reply)["cursor"]


def repeat(work: Callable[[], None], every: float, start: float, end: float) -> int:
    """By the clock, however slow the answers. Returns how often it failed."""
    failures = 0
    for moment in np.arange(start, end, every):
        time.sleep(max(moment - time.monotonic(), 0))
        try:
            work()
        except (OSError, RuntimeError):
            failures += 1
    return failures


def measure(kind: str, api: Api, duration: float, share: float) -> None:
    rng, nodes = random.Random(0), [SyntheticNode(api, f"node-{n}") for n in range(round(share * RUNS))]
    for node in nodes:
        node.train(600)
        node.train(rng.randrange(1, 500))  # so that some seal a chunk while they are measured
        node.beat()
    alone = Dashboard(api, nodes[0].run_id)
    nodes[0].train(POLL * STEPS_A_SECOND)
    idle = dict(zip(alone.requests(), medians(*alone.requests().values(), repeats=100), strict=True))

    dashboards = [Dashboard(api, nodes[n % len(nodes)].run_id) for n in range(round(share * DASHBOARDS))]
    chores = [(dashboard.poll, POLL) for dashboard in dashboards] + [(node.beat, HEARTBEAT) for node in nodes]
    chores += [(partial(node.train, round(shipping.INTERVAL * STEPS_A_SECOND)), shipping.INTERVAL) for node in nodes]
    gc.freeze()  # a pause of ours would count against the server
    start, cpu = time.monotonic() + 0.5, api.cpu_seconds()
    with ThreadPoolExecutor(len(chores)) as pool:
        jobs = [
            pool.submit(repeat, work, every, start + rng.uniform(0, every), start + duration) for work, every in chores
        ]

    busy = (api.cpu_seconds() - cpu) / (time.monotonic() - start)
    for name, median in idle.items():
        times = 1000 * np.concatenate([dashboard.seconds[name] for dashboard in dashboards])
        work = f"p99 under load, {name}, {kind}"
        report(work, np.percentile(times, 99), 1000 * median, unit="ms", against="idle median", at_most=10)
        note(f"median {np.median(times):.1f} ms over {len(times):,} requests")
    errors, points = sum(job.result() for job in jobs), len(nodes) * STEPS_A_SECOND * len(SERIES)
    note(f"{errors} errors; {points:,} points a second came in; the API used {busy:.0%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--share", type=float, default=1, help="of the dashboards and of the runs")
    options = parser.parse_args()
    with databases() as kinds:
        for kind, new in kinds.items():
            with Api(new()) as api:
                measure(kind, api, options.seconds, options.share)


if __name__ == "__main__":
    main()
