from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from dalsegno.api.db.tables import now
from dalsegno.api.scheduling import placing
from dalsegno.api.scheduling.rounds import Rounds
from support.nodes import PretendNode

ALL_SLOTS = {"resources": {"processes_per_node": 4}}


@pytest.fixture
def node(api):
    return PretendNode(api, slots=4)


def checked(api, node, *layers):
    """A run that only waits for its plan."""
    run_id = api.submit(ALL_SLOTS, *layers)
    node.send(f"checks/{run_id}", problems=[])
    return run_id


def test_with_nothing_changed_a_round_reads_no_queue_and_takes_no_lock(api, node, running, monkeypatch):
    running(ALL_SLOTS)
    waiting = checked(api, node)
    for _ in range(3):
        api.tick()
    assert "jobs that are ahead of it" in api.run(waiting)["reason"]
    statements = []
    event.listen(api.service.database.engine, "before_cursor_execute", lambda *seen: statements.append(seen[2]))
    monkeypatch.setattr(api.service.database, "deciding", None)
    node.beat()
    api.tick(1)
    assert statements and not any("jobs.queued_at" in statement for statement in statements)


def test_a_node_is_heard_and_users_are_served_while_the_scheduler_thinks(api, node, running, monkeypatch):
    run_id, attempt = running(ALL_SLOTS)
    checked(api, node)
    think, served = placing.schedule, []

    def slowly(*cluster):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(node.measure, attempt, [1]).result(20)
            served.append(pool.submit(api.submit).result(20))
        return think(*cluster)

    monkeypatch.setattr(placing, "schedule", slowly)
    api.tick()
    assert served and api.run(run_id)["step"] == 1


@pytest.mark.parametrize("meanwhile", ["cancel", "pause", "drain", "resize"])
def test_a_start_is_dropped_if_its_grounds_have_gone_since_the_plan(api, node, meanwhile):
    run_id = checked(api, node)
    plan = api.rounds.plan(now())
    if meanwhile == "drain":
        api.call("POST", f"/nodes/{node.name}/drain")
    else:
        api.call("POST", f"/runs/{run_id}/{'cancel' if meanwhile == 'cancel' else 'pause'}")
    if meanwhile == "resize":
        api.call("POST", f"/runs/{run_id}/resume", json={"resources": {"processes_per_node": 2}})
    assert api.rounds.carry_out(*plan) == []
    assert api.run(run_id)["attempts"] == []


def test_nothing_is_preempted_for_a_job_that_was_cancelled_since_the_plan(api, node, running):
    run_id, _ = running(ALL_SLOTS)
    urgent = checked(api, node, {"resources": {"priority": 5}})
    plan = api.rounds.plan(now())
    api.call("POST", f"/runs/{urgent}/cancel")
    api.rounds.carry_out(*plan)
    assert (api.run(run_id)["reason"], api.run(urgent)["state"]) == (None, "cancelled")


def test_of_two_replicas_plans_only_the_first_is_carried_out(api, node, running):
    run_id, _ = running(ALL_SLOTS)
    checked(api, node, {"resources": {"priority": 5}})
    replicas = [Rounds(api.service.database, 60, 300) for _ in range(2)]
    for replica, plan in [(replica, replica.plan(now())) for replica in replicas]:
        replica.carry_out(*plan)
    assert [one["kind"] for one in api.get(f"/runs/{run_id}/events")["items"]].count("request") == 1
