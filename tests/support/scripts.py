"""Users' scripts. Most import no torch, so that they start at once."""

# Its state is a running sum, so a step that is lost or redone shows in every later point.
COUNTER = """
    import json, os, time
    from pathlib import Path
    from dalsegno import job

    rank, hold = int(os.environ.get("RANK", 0)), Path(job.params.get("hold", "absent"))
    step, total = json.loads((job.restore() / f"{rank}.json").read_text()) if job.restore() else (0, 0)
    job.set_total_steps(job.params["steps"])
    while step < job.params["steps"]:
        if step == 7 and hold.exists():
            hold.with_name(f"pid-{rank}").write_text(str(os.getpid()))
            time.sleep(0.05)
        else:
            step, total = step + 1, total + (step + 1) * job.params.get("rate", 1) + rank
            job.log(step, {"train/total": total, f"rank/{rank}": total})
        stopping = job.should_stop()
        if stopping or step % 5 == 0:
            with job.checkpoint(step) as folder:
                (folder / f"{rank}.json").write_text(json.dumps([step, total]))
                (folder / "config.json").write_text("the same on all ranks")
        if stopping:
            break
"""
SCORER = """
    import json
    from dalsegno import job

    step, total = json.loads((job.restore() / "0.json").read_text())
    for example in range(30):
        job.score(example, "total", total + example % 2, weight=1 + 2 * (example % 2))
"""
TOTALS = [sum(range(step + 1)) for step in range(1, 11)]
