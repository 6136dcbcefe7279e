"""No record that the API fails on holds up those behind it."""

from sqlalchemy.exc import OperationalError

from dalsegno.api.evaluations import evaluations
from dalsegno.api.metrics import metrics


def point(step, name="train/loss", **more):
    return {"kind": "measured", "step": step, "values": {name: 1}, **more}


def steps(api, run_id):
    return api.get(f"/runs/{run_id}/metrics")["series"]["train/loss"]["steps"]


def notices(api, run_id):
    return [one["message"] for one in api.get(f"/runs/{run_id}/events")["items"] if one["kind"] == "notice"]


def test_bad_records_are_skipped_with_a_bounded_number_of_notices(api, node, running):
    run_id, attempt = running()
    bad = [point(10**30), point("x"), {"kind": "novel"}, 7, {"kind": "started"}, point(2, "a\0b")]
    for step, record in enumerate(bad, 1):
        node.ship(attempt, record, point(step, time=1e300))
    node.ship(attempt, {"kind": "logged", "text": "x"}, rank=10**30)
    assert len(notices(api, run_id)) == len(bad) + 1
    node.ship(attempt, *[point(-1)] * 300, {"kind": "started"}, point(7))
    node.save(attempt, 7)
    assert (steps(api, run_id), api.steps_saved(run_id), len(notices(api, run_id))) == ([*range(1, 8)], [7], 10)


def test_a_start_that_cannot_be_stored_fails_the_run_and_says_why(api, node):
    run_id = api.submit()
    node.work().ship(f"{run_id}-1", {"kind": "started", "total_steps": 10**300}, status=409)
    run = api.run(run_id)
    assert (run["state"], "total_steps" in run["reason"], node.beat()) == ("failed", True, {f"{run_id}-1": "drop"})


def test_an_outage_of_the_database_skips_nothing(api, node, running, monkeypatch):
    def fail(*_, **__):
        raise OperationalError("INSERT", None, Exception("the connection is lost"))

    run_id, attempt = running()
    chunks = [{"stream": "journal-0", "rank": 0, "first": 1, "records": [{"kind": "started"}, point(1)]}]
    with monkeypatch.context() as patch:
        patch.setattr(metrics, "append", fail)
        node.send(f"attempts/{attempt}/journal", 503, chunks=chunks)
    node.send(f"attempts/{attempt}/journal", chunks=chunks)
    assert steps(api, run_id) == [1]


def test_a_checkpoint_is_committed_though_its_evaluation_cannot_be_queued(api, node, running, monkeypatch):
    run_id, attempt = running()
    monkeypatch.setattr(evaluations, "queue_if_due", lambda *_: 1 / 0)
    node.save(attempt, 10)
    assert api.steps_saved(run_id) == [10]
    assert "without its evaluation" in notices(api, run_id)[0]


def test_an_outcome_that_cannot_be_stored_fails_the_run(api, node, running):
    run_id, attempt = running()
    node.send(f"attempts/{attempt}/finish", outcome={"kind": "complete"})  # with no `finished` record before it
    assert "is running, so it cannot become succeeded" in api.run(run_id)["reason"]
