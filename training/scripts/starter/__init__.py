"""What `dalsegno init script` writes. The two scripts beside this file are copied as they are."""

from __future__ import annotations

import shutil
from pathlib import Path

_SPEC = """\
# Your own PyTorch script, under torchrun. It also runs by itself: python train.py
method: script
code: .
script:
  entry: train.py
  params: {steps: 200, lr: 0.01, width: 32}
resources: {processes_per_node: 2}
evaluation:
  entry: eval.py
  scores: {error: lowest}
  gate:
    - {score: error, max: 0.1}
"""


def write(folder: Path) -> list[Path]:
    """Returns the spec files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("train.py", "eval.py"):
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    (folder / "run.yaml").write_text(_SPEC)
    return [folder / "run.yaml"]
