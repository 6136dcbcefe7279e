"""The jobs that read a run's data and build no model: preparing it ahead, and listing a step's examples."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from dalsegno.errors import DalSegnoError, DataError
from dalsegno.wire.journal import Assignment, BatchListing, Finished, PreparationResult, Preparing, Started, Workspace

from ..checkpoints.folders import INDEX
from ..data.corpus import Corpus
from ..engine.feed import Feed
from ..engine.preparation import Preparation, Stopped, listed_skips
from ..engine.setup import fit, open_method
from ..monitoring.reporting import Reporter
from ..parallel.world import World


def prepare_ahead(
    assignment: Assignment,
    workspace: Workspace,
    world: World,
    reporter: Reporter,
    stop_requested: Callable[[], bool] = lambda: False,
) -> None:
    """Put into the store what it lacks of the spec's data, that for evaluation included."""
    assert assignment.store_url
    method = open_method(assignment, workspace, world)
    method.prepared.is_ahead = True
    reporter.write(Started())
    preparation = Preparation(method, world, reporter, stop_requested)
    try:
        corpus = preparation.corpus()
        scored, skipped = preparation.splits("evaluation.data", method.spec.evaluation.data or ())
    except Stopped:
        reporter.write(Finished(complete=False))
        return
    corpus = Corpus(corpus.train, corpus.validation + scored, corpus.skipped + skipped)
    counts = world.gather(method.prepared.counts)
    prepared, reused = (sum(own[what] for own in counts) for what in ("prepared", "reused"))
    if world.rank == 0:
        reporter.write(Preparing(done=prepared + reused, total=prepared + reused))
        reporter.write(
            PreparationResult(
                examples=sum(1 for _ in corpus.examples()),
                prepared=prepared,
                reused=reused,
                skipped=listed_skips(corpus),
                skipped_count=len(corpus.skipped),
            )
        )
    reporter.write(Finished(complete=True))


def list_batch(assignment: Assignment, workspace: Workspace, world: World, reporter: Reporter) -> None:
    """Load one step as the run did. With a checkpoint, only the files of that step need be as they were."""
    assert assignment.step is not None
    method = open_method(assignment, workspace, world)
    reporter.write(Started())
    if assignment.checkpoint:
        corpus = Corpus.read(method.assets / INDEX)
    else:
        corpus = Preparation(method, world, reporter).corpus()
        if corpus.fingerprint != assignment.fingerprint:
            raise DataError(
                "the data is no longer what this run began with, and the run has no checkpoint that would say what "
                "that was; undo the changes to its files, or wait for its first checkpoint"
            )
        fit(method, corpus, world)
    with closing(Feed(method, corpus, world)) as feed:
        if not 1 <= assignment.step <= feed.total_steps:
            raise DalSegnoError(f"this run has the steps 1 to {feed.total_steps}, and no step {assignment.step}")
        items = feed.list_step(assignment.step, decoded=True)
    method.prepared.flush()
    read = {item.file for item in items}
    for file in {file for example in corpus.examples() for file in example.entry.files.values() if file.uri in read}:
        method.files.verify(file)
    reporter.write(BatchListing(items=items))
    reporter.write(Finished(complete=True))
