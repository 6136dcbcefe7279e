"""Where a run's wall time went."""

from __future__ import annotations

from datetime import datetime

from dalsegno.schemas import ENDED, Goodput

from ..jobs.states import AT_REST
from .rows import AnyRun


def goodput(job: AnyRun, moment: datetime) -> Goodput:
    end = job.moved_at if job.state in ENDED else moment
    starting = training = checkpointing = redone = 0.0
    for attempt in job.attempts:
        last = min(attempt.ended_at or end, end)

        # Nodes stamp these with their own clocks, so each is held between its neighbours.
        began = _between(attempt.training_from or last, attempt.started_at, last)
        stopped = _between(attempt.training_until or last, began, last)
        kept = _between(attempt.kept_until or began, began, stopped) if attempt.ended_at else stopped

        blocked = min(attempt.blocked_seconds, (kept - began).total_seconds())
        starting += (began - attempt.started_at).total_seconds()
        training += (kept - began).total_seconds() - blocked
        redone += (stopped - kept).total_seconds()
        checkpointing += blocked + (last - stopped).total_seconds()

    total = (end - job.created_at).total_seconds()
    held = starting + training + checkpointing + redone
    paused = job.paused_seconds + ((end - job.moved_at).total_seconds() if job.state in AT_REST else 0)
    return Goodput(
        total=total,
        queued=max(total - held - paused, 0),
        starting=starting,
        training=training,
        checkpointing=checkpointing,
        redone=redone,
        paused=paused,
        ratio=training / held if held > 0 else 0,
    )


def _between(moment: datetime, earliest: datetime, latest: datetime) -> datetime:
    return max(earliest, min(moment, latest))
