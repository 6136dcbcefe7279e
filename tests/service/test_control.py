"""Pausing, preempting, draining and cancelling real runs."""

import pytest

from support.cluster import are_gone
from support.network import Relay
from support.waiting import until

pytestmark = pytest.mark.slow


def test_paused_on_two_ranks_it_resumes_on_one(embedded, assert_unharmed):
    run_id = embedded.start().submit_and_hold()
    embedded.command("pause", run_id)
    embedded.wait_for_state(run_id, "paused")
    assert (embedded.steps_saved(run_id), embedded.holders()) == ([20, 25], set())
    embedded.inject()
    embedded.command("resume", run_id, "--set", "resources.processes_per_node=1")
    run = assert_unharmed(embedded, run_id, exactly=False)
    assert [(attempt.processes_per_node, attempt.first_step) for attempt in run.attempts] == [(2, 0), (1, 25)]
    assert run.goodput.paused > 0


def test_preemption_and_draining_save_first_and_spend_no_retry(embedded, assert_unharmed):
    run_id = embedded.start().submit_and_hold({"resources": {"max_retries": 0}})
    urgent = embedded.submit({"train": {"steps": 2}, "resources": {"priority": 5, "processes_per_node": 1}})
    embedded.wait(run_id, lambda run: run.state == "queued", "it made way")
    embedded.inject(hold=33)
    embedded.wait_for_state(urgent, "succeeded")
    embedded.wait(run_id, lambda run: run.step == 32, "it went on")

    embedded.command("drain", "a")
    embedded.wait(run_id, lambda run: "offline or draining" in (run.reason or ""), "the node was empty")
    embedded.start_worker("b")
    run = assert_unharmed(embedded, run_id)
    assert [(attempt.nodes, attempt.first_step, attempt.end_reason) for attempt in run.attempts] == [
        (["a"], 0, f"preempted by {urgent}"),
        (["a"], 25, "node a was drained by admin"),
        (["b"], 33, "finished"),
    ]


def test_cancel_works_in_every_state_and_frees_devices_only_when_all_is_gone(production, seaweedfs):
    relay = Relay(seaweedfs.port)
    production.start_api().start_worker(AWS_ENDPOINT_URL=f"http://{relay.address}")
    production.inject(hold=3, stubborn_child=True)
    run_id = production.submit({"resources": {"processes_per_node": 3}})

    def cancel_while(state, processes=0):
        production.wait_for_state(run_id, state)
        until(lambda: len(production.attempt_processes()) >= processes, "the children")
        doomed = production.attempt_processes()
        assert production.client.run(run_id).state == state
        production.client.cancel(run_id)
        until(lambda: not production.holders(), "the devices to be freed")
        assert are_gone(doomed)
        assert production.client.run(run_id).state == "cancelled"

    cancel_while("queued")
    production.client.resume(run_id)
    production.client.pause(run_id)
    cancel_while("paused")
    production.client.resume(run_id, {"processes_per_node": 2})
    cancel_while("starting", processes=6)
    production.client.resume(run_id)
    cancel_while("running", processes=10)
    relay.refuse = lambda data: True
    production.inject(stubborn_child=True)
    production.client.resume(run_id)
    cancel_while("publishing")
    assert production.steps_saved(run_id) == []
    relay.close()
