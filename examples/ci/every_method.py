"""Shows the default gate at work on each method's tiny run: `python every_method.py [METHOD...]`.

The trained checkpoint should pass against an early one and against itself, and the early one should fail
against it. It needs `dalsegno up`.
"""

import sys
from pathlib import Path
from tempfile import mkdtemp

import dalsegno
from dalsegno.spec import METHODS, read_spec
from dalsegno.training.starters import write_starter

OUT = Path(__file__).parent / "out"
OUT.mkdir(exist_ok=True)
surprises = 0
with dalsegno.Client() as client:
    for method in sys.argv[1:] or METHODS:
        spec = write_starter(method, Path(mkdtemp(prefix=f"{method}-", dir=OUT)))[0]
        run = client.wait(client.submit(read_spec(spec, ["checkpoint.at_start=true", "evaluation.when=never"])))
        early, trained = f"{run.id}:0", f"{run.id}:latest"
        asked = [
            (name, expected, client.evaluate(ref, baseline=baseline))
            for name, ref, baseline, expected in (
                ("trained against step 0", trained, early, "passed"),
                ("step 0 against trained", early, trained, "failed"),
                ("trained against itself", trained, trained, "passed"),
            )
        ]
        for name, expected, evaluation in asked:
            evaluation = client.wait(evaluation)
            surprises += evaluation.verdict != expected
            finding = evaluation.checks[0].message if evaluation.checks else evaluation.reason
            print(f"{method:<16} {name}: {evaluation.verdict}; {evaluation.primary} {finding}", flush=True)
sys.exit(bool(surprises))
