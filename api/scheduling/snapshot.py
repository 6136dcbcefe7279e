"""The database's nodes and jobs, as the plain values that the scheduler takes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.wire.kinds import KINDS

from ..access.projects import OTHERS
from ..db.tables import Attempt, Hold, Job, Node, Placement, Project
from .shapes import Machine, Request, Running, Share, kind_of, pool_name

REQUESTS: Any = select(Job.number, Job.id, Job.kind, Job.queued_at, Job.resources, Job.project)
_IS_ELASTIC = Job.resources["min_ranks"].as_integer().is_not(None)
_HOLDING = ("starting", "running", "publishing")


def may_grow(session: Session, moment: datetime, resize_seconds: float) -> set[str]:
    """The attempts that have fewer ranks than they ask for, and that both have trained and will train long enough."""
    settled = Attempt.training_from <= moment - timedelta(seconds=resize_seconds)
    live = select(Attempt.id, Attempt.training_from, Attempt.first_step, Job.step, Job.total_steps).join(Job)
    live = live.where(Attempt.ended_at.is_(None), Attempt.order.is_(None), Attempt.is_partial, settled)
    found = set()
    for row in session.execute(live.where(Job.state == "running", ~Job.awaits_build)):
        done, seconds = row.step - (row.first_step or 0), (moment - row.training_from).total_seconds()
        # A script counts as running while it still loads.
        if done > 0 and (not row.total_steps or (row.total_steps - row.step) * seconds >= done * resize_seconds):
            found.add(row.id)
    return found


class Requests:
    def __init__(self, session: Session) -> None:
        self._session = session
        projects = session.execute(select(Project.name, Project.quota, Project.max_priority)).all()
        self.quotas = {one.name: one.quota for one in projects if one.quota}
        self._caps = {one.name: one.max_priority for one in projects if one.max_priority is not None}

    def of(self, row: Any) -> Request:
        """`row` is of `REQUESTS`."""
        asked, traits = row.resources, KINDS[row.kind]
        cap = self._caps.get(row.project, self._caps.get(OTHERS)) if row.project else None
        min_ranks = 1 if traits.devices == "at_most" else int(asked.get("min_ranks") or 0)
        return Request(
            id=row.id,
            priority=int(asked["priority"] if cap is None else min(asked["priority"], cap)),
            since=row.queued_at.timestamp(),
            is_brief=traits.is_brief,
            nodes=int(asked["nodes"]),
            processes=int(asked["processes_per_node"]),
            device=asked["device"],
            project=row.project,
            gpu_type=asked.get("gpu_type"),
            min_ranks=min_ranks,
            micro_batches=(self._micro_batches.get(row.id) or 0) if min_ranks else 0,
            last=None if traits.is_brief else self._last_shares.get(row.id),
        )

    @cached_property
    def _micro_batches(self) -> dict[str, int | None]:
        elastic = select(Job.id, Job.spec["train"]["micro_batches"].as_integer()).where(Job.kind == "run", _IS_ELASTIC)
        return dict(self._session.execute(elastic.where(Job.state.in_(["queued", *_HOLDING]))).all())

    @cached_property
    def _last_shares(self) -> dict[str, Share]:
        former = select(Attempt.job_id, Attempt.device, Attempt.gpu_model, Placement.node_rank, Placement.node)
        former = former.add_columns(Placement.devices).join(Placement).join(Job).where(Job.state == "queued")
        shares: dict[str, Share] = {}
        for row in self._session.execute(former.order_by(Attempt.number, Placement.node_rank)):
            before = shares[row.job_id].nodes if row.node_rank else ()
            shares[row.job_id] = Share(pool_name(row.device, row.gpu_model), (*before, row.node), len(row.devices))
        return shares


class Cluster:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.nodes = session.scalars(select(Node).order_by(Node.name)).all()
        self._pools = {node.name: _pools_of(node) for node in self.nodes}
        self._free = {(node.name, "cpu"): {*range(node.slots)} for node in self.nodes}
        self._free |= {(node.name, "cuda"): {*range(node.gpus)} for node in self.nodes}
        self._held: dict[str, Counter[str]] = defaultdict(Counter)  # by attempt and node
        holds = select(Hold.node, Hold.kind, Hold.device, Hold.attempt_id)
        holds = holds.join(Placement, (Placement.attempt_id == Hold.attempt_id) & (Placement.node == Hold.node))
        for node, kind, device, attempt_id in session.execute(holds.order_by(Placement.node_rank)):
            self._free[node, kind].discard(device)
            self._held[attempt_id][node] += 1

    def machines(self) -> list[Machine]:
        return [
            Machine(
                name=node.name,
                devices=Counter(self._pools[node.name]) + Counter(cpu=node.slots),
                free=Counter(self._pools[node.name][index] for index in self._free[node.name, "cuda"])
                + Counter(cpu=len(self._free[node.name, "cpu"])),
                is_ready=node.takes_jobs,
            )
            for node in self.nodes
        ]

    def running(self, requests: Requests, growing: Collection[str]) -> list[Running]:
        columns = (Attempt.id.label("attempt"), Attempt.device, Attempt.gpu_model, Attempt.order, Attempt.ended_at)
        holding = REQUESTS.add_columns(*columns, Attempt.is_overdue, Job.requested).join(Attempt)
        found = []
        for row in self._session.execute(holding.where(Attempt.id.in_(select(Hold.attempt_id)))):
            held = self._held[row.attempt]
            share = Share(pool_name(row.device, row.gpu_model), tuple(held), max(held.values()))
            one = Running(row.attempt, requests.of(row)._replace(last=share), share)
            if row.ended_at or row.requested or row.is_overdue:
                one = one._replace(status="leaving")
            elif row.order or row.attempt in growing:
                one = one._replace(status="returning" if row.order else "may_grow")
            found.append(one)
        return found

    def take(self, share: Share) -> dict[str, list[int]]:
        """The numbers of the devices, by node."""
        kind, devices = kind_of(share.pool), {}
        for name in share.nodes:
            free = self._free[name, kind]
            ours = (index for index in sorted(free) if kind == "cpu" or self._pools[name][index] == share.pool)
            devices[name] = list(ours)[: share.processes]
            free.difference_update(devices[name])
        return devices


def idle_machines(session: Session) -> list[Machine]:
    """The registered nodes, as if all were ready and nothing ran on them."""
    sizes = {node.name: Counter(_pools_of(node)) + Counter(cpu=node.slots) for node in session.scalars(select(Node))}
    return [Machine(name, devices, devices, is_ready=True) for name, devices in sizes.items()]


def _pools_of(node: Node) -> list[str]:
    """Of each of its GPUs."""
    return [pool_name("cuda", model) for model in node.gpu_models or [node.gpu_model] * node.gpus]
