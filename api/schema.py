"""Brings the database to the schema of this version, and refuses any other."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from dalsegno.errors import DalSegnoError

from .database import Database


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "dalsegno.migrations:")
    return config


@contextmanager
def _inspect(database: Database) -> Iterator[tuple[Config, str | None, str | None]]:
    """The revision that the database is at, and the one that it should be at."""
    try:
        with database.deciding() as session:
            config = alembic_config(session.connection())
            scripts = ScriptDirectory.from_config(config)
            current = MigrationContext.configure(session.connection()).get_current_revision()
            if current and current not in {script.revision for script in scripts.walk_revisions()}:
                raise DalSegnoError(f"the database's schema ({current}) is newer than this dalsegno; upgrade it")
            yield config, current, scripts.get_current_head()
    except OperationalError as error:
        raise DalSegnoError(f"cannot use the database at {database.engine.url}: {error.orig}") from None


def migrate(database: Database) -> str | None:
    with _inspect(database) as (config, current, head):
        if current != head:
            command.upgrade(config, "head")
    return head


def require_current(database: Database) -> None:
    with _inspect(database) as (_, current, head):
        if current != head:
            raise DalSegnoError("the database's schema is not that of this version; run: dalsegno migrate")
