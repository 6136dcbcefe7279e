"""Fine-tunes Whisper, has an urgent run preempt it midway, and exits 1 unless it passes its gate.

The urgent run learns nothing, so its score is that of the model as it is cut here, untuned.
Needs `python prepare.py` and `dalsegno up --slots 1`.
"""

import sys
import time
from pathlib import Path

from dalsegno import Client
from dalsegno.spec import read_spec

SPEC = Path(__file__).parent / "run.yaml"
URGENT = ["name=whisper-untuned", "script.params.steps=1", "script.params.lr=0", "resources.priority=1"]


def verdict(client: Client, run_id: str) -> str | None:
    run = client.wait(run_id)
    print(f"\n{run.name} (run {run.id}) {run.state}")
    for attempt in run.attempts:
        print(f"  attempt {attempt.number}: steps {attempt.first_step} to {attempt.last_step}, {attempt.end_reason}")
    if run.state != "succeeded":
        sys.exit(run.reason)
    evaluation = client.wait(client.evaluations(run.id)[0])
    if evaluation.state != "succeeded":
        sys.exit(evaluation.reason)
    wer = evaluation.scores["wer"]
    print(f"  word error rate {wer.value:.3f} ({wer.low:.3f} to {wer.high:.3f}): the gate {evaluation.verdict}")
    return evaluation.verdict


with Client() as client:
    tuned = client.submit(SPEC)
    while tuned.step < 30 and not tuned.ended_at:
        time.sleep(1)
        tuned = client.run(tuned.id)
    verdict(client, client.submit(read_spec(SPEC, URGENT)).id)
    sys.exit(verdict(client, tuned.id) != "passed")
