"""Feeds the scheduler from the database, and carries out what it decides."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from . import attempts, batches
from .jobs import UNCHECKED
from .scheduler import Kind, Machine, Running, Waiting, schedule, widest
from .tables import Attempt, Hold, Job, Node

BRIEF = ("evaluation", "probe")  # which cannot give way without losing their work


def place(session: Session, moment: datetime) -> None:
    is_due = or_(Job.not_before.is_(None), Job.not_before <= moment)
    columns = select(Job.number, Job.id, Job.kind, Job.queued_at, Job.resources, Job.checked, Job.reason)
    queue = session.execute(columns.where(Job.state == "queued", is_due)).all()
    for row in queue:
        if row.kind == "batch":
            batches.place(session, session.get_one(Job, row.number))
    if not (queue := [row for row in queue if row.kind != "batch"]):
        return
    nodes = session.scalars(select(Node).order_by(Node.name)).all()
    free: dict[str, dict[Kind, set[int]]] = {
        node.name: {"cpu": {*range(node.slots)}, "cuda": {*range(node.gpus)}} for node in nodes
    }
    held: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for node, kind, device, attempt_id in session.execute(select(Hold.node, Hold.kind, Hold.device, Hold.attempt_id)):
        free[node]["cpu" if kind == "cpu" else "cuda"].discard(device)
        held[attempt_id][node] += 1

    holders = select(Attempt.id, Attempt.device, Attempt.order, Job.kind, Job.queued_at, Job.resources).join(Job)
    running = [
        Running(
            id=row.id,
            priority=row.resources["priority"],
            since=row.queued_at.timestamp(),
            is_brief=row.kind in BRIEF,
            nodes=tuple(held[row.id]),
            processes=max(held[row.id].values()),
            device=row.device,
            is_leaving=row.order is not None,
        )
        for row in session.execute(holders.where(Attempt.id.in_(select(Hold.attempt_id))))
    ]
    waiting = {
        row.id: Waiting(
            id=row.id,
            priority=row.resources["priority"],
            since=row.queued_at.timestamp(),
            is_brief=row.kind in BRIEF,
            nodes=row.resources["nodes"],
            processes=row.resources["processes_per_node"],
            device=row.resources["device"],
        )
        for row in queue
        if row.checked
    }
    machines = [
        Machine(
            name=node.name,
            devices={"cpu": node.slots, "cuda": node.gpus},
            free={kind: len(devices) for kind, devices in free[node.name].items()},
            is_ready=node.state == "ready" and not node.draining,
        )
        for node in nodes
    ]
    waiting |= {row.id: widest(waiting[row.id], machines) for row in queue if row.kind == "preparation" and row.checked}
    decisions = schedule(waiting.values(), running, machines)

    online = any(node.state == "ready" for node in nodes)
    unchecked = UNCHECKED if online else f"no node is {'online' if nodes else 'registered'}; start a worker"
    reasons = ((row, decisions.reasons.get(row.id, row.reason) if row.checked else unchecked) for row in queue)
    if changed := [{"number": row.number, "reason": reason} for row, reason in reasons if reason != row.reason]:
        session.execute(update(Job), changed)
    for attempt_id, job_id in decisions.preemptions.items():
        attempts.order(session, session.get_one(Attempt, attempt_id), "stop", f"preempted by {job_id}")
    for job_id, (kind, names) in decisions.starts.items():
        devices = {name: sorted(free[name][kind])[: waiting[job_id].processes] for name in names}
        for name, taken in devices.items():
            free[name][kind].difference_update(taken)
        attempts.start(session, session.scalars(select(Job).where(Job.id == job_id)).one(), kind, devices)
