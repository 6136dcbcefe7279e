"""Nodes that are set up wrongly, or that wait for each other. See `docs/faults.md`."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from dalsegno.api.db.database import Database
from dalsegno.api.db.tables import Token
from support.network import TwoHosts

pytestmark = pytest.mark.slow


def test_a_worker_on_another_broker_is_named_and_a_namesake_evicts_nobody(embedded):
    embedded.start_api().start_worker(DALSEGNO_BROKER_URL=f"sqla+sqlite:///{embedded.folder}/forgotten.db")
    embedded.spawn("namesake", "worker", "--name", "a")
    embedded.wait_for_log("namesake", "belongs to a live worker")
    run_id = embedded.submit({"train": {"steps": 2}})
    embedded.wait(run_id, lambda run: "DALSEGNO_BROKER_URL" in run.reason, "the node was named")
    assert "a: it sends heartbeats but gets nothing" in embedded.command("doctor", status=1).stdout

    embedded.processes["a"].terminate()
    embedded.wait_for_state(run_id, "succeeded")


def test_a_worker_whose_token_expires_saves_its_runs_and_exits(embedded):
    issued = embedded.start_api().client.create_token("nodes", "worker")
    run_id = embedded.start_worker(DALSEGNO_TOKEN=issued.token).submit_and_hold()
    with Database(embedded.environment["DALSEGNO_DATABASE_URL"]).deciding() as session:
        session.execute(update(Token).filter_by(id=issued.id).values(expires_at=datetime.now(UTC) - timedelta(0, 1)))
    assert embedded.processes["a"].wait(120) == 1
    assert "give it a new DALSEGNO_TOKEN" in embedded.log("a")
    assert (embedded.client.run(run_id).state, embedded.steps_saved(run_id)[-1]) == ("queued", 25)


def test_nodes_find_their_addresses_and_one_may_wait_for_the_other_until_both_stall(production, redis, seaweedfs):
    with TwoHosts() as hosts:
        production.start_api()
        urls = {
            "DALSEGNO_URL": f"http://{hosts.expose(production.port)}",
            "DALSEGNO_BROKER_URL": f"redis://{hosts.expose(redis.port)}/0",
            "AWS_ENDPOINT_URL": f"http://{hosts.expose(seaweedfs.port)}",
        }
        for name, _ in hosts.addresses:
            production.start_worker(name, slots=2, prefix=hosts.command_prefix(name), **urls)
        assert [(node.name, node.address) for node in production.client.nodes()] == list(hosts.addresses)
        assert "over 4 ranks" in production.command("doctor").stdout

        resources = {"nodes": 2, "processes_per_node": 1, "stall_seconds": 4, "max_retries": 0}
        run_id = production.submit_and_hold({"resources": resources}, rank_0_works_alone=[5, 9])
        run = production.client.wait(run_id)
        assert (run.state, run.step, "stalled" in run.reason) == ("failed", 24, True)
