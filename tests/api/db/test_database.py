import pytest
from sqlalchemy import select, text

from dalsegno.api.db import database
from dalsegno.api.db.tables import Clock, Job
from support.api import Api
from support.nodes import PretendNode
from support.servers import PgBouncer


def test_a_reading_sees_one_snapshot_while_others_write(api):
    with api.service.database.reading() as session:
        before = session.scalar(select(Clock.uptime))
        api.tick(after=5)
        assert session.scalar(select(Clock.uptime)) == before
    with api.service.database.single_query() as connection:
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


@pytest.mark.slow
def test_the_urls_own_options_are_kept(postgres):
    own = database.Database(postgres.new_database() + "?options=-c%20work_mem%3D7MB")
    with own.alone() as session:
        assert session.scalar(text("SHOW work_mem")) == "7MB"
        assert session.scalar(text("SHOW idle_in_transaction_session_timeout")) == "1min"
    own.engine.dispose()


@pytest.mark.slow
def test_the_service_works_through_pgbouncer(postgres, tmp_path):
    with PgBouncer(postgres) as pooler:
        api = Api(tmp_path, pooler.url(postgres.new_database().rpartition("/")[2]))
        with api.service.database.reading(), api.service.database.reading():
            pass  # so that it has several connections to take in turn
        node, run_id = PretendNode(api), api.submit()
        node.work().start(f"{run_id}-1")
        for step in range(1, 20):
            node.measure(f"{run_id}-1", [step])
            assert (node.beat(), api.run(run_id)["step"]) == ({}, step)
        api.service.database.engine.dispose()
