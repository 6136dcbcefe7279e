import numpy as np
from sqlalchemy import delete

from dalsegno.api.db.tables import Series
from dalsegno.api.metrics import clock
from support.clocks import NOON, begin, pause_and_resume, train


def read(api, run_id):
    reply = api.get(f"/runs/{run_id}/clock")
    return list(zip(reply["steps"], [time - NOON for time in reply["wall"]], reply["training"], strict=True))


def test_training_time_leaves_out_pauses_and_undone_steps_and_a_fork_inherits_it(api, node):
    run_id, attempt = begin(api, node, NOON)
    train(node, attempt, [1, 2], NOON, pace=10)
    pause_and_resume(api, node, run_id, step=2, at=NOON + 500)
    train(node, f"{run_id}-2", [3, 4], NOON + 500, pace=10)
    node.finish(f"{run_id}-2", "failed", "crash")
    node.work().ship(f"{run_id}-3", {"kind": "started", "step": 2, "total_steps": 100, "time": NOON + 900})
    train(node, f"{run_id}-3", [2, 3], NOON + 900, pace=10)  # it validates its checkpoint's step again
    shared = [(0, 0, 0), (1, 10, 10), (2, 20, 20)]
    assert read(api, run_id) == [*shared, (2, 900, 20), (3, 920, 40)]
    assert [*api.run(run_id)["latest"]] == [*api.get(f"/runs/{run_id}/metrics")["series"]] == ["train/loss"]

    fork = api.call("POST", "/runs", 201, json={"fork_from": f"{run_id}:2"})["id"]
    node.work().ship(f"{fork}-1", {"kind": "started", "step": 2, "time": NOON + 2000})
    train(node, f"{fork}-1", [3], NOON + 2000, pace=1)
    assert read(api, fork) == [*shared, (2, 2000, 20), (3, 2001, 21)]


def test_a_long_run_gives_few_steps_but_each_at_its_own_time_and_the_ends_of_its_stretches(api, node, monkeypatch):
    monkeypatch.setattr(clock, "MOST_STEPS", 10)
    run_id, attempt = begin(api, node, NOON)
    train(node, attempt, range(1, 778), NOON, pace=2)
    pause_and_resume(api, node, run_id, step=777, at=NOON + 9000)
    train(node, f"{run_id}-2", range(778, 1500), NOON + 9000, pace=2)
    steps, _, training = np.array(read(api, run_id)).T
    assert (len(steps) <= 14, steps[-1], [*steps].count(777)) == (True, 1499, 2)
    assert (training == 2 * steps).all()


def test_a_run_from_before_times_were_kept_goes_by_its_starts_and_checkpoints(api, node):
    run_id, attempt = begin(api, node, NOON)
    node.ship(attempt, {"kind": "saved", "step": 50, "files": [], "blocked_seconds": 0, "time": NOON + 100})
    with api.service.database.recording() as session:
        session.execute(delete(Series))
    pause_and_resume(api, node, run_id, step=50, at=NOON + 500)
    train(node, f"{run_id}-2", [51], NOON + 500, pace=2)
    assert read(api, run_id) == [(0, 0, 0), (50, 100, 100), (50, 500, 100), (51, 502, 102)]
    assert api.get(f"/runs/{run_id}/clock")["estimated_until"] == 50


def test_time_never_runs_backwards_for_a_step_that_is_logged_late_or_a_node_that_is_behind():
    timed = clock.timed(started={0: 100, 3: 50}, reached={1: 110, 2: 999, 3: 130, 4: 60})
    assert (timed.wall, timed.training) == ([100, 110, 130, 130, 130, 140], [0, 10, 30, 30, 30, 40])
