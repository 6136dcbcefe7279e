"""What each record of a journal does to its job."""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.documents import storable
from dalsegno.wire import journal
from dalsegno.wire.protocol import checkpoint_key

from ..db.tables import Attempt, Checkpoint, Job, new_id, now
from ..metrics import clock, metrics
from . import bad_records, logs
from .states import move, note

LATEST_TIME = 1e10  # the year 2286


class RecordWriter:
    """Points and log lines gather until `flush`."""

    def __init__(self, session: Session, job: Job, attempt: Attempt) -> None:
        self._session, self._attempt, self._job = session, attempt, job
        self._points: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        self._lines: list[dict[str, object]] = []

    def take(self, record: journal.Record, rank: int | None) -> None:
        session, attempt, job = self._session, self._attempt, self._job
        moment = datetime.fromtimestamp(record.time, UTC) if 0 <= record.time < LATEST_TIME else now()
        match record:
            case journal.Logged():
                line = {"time": moment, "attempt": attempt.number, "rank": rank, "text": storable(record.text)}
                self._lines.append({"job_id": job.id, **line})
            case journal.Preparing() if job.state in ("starting", "running") and not attempt.order:
                job.reason = f"preparing data: {record.done:,} of {record.total:,}"
            case journal.Started() if rank == 0:
                self._start(record, moment)
            case journal.Planned():
                job.total_steps = record.total_steps or None
            case journal.Measured():
                self._add_points(record.step, record.values)
                self._reach(record.step, moment)
                job.step = attempt.last_step = record.step
            case journal.DeviceReadings() if job.traits.trains and job.state == "running":
                self._add_points(job.step, record.values)
            case journal.Noted():
                note(session, job, "notice", record.message)
            case journal.Saved():
                self._announce(record, moment, rank)
            case journal.Evaluated() | journal.PreparationResult() | journal.BatchListing():
                job.result = record.model_dump(mode="json", exclude={"kind", "time"})
            case journal.Finished() if rank == 0:
                attempt.training_until, job.stopped_early = moment, record.stopped_early
                move(session, job, "publishing", record.why or (job.reason if attempt.order else "storing its results"))

    def flush(self) -> list[str]:
        """Returns the names of the series that it had to leave out."""
        unfit = [name for name in self._points if not bad_records.is_fit_name(name)]
        for name in unfit:
            del self._points[name]
        if self._points:
            metrics.append(self._session, self._job, self._points)
        if self._lines:
            logs.append(self._session, self._job, self._lines)
        return unfit

    def _add_points(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            steps, column = self._points[name]
            steps.append(step)
            column.append(value)

    def _reach(self, step: int, moment: datetime) -> None:
        """Only the first word of a step says when it was made: a resume validates its checkpoint's step again."""
        if step > self._job.step and self._job.traits.trains:
            self._add_points(step, {clock.REACHED: moment.timestamp()})

    def _start(self, record: journal.Started, moment: datetime) -> None:
        session, attempt, job = self._session, self._attempt, self._job
        attempt.training_from = moment
        move(session, job, "running", f"resumed from step {record.step}" if record.step else None)
        job.reason = f"stopping: {attempt.order_reason}" if attempt.order_reason else None
        if not job.traits.trains:
            return
        metrics.withdraw(session, job, record.step)
        self._add_points(record.step, {clock.STARTED: moment.timestamp()})
        job.step = attempt.first_step = attempt.last_step = record.step
        job.total_steps, job.parameters = record.total_steps or None, record.parameters or None
        job.trainable_parameters = record.trainable_parameters or None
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
            self._reach(record.step, moment)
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
