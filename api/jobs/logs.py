"""What a job's ranks printed. Past a bound, the oldest lines go."""

from __future__ import annotations

from typing import Any

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from dalsegno.wire.journal import LINE_OVERHEAD

from ..db.tables import Event, Job, LogLine
from .states import note

MOST_KEPT = 256 << 20  # characters a job, with each line's overhead
DROPPED_AT_ONCE = 1000
_ADD = insert(LogLine)


def append(session: Session, job: Job, lines: list[dict[str, Any]]) -> None:
    """The caller holds the job's row."""
    connection = session.connection()
    connection.execute(_ADD, lines)
    job.log_size += sum(len(line["text"]) + LINE_OVERHEAD for line in lines)
    if job.log_size <= MOST_KEPT:
        return
    oldest = select(LogLine.id).where(LogLine.job_id == job.id).order_by(LogLine.id).limit(DROPPED_AT_ONCE)
    dropping = delete(LogLine).where(LogLine.id.in_(oldest)).returning(func.length(LogLine.text))
    while job.log_size > MOST_KEPT and (lengths := connection.scalars(dropping).all()):
        job.log_size -= sum(lengths) + LINE_OVERHEAD * len(lengths)
    notice = f"the log has passed {MOST_KEPT >> 20} MiB, so its oldest lines are dropped"
    if not session.scalar(select(Event.id).filter_by(job_id=job.id, message=notice).limit(1)):
        note(session, job, "notice", notice)
