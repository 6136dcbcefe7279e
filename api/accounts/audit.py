"""The audit log. An entry is written in the transaction of its change, and nothing deletes it."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Any, Protocol

from sqlalchemy import select
from sqlalchemy.orm import Session

from ..db.tables import AuditEntry, Job
from ..errors import NotFound

_VERBS = {
    "run": "submit edit pause resume cancel delete profile add_metrics",
    "search": "submit pause resume cancel delete",
    **dict.fromkeys(("evaluation", "preparation", "batch", "probe"), "submit cancel"),
    "checkpoint": "register pin unpin delete",
    "alias": "set delete limit",
    "listening": "create vote finish close delete",
    "code": "upload",
    "upload": "create",
    "secret": "set delete",
    "project": "set reset",
    "node": "drain undrain forget",
    "token": "create revoke",
    "webhook": "create delete",
    "store": "gc",
    "database": "backup restore",
}
KINDS = tuple(_VERBS)
ACTIONS = tuple(f"{kind}.{verb}" for kind, verbs in _VERBS.items() for verb in verbs.split())
FOR_ADMINS = ("token.", "webhook.")  # the beginnings of the actions that others do not see


class Author(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def token_id(self) -> str | None: ...


def record(
    session: Session, who: Author, action: str, subject: str, project: str | None = None, /, **details: Any
) -> None:
    """Details that are None are left out. The detail `run` makes it an entry of that run too."""
    assert action in ACTIONS, action
    given = {name: value for name, value in details.items() if value is not None}
    session.add(
        AuditEntry(
            by=who.name,
            token_id=who.token_id,
            action=action,
            subject=subject,
            project=project,
            run_id=given.get("run"),
            details=given,
        )
    )


def has_happened(session: Session, action: str, since: datetime) -> bool:
    return (
        session.scalar(select(AuditEntry.id).where(AuditEntry.time >= since, AuditEntry.action == action).limit(1))
        is not None
    )


def deleted(session: Session, kind: str) -> set[str]:
    return set(session.scalars(select(AuditEntry.subject).filter_by(action=f"{kind}.delete")))


def absence(session: Session, kind: str, subject: str, noun: str = "") -> NotFound:
    """The error for something that is not there, which says so if somebody has deleted it, or gave a run's name."""
    entries = select(AuditEntry).filter_by(subject=subject, action=f"{kind}.delete").order_by(AuditEntry.id.desc())
    entry = session.scalar(entries.limit(1))
    how = f"; {entry.by} deleted it on {entry.time:%F at %R} UTC" if entry else ""
    namesakes = select(Job.id).filter_by(kind="run", name=subject).order_by(Job.number.desc())
    if kind == "run" and (namesake := session.scalar(namesakes.limit(1))):
        how += f"; a run goes by its id, and the newest with that name is {namesake}"
    return NotFound(f"there is no {noun or kind} '{subject}'{how}")


class Streams:
    """Changes that come many times a second, as points of a series do. Each replica enters one of them an hour."""

    def __init__(self) -> None:
        self._hour, self._entered = 0.0, set[object]()

    def holds(self, stream: object) -> bool:
        if (hour := time.monotonic() // 3600) != self._hour:
            self._hour, self._entered = hour, set()
        return stream in self._entered

    def add(self, stream: object) -> None:
        self._entered.add(stream)
