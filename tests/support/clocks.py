"""Runs on a pretend node whose records bear the times that a test chooses."""

NOON = 1_800_014_400


def begin(api, node, at, *layers):
    run_id = api.submit(*layers)
    node.work().ship(f"{run_id}-1", {"kind": "started", "total_steps": 100, "time": at})
    return run_id, f"{run_id}-1"


def train(node, attempt, steps, since, pace):
    made = {step: since + pace * count for count, step in enumerate(steps, 1)}
    records = ({"kind": "measured", "step": step, "values": {"train/loss": step}, "time": made[step]} for step in made)
    node.ship(attempt, *records)


def pause_and_resume(api, node, run_id, step, at):
    api.call("POST", f"/runs/{run_id}/pause")
    node.save(f"{run_id}-1", step)
    node.finish(f"{run_id}-1", "stopped")
    api.call("POST", f"/runs/{run_id}/resume")
    node.work().ship(f"{run_id}-2", {"kind": "started", "step": step, "total_steps": 100, "time": at})
