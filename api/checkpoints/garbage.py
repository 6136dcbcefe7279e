"""Deletes from the store what the database has given up."""

from __future__ import annotations

from datetime import datetime, timedelta

from sqlalchemy import delete, func, or_, select, update

from dalsegno.documents import storable
from dalsegno.errors import DalSegnoError
from dalsegno.storage.store import Store

from ..db.database import Database
from ..db.tables import Garbage

AT_ONCE = 100
RETRY_AFTER = timedelta(minutes=1)


def sweep(database: Database, store: Store, moment: datetime) -> None:
    """A folder that cannot be deleted goes to the back of the line. It raises for as long as there is one."""
    is_due = or_(Garbage.not_before.is_(None), Garbage.not_before <= moment)
    line = select(Garbage.id, Garbage.key).where(is_due).order_by(Garbage.not_before.nulls_first(), Garbage.id)
    with database.reading() as session:
        due = session.execute(line.limit(AT_ONCE)).all()
    for number, key in due:
        try:
            store.delete(key)
        except Exception as error:
            failed = {"error": storable(f"{key}: {error}"), "not_before": moment + RETRY_AFTER}
            with database.recording() as session:
                session.execute(update(Garbage).filter_by(id=number).values(failed))
        else:
            with database.recording() as session:
                session.execute(delete(Garbage).filter_by(id=number))
    with database.reading() as session:
        stuck, example = session.execute(select(func.count(Garbage.error), func.min(Garbage.error))).one()
    if stuck:
        raise DalSegnoError(f"{stuck:,} of the store's folders cannot be deleted, such as {example}")
