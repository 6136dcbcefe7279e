"""Keeps what goes wrong with one job from undoing a round of the scheduler for all."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.orm import Session

from dalsegno.documents import storable
from dalsegno.schemas import Error

from ..db.tables import Job
from ..jobs.states import move


@contextmanager
def isolated(session: Session, job_id: str) -> Iterator[None]:
    """If the block raises, it alone is undone. An outage of the database is nobody's fault, and passes through."""
    try:
        with session.begin_nested():
            yield
    except (OperationalError, InterfaceError):
        raise
    except Exception as error:
        fail_job(session, job_id, error)


def fail_job(session: Session, job_id: str, error: Exception) -> None:
    """A job that waits is failed, or it would keep its place in the queue for ever."""
    error.add_note(f"in job {job_id}")
    faults(session).append(error)
    try:
        with session.begin_nested():
            if job := session.scalar(select(Job).filter_by(id=job_id, state="queued")):
                move(session, job, "failed", f"the scheduler cannot handle this job ({error!r:.300})")
                trace = storable("".join(traceback.format_exception(error)))
                job.error = Error(message=str(job.reason), traceback=trace).model_dump()
    except Exception as worse:
        faults(session).append(worse)


def faults(session: Session) -> list[Exception]:
    """Those that have been isolated so far, for the caller to report once the rest is committed."""
    return session.info.setdefault("faults", [])
