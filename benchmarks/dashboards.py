"""100 dashboards that poll every 2 s while 20 runs write, against the same requests on an idle server.

Then 1,000 of them, with a lease of 5 s where the default is 60, to see that no node loses its own.
"""

from __future__ import annotations

import argparse
import gc
import json
import random
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from dalsegno.worker.attempt import shipping

from .nodes import SERIES, SyntheticNode
from .results import medians, note, report, seconds
from .services import Api, Line, databases

DASHBOARDS, CROWD, RUNS, STEPS_A_SECOND = 100, 1000, 20, 10
POLL, HEARTBEAT, LEASE = 2, 1, 5  # seconds


class Dashboard:
    """A run's page: it asks for the run, and for the points that are new since it last did."""

    def __init__(self, api: Api, run_id: str, may_share: bool = True) -> None:
        token = api.line.ask("POST", "/tokens", {"name": "someone", "role": "viewer"})["token"]
        self._line = Line(api.port, token, {"Cache-Control": "max-age=1"} if may_share else None)
        self._path, self._cursor = f"/runs/{run_id}", ""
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
    """By the clock, however slow the answers, until the time is over. Returns how often it failed."""
    failures = 0
    for moment in np.arange(start, end, every):
        if time.monotonic() > end + every:
            break
        time.sleep(max(moment - time.monotonic(), 0))
        try:
            work()
        except (OSError, RuntimeError):
            failures += 1
    return failures


@contextmanager
def beating(nodes: list[SyntheticNode]) -> Iterator[list[float]]:
    """Each node of the list, also those that join it. Gives the seconds that each heartbeat took."""
    took: list[float] = []
    done, rng = threading.Event(), random.Random(1)

    def beat(number: int) -> None:
        time.sleep(rng.uniform(0, HEARTBEAT))
        while not done.wait(HEARTBEAT):
            took.extend(seconds(node.beat) for node in nodes[number : number + 1])

    with ThreadPoolExecutor(RUNS) as pool:
        hearts = [pool.submit(beat, number) for number in range(RUNS)]
        try:
            yield took
        finally:
            done.set()
    for heart in hearts:
        heart.result()


def under_load(api: Api, nodes: list[SyntheticNode], count: int, duration: float) -> tuple[list[Dashboard], str]:
    """The dashboards with their times, and what else there is to say."""
    rng, dashboards = random.Random(0), [Dashboard(api, nodes[n % len(nodes)].run_id) for n in range(count)]
    chores = [(dashboard.poll, POLL) for dashboard in dashboards]
    chores += [(partial(node.train, round(shipping.INTERVAL * STEPS_A_SECOND)), shipping.INTERVAL) for node in nodes]
    gc.freeze()  # a pause of ours would count against the server
    start, cpu = time.monotonic() + 1, api.cpu_seconds()
    with ThreadPoolExecutor(len(chores)) as pool:
        jobs = [
            pool.submit(repeat, work, every, start + rng.uniform(0, every), start + duration) for work, every in chores
        ]
    busy, errors = (api.cpu_seconds() - cpu) / (time.monotonic() - start), sum(job.result() for job in jobs)
    points = len(nodes) * STEPS_A_SECOND * len(SERIES)
    return dashboards, f"{errors} errors; {points:,} points a second came in; the API used {busy:.0%} of a core"


def measure(kind: str, api: Api, duration: float) -> None:
    rng, nodes = random.Random(0), list[SyntheticNode]()
    with beating(nodes) as heartbeats:
        for number in range(RUNS):
            nodes.append(node := SyntheticNode(api, f"node-{number}"))
            node.train(600)
            node.train(rng.randrange(1, 500))  # so that some seal a chunk while they are measured
        alone = Dashboard(api, nodes[0].run_id, may_share=False)  # a page by itself finds no answer to share
        nodes[0].train(POLL * STEPS_A_SECOND)
        idle = dict(zip(alone.requests(), medians(*alone.requests().values(), repeats=100), strict=True))

        for count in (DASHBOARDS, CROWD):
            heartbeats.clear()
            dashboards, remark = under_load(api, nodes, count, duration)
            for name, median in idle.items():
                times = 1000 * np.concatenate([dashboard.seconds[name] for dashboard in dashboards])
                work, most = f"p99 of {count:,}, {name}, {kind}", 10 if count == DASHBOARDS else None
                report(work, np.percentile(times, 99), 1000 * median, unit="ms", against="idle median", at_most=most)
                note(f"median {np.median(times):.1f} ms over {len(times):,} requests")
            lost = sum(
                api.line.ask("GET", f"/runs/{node.run_id}")["attempts"][0]["ended_at"] is not None for node in nodes
            )
            note(f"{remark}; {lost} leases were lost, and the slowest heartbeat took {1000 * max(heartbeats):,.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    duration = parser.parse_args().seconds
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with databases() as kinds:
        for kind, processes in (("SQLite", 1), ("PostgreSQL", 1), ("PostgreSQL", 2)):
            with Api(kinds[kind](), f"--processes={processes}", DALSEGNO_LEASE_SECONDS=str(LEASE)) as api:
                measure(kind + " ×2" * (processes > 1), api, duration)


if __name__ == "__main__":
    main()
