"""Who runs where: a pure function from the queue and the cluster to decisions.

Jobs go by priority, then evaluations first, then by age, and any job that fits starts. So small jobs fill
the gaps that a large one is waiting on. They cannot starve it, because a job may preempt whatever stands
behind it in that order, and a preempted run saves first and loses nothing. This needs no guess at how long
a job will take, and leaves no device idle for a reservation.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

Kind = Literal["cpu", "cuda"]
UNITS = {"cpu": "CPU slot", "cuda": "GPU"}


class Waiting(NamedTuple):
    id: str
    priority: int
    since: float
    is_brief: bool  # an evaluation or a probe, which has no checkpoint to yield with
    nodes: int
    processes: int  # on each node
    device: Kind | Literal["auto"]


class Running(NamedTuple):
    id: str
    priority: int
    since: float
    is_brief: bool
    nodes: tuple[str, ...]
    processes: int
    device: Kind
    is_leaving: bool  # it has been told to stop


class Machine(NamedTuple):
    name: str
    devices: Mapping[Kind, int]
    free: Mapping[Kind, int]
    is_ready: bool  # online, and not draining


@dataclass
class Decisions:
    starts: dict[str, tuple[Kind, list[str]]] = field(default_factory=dict)
    preemptions: dict[str, str] = field(default_factory=dict)  # who makes way for whom
    reasons: dict[str, str] = field(default_factory=dict)  # of those that go on waiting


def queue_order(job: Waiting | Running) -> tuple[int, bool, float]:
    return -job.priority, not job.is_brief, job.since


def _hold_on_devices(job: Waiting | Running) -> tuple[int, bool, float]:
    """The queue's order backwards, but for brief jobs: those are waited for sooner than a run is preempted."""
    priority, is_long, since = queue_order(job)
    return -priority, is_long, -since


def schedule(waiting: Iterable[Waiting], running: Sequence[Running], machines: Sequence[Machine]) -> Decisions:
    pools = {kind: _Pool(kind, running, machines) for kind in ("cuda", "cpu")}
    decisions = Decisions()
    # Room only shrinks down the queue, so a shape that found none is not tried again.
    hopeless: dict[tuple[object, ...], str] = {}
    for job in sorted(waiting, key=queue_order):
        shape = (job.device, job.nodes, job.processes, job.is_brief)
        if shape in hopeless:
            decisions.reasons[job.id] = hopeless[shape]
            continue
        allowed = list(pools.values()) if job.device == "auto" else [pools[job.device]]
        pool = next((pool for pool in allowed if pool.could_ever_hold(job)), None)
        if pool is None:
            decisions.reasons[job.id] = hopeless[shape] = _never(job, allowed) if machines else "no node is registered"
        elif nodes := pool.take(job):
            decisions.starts[job.id] = (pool.kind, nodes)
        elif (in_the_way := pool.clear_way(job)) is not None:
            waited_for = [other for other in in_the_way if other.is_brief and other.priority == job.priority]
            decisions.preemptions |= {other.id: job.id for other in in_the_way if other not in waited_for}
            decisions.reasons[job.id] = f"next in line for {pool.describe(job)}, once other jobs have made way"
        else:
            decisions.reasons[job.id] = hopeless[shape] = pool.why_not(job)
    return decisions


def widest(job: Waiting, machines: Sequence[Machine]) -> Waiting:
    """For a job that can use any number of devices up to its own: the shape that takes most of the free ones."""
    has_gpus = any(machine.devices["cuda"] for machine in machines)
    kind = job.device if job.device != "auto" else "cuda" if has_gpus else "cpu"
    free = sorted((min(one.free[kind], job.processes) for one in machines if one.is_ready), reverse=True)
    shapes = [(nodes, each) for nodes, each in enumerate(free[: job.nodes], start=1) if each]
    nodes, processes = max(shapes, key=lambda shape: (shape[0] * shape[1], shape[0]), default=(1, 1))
    return job._replace(nodes=nodes, processes=processes, device=kind)


def _never(job: Waiting, pools: Iterable[_Pool]) -> str:
    lacks = (
        f"it needs {pool.describe(job)}, and {pool.largest(job)}"
        for pool in pools
        if pool.sizes or job.device != "auto"
    )
    return f"no registered node could ever hold it: {'; '.join(lacks)}"


def _outranks(job: Waiting, other: Running) -> bool:
    return job.priority > other.priority if job.is_brief else _hold_on_devices(job) > _hold_on_devices(other)


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class _Room:
    """A count for each node, indexed so that the tightest fit is found without a scan."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts = dict(counts)
        self._nodes: dict[int, dict[str, None]] = defaultdict(dict)
        for node, count in counts.items():
            self._nodes[count][node] = None

    def at_least(self, wanted: int) -> Iterator[str]:
        for count in sorted(self._nodes):
            if count >= wanted:
                yield from self._nodes[count]

    def set(self, node: str, count: int) -> None:
        del self._nodes[self.counts[node]][node]
        self.counts[node] = count
        self._nodes[count][node] = None


class _Pool:
    """The devices of one kind."""

    def __init__(self, kind: Kind, running: Sequence[Running], machines: Sequence[Machine]) -> None:
        self.kind = kind
        self.sizes = sorted((machine.devices[kind] for machine in machines if machine.devices[kind]), reverse=True)
        self._ready_sizes = sorted((machine.devices[kind] for machine in machines if machine.is_ready), reverse=True)
        self._free = _Room({machine.name: machine.free[kind] for machine in machines if machine.is_ready})
        self._soon = _Room(self._free.counts)  # what is free once the jobs that are leaving have left
        here = [job for job in running if job.device == kind]
        for job in here:
            if job.is_leaving:
                self._vacate(job)
        weakest_first = sorted(here, key=_hold_on_devices)
        self._staying = {job.id: job for job in weakest_first if not job.is_leaving}

    def could_ever_hold(self, job: Waiting) -> bool:
        return len(self.sizes) >= job.nodes and self.sizes[job.nodes - 1] >= job.processes

    def take(self, job: Waiting) -> list[str]:
        """All the nodes that the job needs, or none."""
        nodes = list(islice(self._free.at_least(job.processes), job.nodes))
        return self._reserve(job, nodes) if len(nodes) == job.nodes else []

    def clear_way(self, job: Waiting) -> list[Running] | None:
        """Set room aside for the job, and return who must leave for it. None if that would not be enough."""
        nodes = dict.fromkeys(islice(self._soon.at_least(job.processes), job.nodes))
        gained: Counter[str] = Counter()
        candidates = []
        for other in self._staying.values():
            if len(nodes) == job.nodes or not _outranks(job, other):
                break
            candidates.append(other)
            for node in other.nodes:
                gained[node] += other.processes
                if (
                    len(nodes) < job.nodes
                    and self._soon.counts.get(node, -gained[node]) + gained[node] >= job.processes
                ):
                    nodes[node] = None
        if len(nodes) < job.nodes:
            return None

        in_the_way = []
        for other in reversed(candidates):  # spare whoever can be spared, the strongest first
            shared = [node for node in other.nodes if node in nodes]
            if all(self._soon.counts[node] + gained[node] - other.processes >= job.processes for node in shared):
                gained.subtract(dict.fromkeys(shared, other.processes))
            else:
                in_the_way.append(other)
        for other in in_the_way:
            self._vacate(self._staying.pop(other.id))
        self._reserve(job, list(nodes))
        return in_the_way

    def _vacate(self, job: Running) -> None:
        for node in job.nodes:
            if node in self._soon.counts:
                self._soon.set(node, self._soon.counts[node] + job.processes)

    def _reserve(self, job: Waiting, nodes: list[str]) -> list[str]:
        starts_now = all(self._free.counts[node] >= job.processes for node in nodes)
        for node in nodes:
            self._soon.set(node, self._soon.counts[node] - job.processes)
            left = self._free.counts[node] - (job.processes if starts_now else 0)
            self._free.set(node, min(left, self._soon.counts[node]))
        return nodes

    def describe(self, job: Waiting) -> str:
        where = "one node" if job.nodes == 1 else f"each of {job.nodes} nodes"
        return f"{_plural(job.processes, UNITS[self.kind])} on {where}"

    def largest(self, job: Waiting) -> str:
        if enough := sum(size >= job.processes for size in self.sizes):
            return f"only {_plural(enough, 'node')} of that size {'is' if enough == 1 else 'are'} registered"
        return f"the largest node has {self.sizes[0]}" if self.sizes else "no node has any"

    def why_not(self, job: Waiting) -> str:
        if sum(size >= job.processes for size in self._ready_sizes) < job.nodes:
            return f"waiting for {self.describe(job)}: nodes that could hold it are offline or draining"
        holders = "jobs that it may not preempt" if job.is_brief else "jobs that are ahead of it"
        return f"waiting for {self.describe(job)}: {holders} hold them"
