"""Three kinds of transaction, which mean the same on PostgreSQL and SQLite.

`reading` sees one snapshot and blocks nothing. `recording` appends to one job or node, beside other
recordings. `deciding` changes who holds what, and runs alone across all API replicas. That one rule
takes the place of a lock order; `docs/deployment.md` says where it stops scaling.
"""

from __future__ import annotations

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json
from sqlalchemy import URL, Connection, Engine, bindparam, create_engine, event, make_url, update
from sqlalchemy.exc import ArgumentError, DisconnectionError
from sqlalchemy.orm import ORMExecuteState, Session

from dalsegno.errors import DalSegnoError

from .tables import Clock

T = TypeVar("T")
CONTROL_LOCK = 0x64_73_67_6E
TRUSTED_SECONDS = 2  # for which a connection that has just answered is not pinged

# The time-out keeps a replica that froze in mid-decision from holding up the others for good. It is set in each
# transaction, since a pooler such as PgBouncer refuses it as a start-up option and would not keep it for a session.
_LOCKING = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'; SELECT {}({})"
# The drivers are told to begin nothing, so that one round trip opens a transaction and takes its lock.
_BEGIN = {
    "postgresql": {
        "reading": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        "recording": _LOCKING.format("pg_advisory_xact_lock_shared", CONTROL_LOCK),
        "deciding": _LOCKING.format("pg_advisory_xact_lock", CONTROL_LOCK),
    },
    "sqlite": {"reading": "BEGIN", "recording": "BEGIN IMMEDIATE", "deciding": "BEGIN IMMEDIATE"},
}


def parse_json(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:  # the fast parser refuses lone surrogates and deep nesting, which the standard one wrote
        return json.loads(text)


CONNECTIONS = 48  # one for each thread in `capacity.py`, and for each chore
_SHARED = {"pool_size": 16, "max_overflow": CONNECTIONS - 16, "pool_use_lifo": True, "json_deserializer": parse_json}


def _postgres(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "3", **url.query})
    engine = create_engine(url, connect_args={"autocommit": True}, **_SHARED)

    @event.listens_for(engine, "connect", insert=True)
    def notice_a_pooler(connection: Any, _: object) -> None:
        """It makes up a process id, and may give each transaction a server that lacks our prepared statements."""
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None

    @event.listens_for(engine, "checkin")
    def stamp(_: object, record: Any) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping_if_stale(connection: Any, record: Any, _: object) -> None:
        if time.monotonic() - record.info.get("used_at", time.monotonic()) > TRUSTED_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise DisconnectionError from error  # upon which the pool connects anew

    return engine


def _sqlite(url: URL, file: Path) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, **_SHARED)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def connect(database_url: str) -> Engine:
    try:
        url = make_url(database_url)
    except ArgumentError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgres(url)
    if url.get_backend_name() == "sqlite" and url.database:
        return _sqlite(url, Path(url.database))
    raise DalSegnoError("DALSEGNO_DATABASE_URL: expected postgresql://... or sqlite:///...")


_MARK = update(Clock).values(decided=bindparam("mark"))


def new_mark() -> int:
    return secrets.randbits(63)


class _WouldWrite(BaseException):
    """No handler of a job's faults must take it for one."""


def _refuse_changed_rows(session: Session, *_: object) -> None:
    if session.new or session.deleted or any(map(session.is_modified, session.dirty)):
        raise _WouldWrite


def _refuse_writing(statement: ORMExecuteState) -> None:
    if not statement.is_select:
        raise _WouldWrite


class Database:
    def __init__(self, url: str) -> None:
        self.engine = connect(url)
        self._begin = _BEGIN[self.engine.dialect.name]
        # SQLite has one writer anyway, and would make the others sleep and try again.
        is_sqlite = self.engine.dialect.name == "sqlite"
        self._turn: AbstractContextManager[Any] = threading.Lock() if is_sqlite else nullcontext()

    def single_query(self) -> Connection:
        """For a single query, which is a snapshot by itself."""
        return self.engine.connect()

    def reading(self) -> AbstractContextManager[Session]:
        return self._transaction("reading", nullcontext())

    def recording(self) -> AbstractContextManager[Session]:
        return self._transaction("recording", self._turn)

    @contextmanager
    def deciding(self) -> Iterator[Session]:
        """It leaves a mark, by which the scheduler of every replica knows to look again."""
        with self.alone() as session:
            yield session
            if session.in_transaction():  # and has not been rolled back
                session.connection().execute(_MARK, {"mark": new_mark()})

    def deciding_if_need_be(self, work: Callable[[Session], T]) -> T:
        """For work that mostly finds nothing to do. It runs on a snapshot, and anew under the lock if it writes."""
        with suppress(_WouldWrite), self.reading() as session:
            event.listen(session, "before_flush", _refuse_changed_rows)
            event.listen(session, "do_orm_execute", _refuse_writing)
            return work(session)
        with self.deciding() as session:
            return work(session)

    def alone(self) -> AbstractContextManager[Session]:
        """As `deciding`, for a database that may not have its tables yet."""
        return self._transaction("deciding", self._turn)

    @contextmanager
    def _transaction(self, kind: str, turn: AbstractContextManager[Any]) -> Iterator[Session]:
        """A reading commits too, since at a rollback psycopg drops the statements that it has prepared."""
        with turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.connection().exec_driver_sql(self._begin[kind])
            yield session
