"""Three kinds of transaction, which mean the same on PostgreSQL and SQLite.

`reading` sees one snapshot and blocks nothing. `recording` appends to one job or node, beside other
recordings. `deciding` changes who holds what, and runs alone across all API replicas. That one rule
takes the place of a lock order; `docs/deployment.md` says where it stops scaling.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from dalsegno.errors import DalSegnoError

CONTROL_LOCK = 0x64_73_67_6E


def connect(database_url: str) -> Engine:
    try:
        url = make_url(database_url)
    except ArgumentError:
        raise DalSegnoError("DALSEGNO_DATABASE_URL: expected postgresql://... or sqlite:///...") from None
    pool = {"pool_size": 16, "max_overflow": 32}
    if url.get_backend_name() in ("postgres", "postgresql"):
        # The time-out keeps a replica that froze in mid-decision from holding up the others for good.
        options = {"connect_timeout": 3, "options": "-c idle_in_transaction_session_timeout=60s"}
        return create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args=options, **pool)
    if url.get_backend_name() != "sqlite" or not url.database:
        raise DalSegnoError("DALSEGNO_DATABASE_URL: expected postgresql://... or sqlite:///...")
    Path(url.database).parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, **pool)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN" if connection.get_execution_options().get("reading") else "BEGIN IMMEDIATE")

    return engine


class Database:
    def __init__(self, url: str) -> None:
        self.engine = connect(url)
        self._is_sqlite = self.engine.dialect.name == "sqlite"
        snapshot = {} if self._is_sqlite else {"isolation_level": "REPEATABLE READ"}
        self._reader = self.engine.execution_options(reading=True, **snapshot)
        # SQLite has one writer anyway, and would make the others sleep and try again.
        self._turn: AbstractContextManager[Any] = threading.Lock() if self._is_sqlite else nullcontext()

    def reading(self) -> Session:
        return Session(self._reader)

    def recording(self) -> AbstractContextManager[Session]:
        return self._writing(func.pg_advisory_xact_lock_shared(CONTROL_LOCK))

    def deciding(self) -> AbstractContextManager[Session]:
        return self._writing(func.pg_advisory_xact_lock(CONTROL_LOCK))

    @contextmanager
    def _writing(self, lock: Any) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if not self._is_sqlite:
                session.execute(select(lock))
            yield session
