"""Fills a server with copies of one run that came in by its routes. Thousands would take minutes that way."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from .services import Api, Mlflow, engine_of, settled_bytes


def multiply(server: Api | Mlflow, run_id: str, copies: int, tables: Sequence[str]) -> None:
    """Copy the rows of those tables that name the run, each time under a new id."""
    ids, engine = [uuid.uuid4().hex[: len(run_id)] for _ in range(copies)], engine_of(server)

    def names_it(value: Any) -> bool:
        return isinstance(value, str) and run_id in value

    with engine.begin() as connection:
        for name in tables:
            table = sql.Table(name, sql.MetaData(), autoload_with=connection)
            columns = [column for column in table.columns if column is not table.autoincrement_column]
            rows = [
                row for row in connection.execute(sql.select(*columns)).mappings() if any(map(names_it, row.values()))
            ]
            # A null is left out, since in a JSON column it would be written as JSON's.
            new = [
                {key: one.replace(run_id, own) if names_it(one) else one for key, one in row.items() if one is not None}
                for own in ids
                for row in rows
            ]
            connection.execute(table.insert(), new)
    engine.dispose()
    settled_bytes(server)
