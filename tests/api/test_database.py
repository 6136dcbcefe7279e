import pytest
from sqlalchemy import select, text

from dalsegno.api import database
from dalsegno.api.tables import Clock, Job


def test_a_reading_sees_one_snapshot_while_others_write(api):
    with api.service.database.reading() as session:
        before = session.scalar(select(Clock.uptime))
        api.tick(after=5)
        assert session.scalar(select(Clock.uptime)) == before
    with api.service.database.glancing() as connection:
        assert connection.scalar(select(Clock.uptime)) > before


def test_json_that_the_fast_parser_refuses_is_still_read(api):
    api.submit()
    with api.service.database.deciding() as session:
        session.scalar(select(Job)).request = {"name": "\ud800"}
    with api.service.database.reading() as session:
        assert session.scalar(select(Job.request)) == {"name": "\ud800"}


@pytest.mark.slow
def test_a_connection_that_was_cut_while_idle_is_replaced_unnoticed(postgres, monkeypatch):
    monkeypatch.setattr(database, "TRUSTED_SECONDS", 0)
    own = database.Database(postgres.new_database())
    with own.reading() as session:
        first = session.scalar(text("SELECT pg_backend_pid()"))
    postgres.ping(f"SELECT pg_terminate_backend({first}, 10000)")
    with own.reading() as session:
        assert session.scalar(text("SELECT pg_backend_pid()")) != first
    own.engine.dispose()
