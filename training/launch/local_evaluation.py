"""The last evaluation of `dalsegno train`, in processes of its own, since it may have another number than the run."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from dalsegno.errors import DalSegnoError
from dalsegno.spec.registry import trust
from dalsegno.storage.store import replacing
from dalsegno.wire.journal import Assignment, Evaluated, Failed, Noted, Record, root_cause

from ..evaluation.job import evaluate
from ..monitoring.reporting import Reporter
from ..parallel.world import World
from .failures import describe
from .local_ranks import launch_ranks
from .stopping import stopping_at_once

ASKED, ANSWERED = "assignment.json", "evaluated.json"


class _Console(Reporter):
    def write(self, record: Record) -> None:
        if isinstance(record, Noted):
            print(record.message, flush=True)


def evaluate_in_processes(count: int, assignment: Assignment, results: Path) -> Evaluated:
    with TemporaryDirectory(prefix="dalsegno-") as scratch:
        Path(scratch, ASKED).write_text(assignment.model_dump_json(), "utf-8")
        # This process may itself be a rank, and its launcher's variables would lead them to the run's ranks.
        own = {name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")}
        own["LOCAL_WORLD_SIZE"] = str(count)
        status = launch_ranks(count, [sys.executable, "-P", "-m", __name__, scratch, str(results)], own)
        if status == os.EX_TEMPFAIL:
            sys.exit(status)
        if failures := [Failed.model_validate_json(path.read_bytes()) for path in Path(scratch).glob("*.failed")]:
            raise DalSegnoError(root_cause(failures).message)
        if status:
            raise DalSegnoError(f"a process of the evaluation ended with status {status}")
        return Evaluated.model_validate_json(Path(scratch, ANSWERED).read_bytes())


def main(scratch: Path, results: Path) -> None:
    assignment, rank = Assignment.model_validate_json((scratch / ASKED).read_bytes()), int(os.environ["RANK"])
    trust(assignment.code.paths if assignment.code else [])
    try:
        with stopping_at_once(lambda: False):
            world = World.join(assignment.device)
            if evaluated := evaluate(assignment, results, world, _Console()):
                (scratch / ANSWERED).write_text(evaluated.model_dump_json(), "utf-8")
            world.leave()
    except Exception as error:
        failed = describe(error, rank)
        if not isinstance(error, DalSegnoError) and failed.cause != "peer":
            print(failed.traceback, file=sys.stderr, flush=True)
        with replacing(scratch / f"{rank}.failed") as file:  # whole, though another may end this process
            file.write_text(failed.model_dump_json(), "utf-8")
        os._exit(1)  # without waiting for threads that are stuck in a collective


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
