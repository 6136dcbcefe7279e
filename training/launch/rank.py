"""One rank of a supervised job: what a worker starts under torchrun, given the attempt's folder."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from contextlib import suppress
from typing import assert_never

from dalsegno.spec.own_code import SCRIPT
from dalsegno.spec.registry import trust
from dalsegno.wire.journal import Assignment, Finished, Workspace

from ..monitoring.reporting import Journal, Reporter
from .rungs import RungWatch
from .stopping import listen_for_stop


def main(workspace: Workspace) -> int:
    rank = int(os.environ["RANK"])
    with workspace.log(rank).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)  # how the worker gets the stacks of a stalled job
    stop_requested = listen_for_stop(workspace.stop_request)
    journal: Reporter = Journal(workspace, rank)

    # In a rank that was not forked these take seconds, and the above must be in place during them.
    from dalsegno.spec.sections import Resources

    from ..engine.loop import Loop
    from ..engine.setup import set_up
    from ..evaluation.job import evaluate
    from ..monitoring.trackers import Tracked
    from ..parallel.world import World
    from .data_jobs import list_batch, prepare_ahead
    from .failures import describe
    from .probe import probe

    try:
        assignment = Assignment.model_validate_json(workspace.assignment.read_bytes())
        if assignment.rungs and rank == 0:
            journal = watch = RungWatch(assignment.rungs, journal, stop_requested)
            stop_requested = watch.stop_requested
        if assignment.code:
            os.chdir(assignment.code.folder)
            trust(assignment.code.paths)
        if assignment.spec.get("method") == SCRIPT:
            from ..scripts.supervised import run_script

            return run_script(assignment, workspace, journal, stop_requested)
        world = World.join(assignment.device, Resources.model_construct(**assignment.spec.get("resources", {})))
        match assignment.kind:
            case "run":
                reporter = Tracked(journal, assignment) if rank == 0 else journal
                Loop(set_up(assignment, workspace, world, reporter), world, reporter, stop_requested).run()
            case "evaluation":
                if evaluated := evaluate(assignment, workspace.evaluation, world, journal):
                    journal.write(evaluated)
                journal.write(Finished(complete=True))
            case "preparation":
                prepare_ahead(assignment, workspace, world, journal, stop_requested)
            case "batch":
                list_batch(assignment, workspace, world, journal)
            case "probe":
                probe(world, journal)
            case unknown:
                assert_never(unknown)
    except Exception as error:
        failed = describe(error, rank)
        with suppress(OSError):  # on a full disk the worker finds the cause by itself
            print(failed.traceback, file=sys.stderr, flush=True)
        with suppress(OSError):
            journal.write(failed)
        return 1
    with suppress(RuntimeError):  # this rank's work is done, whatever becomes of the others
        world.leave()
    return 0


def run(workspace: Workspace) -> None:
    if status := main(workspace):
        os._exit(status)  # without waiting for threads that are stuck in a collective
