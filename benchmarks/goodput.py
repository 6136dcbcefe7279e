"""Steps kept a second when a rank is killed every 2 minutes, against an undisturbed run. Both save every 5 s."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import psutil

from dalsegno.spec import read_spec
from dalsegno.wire.journal import Workspace

from .results import note, report
from .services import Up, until

KILL_EVERY, SAVE_EVERY, UNDISTURBED, POLL = 120, 5, 60, 0.25  # seconds
ENDLESS = ["train.steps=1000000", "checkpoint.every_steps=null", f"checkpoint.every_minutes={SAVE_EVERY / 60}"]


def pace(up: Up, spec: Path, seconds: float, kills: list[float]) -> tuple[float, list[float]]:
    """Steps a second from the run's first step on, and how long it took to be back where each kill found it."""
    run_id = up.client.submit(read_spec(spec, ENDLESS)).id
    until(lambda: up.client.run(run_id).step, POLL)
    first, began, setbacks = up.client.run(run_id).step, time.monotonic(), []
    for moment in kills:
        time.sleep(max(began + moment - time.monotonic(), 0))
        setbacks.append(kill_a_rank(up, run_id))
    time.sleep(max(began + seconds - time.monotonic(), 0))
    steps_a_second = (up.client.run(run_id).step - first) / (time.monotonic() - began)
    up.client.cancel(run_id)
    up.client.wait(run_id)
    return steps_a_second, setbacks


def kill_a_rank(up: Up, run_id: str) -> float:
    before = up.client.run(run_id)
    [folder] = up.folder.glob("nodes/*/attempts/*")
    psutil.Process(int(Workspace(folder).pulse(1).read_text())).kill()
    killed_at = time.monotonic()

    def has_caught_up() -> bool:
        later = up.client.run(run_id).attempts[len(before.attempts) :]
        return bool(later) and (later[-1].last_step or 0) > before.step

    until(has_caught_up, POLL)
    return time.monotonic() - killed_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=2)
    count = parser.parse_args().kills
    # The kills are spread evenly over the time between two checkpoints, so that the work redone is the average.
    kills = [KILL_EVERY * (n + 0.5) + SAVE_EVERY * (n + 0.5) / count for n in range(count)]
    with Up() as up:
        spec = up.starter("audio_ssl")
        undisturbed, _ = pace(up, spec, UNDISTURBED, [])
        disturbed, setbacks = pace(up, spec, KILL_EVERY * count, kills)
    report("goodput under kills", disturbed, undisturbed, unit="steps/s", against="undisturbed", at_least=0.9)
    note(f"the kills set it back by {', '.join(f'{setback:.1f} s' for setback in setbacks)}")


if __name__ == "__main__":
    main()
