from datetime import UTC, datetime, timedelta

from dalsegno.api.db.tables import Attempt, Job
from dalsegno.api.runs.goodput import goodput


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def attempt(blocked_seconds=0.0, **moments):
    return Attempt(blocked_seconds=blocked_seconds, **{name: at(seconds) for name, seconds in moments.items()})


def test_every_second_of_a_run_with_a_fault_and_a_pause_is_accounted_for():
    crashed = attempt(2, started_at=10, training_from=15, kept_until=55, ended_at=70)
    paused = attempt(1, started_at=71, training_from=76, kept_until=100, training_until=100, ended_at=103)
    last = attempt(0, started_at=204, training_from=209)
    job = Job(state="running", created_at=at(0), moved_at=at(209), paused_seconds=100, attempts=[crashed, paused, last])
    assert goodput(job, at(250)).model_dump() == {
        "total": 250,
        "queued": 10 + 1 + 1,
        "starting": 5 + 5 + 5,
        "training": 38 + 23 + 41,
        "checkpointing": 2 + 1 + 3,
        "redone": 15,
        "paused": 100,
        "ratio": 102 / 138,
    }


def test_a_node_with_a_wrong_clock_cannot_make_a_part_negative():
    skewed = attempt(started_at=10, training_from=-500, kept_until=900, training_until=900, ended_at=20)
    job = Job(state="succeeded", created_at=at(0), moved_at=at(20), paused_seconds=0, attempts=[skewed])
    parts = goodput(job, at(1000)).model_dump(exclude={"total", "ratio"})
    assert (min(parts.values()), sum(parts.values())) == (0, 20)
