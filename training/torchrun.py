"""torchrun for a supervised job: it imports the trainer once, and forks the ranks from itself.

The plain command imports torch, and then each rank imports it again, which is most of a start and of a resume.
The arguments are torchrun's own, with the attempt's folder in place of a script.
"""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from dalsegno.journal import Assignment, Workspace

from . import rank

_EVERY_RANK_IMPORTS = ("torch._dynamo", ".engine.evaluation", ".engine.loop", ".trackers")


def _preload(assignment: Assignment) -> None:
    own = [f".methods.{method}.method"] if (method := assignment.spec.get("method")) else []
    for module in (*_EVERY_RANK_IMPORTS, *own):
        with suppress(Exception):  # the ranks meet it again, and have a journal to report it in
            import_module(module, __package__)


def _forks_can_use(device: str) -> bool:
    """CUDA refuses a child once any import has touched the driver in its parent, so one child tries it first."""
    if sys.platform != "linux":
        return False
    if device == "cpu":
        return True
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        import_module("torch.cuda").init()
        os._exit(0)
    finally:
        os._exit(1)


def main() -> None:
    workspace = Workspace(Path(sys.argv[-1]))
    assignment = Assignment.model_validate_json(workspace.assignment.read_bytes())
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that asking for CUDA does not start it

    # Imports leave little garbage and much to look through. Frozen, it also stays shared between the ranks.
    gc.disable()
    from torch.distributed import run
    from torch.distributed.launcher.api import elastic_launch

    config, *_ = run.config_from_args(run.parse_args(sys.argv[1:]))
    _preload(assignment)
    gc.freeze()
    gc.enable()

    config.start_method = "fork" if _forks_can_use(assignment.device) else "spawn"
    elastic_launch(config, rank.run)(workspace)
    os._exit(0)  # tearing torch down takes a second, during which the devices would stay held


if __name__ == "__main__":
    main()
