"""Feeds the scheduler from the database, and carries out what it decides."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from dalsegno.wire.kinds import KINDS

from ..code import builds
from ..db.tables import Attempt, Job, Node, Placement
from ..jobs import attempts
from ..jobs.jobs import UNCHECKED
from .isolation import fail_job, isolated
from .leases import UNREACHABLE
from .scheduler import Decisions, schedule
from .shapes import Running, queue_order
from .snapshot import REQUESTS, Cluster, Requests, may_grow


def place(session: Session, moment: datetime, resize_seconds: float) -> None:
    is_due = or_(Job.not_before.is_(None), Job.not_before <= moment)
    is_free = ~Job.awaits_run & ~Job.awaits_build & ~Job.awaits_search
    columns = REQUESTS.add_columns(Job.checked, Job.reason).order_by(Job.number)  # for those queued at one moment
    queue = session.execute(columns.where(Job.state == "queued", is_free, is_due)).all()
    for row in queue:
        if KINDS[row.kind].devices == "none":
            with isolated(session, row.id):
                _place_without_devices(session, session.get_one(Job, row.number))
    queue = [row for row in queue if KINDS[row.kind].devices != "none"]
    growing = may_grow(session, moment, resize_seconds)
    if not (queue or growing):
        return

    cluster, requests, waiting = Cluster(session), Requests(session), []
    for row in (row for row in queue if row.checked):
        try:
            waiting.append(requests.of(row))
        except Exception as error:  # a savepoint for each of thousands would cost more than the round
            fail_job(session, row.id, error)
            queue = [other for other in queue if other is not row]
    running = cluster.running(requests, growing)
    decisions = schedule(waiting, running, cluster.machines(), requests.quotas)

    unchecked, remark = _obstacles(cluster.nodes)
    blocked = {job_id: reason + remark for job_id, reason in decisions.reasons.items()}
    reasons = ((row, blocked.get(row.id, row.reason) if row.checked else unchecked) for row in queue)
    if changed := [{"number": row.number, "reason": reason} for row, reason in reasons if reason != row.reason]:
        session.execute(update(Job), changed)
    for one in running:
        if one.id in decisions.preemptions or one.id in decisions.resizes:
            with isolated(session, one.request.id):
                _stop(session, one, decisions, moment)
    for job_id, share in decisions.starts.items():
        devices = cluster.take(share)
        with isolated(session, job_id):
            job = session.scalars(select(Job).where(Job.id == job_id)).one()
            if builds.are_done(session, job, share.nodes, moment):
                attempts.start(session, job, share.pool, devices)


def _stop(session: Session, running: Running, decisions: Decisions, moment: datetime) -> None:
    attempt, had = session.get_one(Attempt, running.id), running.share.ranks
    other, share = decisions.preemptions.get(running.id), decisions.resizes.get(running.id)
    if other and share and share.ranks < had:
        attempts.order(session, attempt, "stop", f"shrinking from {had} ranks to {share.ranks} for {other}")
    elif other:
        attempts.order(session, attempt, "stop", f"preempted by {other}")
    elif share and builds.are_done_ahead(session, attempt.job, share.nodes, moment):
        attempts.order(session, attempt, "stop", f"growing to {share.ranks} ranks from {had}")


def _obstacles(nodes: Sequence[Node]) -> tuple[str, str]:
    """Why a job waits for its check, and what to add to why any other waits."""
    ready = [node for node in nodes if node.state == "ready"]
    cut_off = next((f"node {node.name} {UNREACHABLE}" for node in ready if node.is_unreachable), "")
    if any(not node.is_unreachable for node in ready):
        return UNCHECKED, cut_off and f"; {cut_off}"
    return cut_off or f"no node is {'online' if nodes else 'registered'}; start a worker", cut_off and f"; {cut_off}"


def _place_without_devices(session: Session, job: Job) -> None:
    """Or it would wait for the very run that it explains. A node runs one such job at a time."""
    busy = select(Placement.node).join(Attempt).join(Job).where(~Placement.released, Job.kind == job.kind)
    ready = [node.name for node in session.scalars(select(Node).where(Node.name.not_in(busy))) if node.takes_jobs]
    warm = set(session.scalars(select(Placement.node).join(Attempt).where(Attempt.job_id == job.run_id)))
    if ready:
        attempts.start(session, job, "cpu", {min(ready, key=lambda name: (name not in warm, name)): [0]})
    else:
        job.reason = f"waiting for a node that is online and busy with no other {job.kind}"


def in_queue_order(session: Session) -> list[int]:
    """The numbers of the jobs that wait, apart from what quotas owe. Those that wait for another run come last."""
    rows = session.execute(REQUESTS.add_columns(Job.awaits_run).where(Job.state == "queued").order_by(Job.number)).all()
    requests = Requests(session)
    return [row.number for row in sorted(rows, key=lambda row: (row.awaits_run, queue_order(requests.of(row))))]
