"""Trains an encoder on instruments rendered from MIDI, and sets it against its untrained self on held-out pieces.

Needs a service whose data roots include this folder. Given a run's id, it scores that run and trains none.
"""

import runpy
import sys
from pathlib import Path

import dalsegno

HERE = Path(__file__).absolute().parent
PHRASES = HERE / "data" / "instruments" / "phrases.csv"  # as an evaluation's data, it stands for its test split
runpy.run_path(str(HERE / "render_instruments.py"), run_name="__main__")


with dalsegno.Client() as client:
    run = client.run(sys.argv[1]) if sys.argv[1:] else client.submit(HERE / "instruments.yaml")
    print(f"Follow it with: dalsegno watch {run.id}", flush=True)
    run = client.wait(run)
    if run.state != "succeeded":
        sys.exit(f"The run is {run.state}: {run.reason}")
    print(f"Training took {run.goodput.training:.0f} s")
    for name, step in (("untrained", 0), ("trained", "latest")):
        evaluation = client.wait(client.evaluate(f"{run.id}:{step}", data=str(PHRASES)))
        if evaluation.state != "succeeded":
            sys.exit(f"The evaluation is {evaluation.state}: {evaluation.reason}")
        for key in ("instrument_accuracy", "pitch_r2", "effective_rank"):
            score = evaluation.scores[key]
            print(f"{name:<10} {key:<20} {score.value:.3f} ({score.low:.3f} to {score.high:.3f})", flush=True)
