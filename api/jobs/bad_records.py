"""Tells a record that can never be stored from a database that is down. The first is skipped; the second never is."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, SQLAlchemyError, StatementError
from sqlalchemy.orm import Session

from dalsegno.documents import storable
from dalsegno.wire import journal

log = logging.getLogger("dalsegno.api")
LARGEST_COUNT = 2**53  # past which a browser would round it
LONGEST_NAME = 500  # characters; PostgreSQL's indexes take 2,700 bytes
MOST_VALUES = 10_000  # in one record
_LIMIT_EXCEEDED = "54"  # PostgreSQL's class of errors, which its driver files with those of the connection


def is_poison(error: Exception) -> bool:
    """Whether the same write would fail again. Any doubt goes to the database, so that the worker tries again."""
    if isinstance(error, DBAPIError):
        state = getattr(error.orig, "sqlstate", None) or ""
        return isinstance(error, DataError | IntegrityError) or state.startswith(_LIMIT_EXCEEDED)
    return isinstance(error, StatementError) or not isinstance(error, SQLAlchemyError | OSError | MemoryError)


def try_out(session: Session, write: Callable[[], object]) -> str | None:
    """Keep what `write` does, or undo it and say why it cannot be done. The transaction goes on either way."""
    session.flush()
    try:
        with session.begin_nested():
            write()
    except Exception as error:
        if not is_poison(error):
            raise
        log.debug("a worker's write is undone", exc_info=True)
        cause = getattr(error, "orig", None) or error
        return storable(str(cause).partition("\n")[0][:200] or type(cause).__name__)
    return None


def flaw(record: journal.Record) -> str | None:
    """What shows without asking the database. SQLite would store some of these, and then fail each reader."""
    match record:
        case journal.Measured():
            return _absurd(record, "step") or ("it has too many values" if len(record.values) > MOST_VALUES else None)
        case journal.Garbled():
            return record.why
        case journal.Started():
            return _absurd(record, "step", "total_steps", "parameters", "trainable_parameters")
        case journal.Planned():
            return _absurd(record, "total_steps")
        case journal.Saved():
            return _absurd(record, "step") if math.isfinite(record.blocked_seconds) else "blocked_seconds is not finite"
        case journal.Rendered():
            return _absurd(record, "step") or _badly_named([sample.name for sample in record.samples])
        case journal.Evaluated():
            return _badly_named([*record.scores, *(sample.name for sample in record.samples)])
    return None


def is_fit_name(name: str) -> bool:
    return len(name) <= LONGEST_NAME and name == storable(name)


def _badly_named(names: list[str]) -> str | None:
    return next((f"the name {name[:60]!r} cannot be stored" for name in names if not is_fit_name(name)), None)


def _absurd(record: journal.Record, *fields: str) -> str | None:
    for field in fields:
        if not 0 <= getattr(record, field) <= LARGEST_COUNT:
            return f"{field} is not between 0 and {LARGEST_COUNT:,}"
    return None
