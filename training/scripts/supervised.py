"""A script's training or evaluation under a worker."""

from __future__ import annotations

import faulthandler
import signal
from collections.abc import Callable
from contextlib import suppress

from dalsegno.spec.script import Spec
from dalsegno.wire.journal import Assignment, Finished, Workspace

from ..launch.failures import describe
from ..monitoring.reporting import Reporter
from ..monitoring.trackers import Tracked
from .evaluation import EntryFailed, Evaluation, Interrupted
from .peers import Peers
from .training_rank import TrainingRank


def run_script(
    assignment: Assignment, workspace: Workspace, journal: Reporter, stop_requested: Callable[[], bool]
) -> int:
    """Returns the rank's exit status."""
    spec = Spec.model_validate(assignment.spec)
    if assignment.kind == "evaluation":
        return _evaluate(Evaluation(spec, assignment, journal, stop_requested, {}), workspace, journal)
    peers = Peers.from_launcher(spec.resources.start_seconds)
    reporter = Tracked(journal, assignment) if peers.rank == 0 else journal
    rank = TrainingRank(spec, assignment, workspace, peers, reporter, stop_requested, {})
    _show_stacks_of(rank)
    try:
        return int(rank.run() == "failed")
    except Exception as error:
        failed = describe(error, peers.rank)
        if failed.cause != "crash":
            failed.traceback = None  # it would hold only our frames
        with suppress(OSError):  # on a full disk the worker finds the cause by itself
            journal.write(failed)
        return 1


def _evaluate(evaluation: Evaluation, workspace: Workspace, journal: Reporter) -> int:
    _show_stacks_of(evaluation)
    try:
        journal.write(evaluation.run(workspace.evaluation))
        journal.write(Finished(complete=True))
    except Interrupted:
        journal.write(Finished(complete=False))
    except EntryFailed as error:
        journal.write(error.failed)
        return 1
    return 0


def _show_stacks_of(holder: TrainingRank | Evaluation) -> None:
    """At a stall the worker asks this process for its stacks, and it is the script's that tell."""

    def dump(*_: object) -> None:
        if holder.script:
            holder.script.dump_stacks()

    faulthandler.unregister(signal.SIGUSR2)
    signal.signal(signal.SIGUSR2, dump)
