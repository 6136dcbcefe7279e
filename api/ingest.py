"""Takes in what a worker ships: journals, logs, and the parts of checkpoints."""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, undefer

from dalsegno import journal
from dalsegno.documents import storable
from dalsegno.protocol import Part, Shipment, checkpoint_key

from . import attempts, checkpoints, evaluations, logs, metrics, webhooks
from .refusals import Conflict
from .states import move, note
from .tables import Attempt, Checkpoint, Job, Placement, new_id

# Locking the job's row puts the shipments of its nodes in one order, which cursors rely on. The others are locked
# so that, after a wait, they too are read afresh.
_SHIPPER = (
    select(Job, Attempt, Placement)
    .join(Attempt, Attempt.job_id == Job.id)
    .join(Placement)
    .where(Placement.attempt_id == bindparam("attempt"), Placement.node == bindparam("node"))
    .options(undefer(Placement.received))
    .with_for_update(key_share=True)
)


def take_shipment(session: Session, attempt_id: str, shipment: Shipment) -> None:
    row = session.execute(_SHIPPER, {"attempt": attempt_id, "node": shipment.node}).one_or_none()
    placement = attempts.live_placement(session, attempt_id, shipment)
    assert row
    intake, received = _Intake(session, row.Job, row.Attempt), dict(placement.received)
    for chunk in shipment.chunks:
        seen = received.get(chunk.stream, 0)  # workers ship at least once, so a record may come again
        for record in chunk.records[max(seen - chunk.first, 0) :]:
            intake.take(record, chunk.rank)
        received[chunk.stream] = max(seen, chunk.first + len(chunk.records))
    placement.received = received
    intake.flush()


def take_part(session: Session, attempt_id: str, part: Part) -> None:
    """With the last rank's part the checkpoint exists. Rank 0 sends its own after all metrics up to the step."""
    attempt = attempts.live_placement(session, attempt_id, part).attempt
    checkpoint = session.scalar(select(Checkpoint).filter_by(attempt_id=attempt_id, step=part.step))
    if checkpoint is None or not 0 <= part.rank < attempt.ranks:
        raise Conflict(f"rank {part.rank} of attempt {attempt_id} has announced no checkpoint of step {part.step}")
    run = attempt.job
    if any(not file.key.startswith(f"{attempts.folder(run)}/") for file in part.files):
        raise Conflict(f"a checkpoint's files must lie under {attempts.folder(run)}")
    if checkpoint.status != "uploading":
        return
    checkpoint.parts = checkpoint.parts | {str(part.rank): [file.model_dump() for file in part.files]}
    if len(checkpoint.parts) == attempt.ranks:
        checkpoint.status, attempt.kept_until = "committed", checkpoint.saved_at
        if checkpoint.step > 0:
            run.failures = 0
        note(session, run, "checkpoint", f"checkpoint {checkpoint.id} of step {checkpoint.step} is stored")
        webhooks.announce_checkpoint(session, checkpoint)
        evaluations.follow(session, run, checkpoint)
        checkpoints.prune(session, run.id)


class _Intake:
    def __init__(self, session: Session, job: Job, attempt: Attempt) -> None:
        self._session, self._attempt, self._job = session, attempt, job
        self._points: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        self._lines: list[dict[str, object]] = []

    def take(self, record: journal.Record, rank: int | None) -> None:
        session, attempt, job = self._session, self._attempt, self._job
        moment = datetime.fromtimestamp(record.time, UTC)
        match record:
            case journal.Logged():
                line = {"time": moment, "attempt": attempt.number, "rank": rank, "text": storable(record.text)}
                self._lines.append({"job_id": job.id, **line})
            case journal.Preparing() if job.state in ("starting", "running") and not attempt.order:
                job.reason = f"preparing data: {record.done:,} of {record.total:,}"
            case journal.Started() if rank == 0:
                self._start(record, moment)
            case journal.Measured():
                self._add_points(record.step, record.values)
                job.step = attempt.last_step = record.step
            case journal.Sampled() if job.kind == "run" and job.state == "running":
                self._add_points(job.step, record.values)
            case journal.Noted():
                note(session, job, "notice", record.message)
            case journal.Saved():
                self._announce(record, moment, rank)
            case journal.Evaluated() | journal.Surveyed() | journal.Listed():
                job.result = record.model_dump(mode="json", exclude={"kind", "time"})
            case journal.Finished() if rank == 0:
                attempt.training_until = moment
                move(session, job, "publishing", job.reason if attempt.order else "storing its results")

    def flush(self) -> None:
        if self._points:
            metrics.append(self._session, self._job, self._points, by_trainer=True)
        if self._lines:
            logs.append(self._session, self._job, self._lines)

    def _add_points(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            steps, column = self._points[name]
            steps.append(step)
            column.append(value)

    def _start(self, record: journal.Started, moment: datetime) -> None:
        session, attempt, job = self._session, self._attempt, self._job
        attempt.training_from = moment
        move(session, job, "running", f"resumed from step {record.step}" if record.step else None)
        job.reason = f"stopping: {attempt.order_reason}" if attempt.order_reason else None
        if job.kind != "run":
            return
        metrics.withdraw(session, job, record.step)
        job.step = attempt.first_step = attempt.last_step = record.step
        job.total_steps, job.parameters = record.total_steps, record.parameters
        job.trainable_parameters = record.trainable_parameters
        if record.data:
            job.data = record.data.model_dump()
            if record.data.skipped and not attempt.checkpoint_id:
                some = "; ".join(f"{one.file}: {one.reason}" for one in record.data.skipped[:3])
                note(session, job, "data", f"skipped {record.data.skipped_count} of the files: {some}")

    def _announce(self, record: journal.Saved, moment: datetime, rank: int | None) -> None:
        """The row comes before the upload, so whatever reaches the store can be swept if it is never committed."""
        session, attempt, job = self._session, self._attempt, self._job
        if rank == 0:
            attempt.blocked_seconds += record.blocked_seconds
            job.step = attempt.last_step = max(job.step, record.step)
        if not session.scalar(select(Checkpoint.id).filter_by(attempt_id=attempt.id, step=record.step)):
            place = {
                "run_id": job.id,
                "lineage": record.provenance,
                "attempt_id": attempt.id,
                "key": checkpoint_key(attempt.prefix, record.step),
            }
            session.add(
                Checkpoint(id=new_id("c"), step=record.step, status="uploading", parts={}, saved_at=moment, **place)
            )
