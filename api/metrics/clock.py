"""When a run reached its steps. The times are two unlisted series, so a resume withdraws and a fork inherits them."""

from __future__ import annotations

import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.schemas import RunClock

from ..db.tables import Checkpoint, Job
from . import metrics

STARTED, REACHED = (f"{metrics.UNLISTED}{name}" for name in ("started", "reached"))
MOST_STEPS = 1000

Times = dict[int, float]  # seconds since 1970, by step


def read(session: Session, run: Job) -> RunClock:
    started, reached = (_times(session, run, name) for name in (STARTED, REACHED))
    for step in (started.keys() | {run.step}) - reached.keys():  # where a stretch ends, which no bucket need begin at
        if (time := metrics.value_at(session, run, REACHED, step)) is not None:
            reached[step] = time
    kept_from = min(started, default=math.inf)
    old_starts, old_steps = _from_attempts(session, run)
    started |= {step: time for step, time in old_starts.items() if step < kept_from}
    guessed = {step: time for step, time in old_steps.items() if step <= kept_from and step not in reached}
    return timed(started, reached | guessed, max(guessed, default=None))


def timed(started: Times, reached: Times, estimated_until: int | None = None) -> RunClock:
    """Training time is counted within each stretch from a start to the next, and so by one node's clock."""
    clock = RunClock(steps=[], wall=[], training=[], estimated_until=estimated_until)
    firsts, newest_first, trained = sorted(started), sorted(reached, reverse=True), 0.0
    for first, last in zip(firsts, [*firsts[1:], math.inf], strict=False):
        stretch, earliest = [], math.inf
        # A script may log an earlier step again, but no step was made later than one that follows it.
        for step in (step for step in newest_first if first < step <= last):
            earliest = min(earliest, reached[step])
            stretch.append((step, max(earliest - started[first], 0)))
        began = max([started[first], *clock.wall[-1:]])  # the node before may have been ahead of this one
        for step, seconds in [(first, 0.0), *reversed(stretch)]:
            clock.steps.append(step)
            clock.wall.append(began + seconds)
            clock.training.append(trained + seconds)
        trained = clock.training[-1]
    return clock


def _times(session: Session, run: Job, name: str) -> Times:
    """A bucket is filed under its first step, whose time is its least."""
    [(_, columns)] = metrics.read(session, run.id, [name], 0, metrics.LAST_STEP, MOST_STEPS, None).series
    times = zip(columns["steps"].tolist(), columns.get("min", columns["values"]).tolist(), strict=True)
    return {step: time for step, time in times if math.isfinite(time)}


def _from_attempts(session: Session, run: Job) -> tuple[Times, Times]:
    """All that is known of the steps that were made before their times were kept: starts, checkpoints and ends."""
    started: Times = {}
    reached: Times = {}
    saves = select(Checkpoint.attempt_id, Checkpoint.step, Checkpoint.saved_at).filter_by(run_id=run.id)
    saved = session.execute(saves).all()
    for attempt in run.attempts:
        if (first := attempt.first_step) is None or attempt.training_from is None:
            continue
        own = {attempt.last_step or 0: attempt.training_until} | {
            step: time for attempt_id, step, time in saved if attempt_id == attempt.id
        }
        started = {step: time for step, time in started.items() if step < first}
        started[first] = attempt.training_from.timestamp()
        reached = {step: time for step, time in reached.items() if step <= first}
        reached |= {step: time.timestamp() for step, time in own.items() if time and step > first}
    return started, reached
