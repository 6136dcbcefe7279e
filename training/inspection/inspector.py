"""Does with a spec's data all that a run does before its first step, and reports in place of training."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from dalsegno.documents import storable
from dalsegno.errors import DataError
from dalsegno.spec.sections import Source
from dalsegno.wire.journal import Assignment, BatchItem, Preparing, Record, SkippedFile, Workspace

from ..checkpoints.folders import INDEX
from ..data.corpus import Corpus, Example, Split
from ..data.listing import Listing
from ..engine.feed import Feed
from ..engine.method import AnyMethod
from ..engine.preparation import Preparation
from ..engine.setup import fit, open_method
from ..monitoring.reporting import Reporter
from ..own.adapter import Adapter
from ..parallel.world import World, pick_device
from .copies import find_copies
from .report import Inspection, Remainder, Side, sum_up

MOST_NOTES = 100
_ABOUT_OWN = (
    "a method of your own opens its files itself, so their lengths and rates are not known and none is skipped; "
    "files and copies are known only for items that are paths"
)


class _Progress(Reporter):
    def __init__(self, show: Callable[[int, int], None]) -> None:
        self._show = show

    def write(self, record: Record) -> None:
        if isinstance(record, Preparing):
            self._show(record.done, record.total)


class _Recorded(Preparation):
    """Goes on where too much is skipped, since that is when the report is most needed."""

    found: Inspection

    def tell(self, source: Source, listing: Listing) -> None:
        unused = sorted(map(storable, listing.unused_columns))
        left_out = {storable(why): count for why, count in listing.left_out.items()}
        own = Remainder(source=str(source.name), uri=storable(source.uri), left_out=left_out, unused_columns=unused)
        if known := next((one for one in self.found.sources if (one.source, one.uri) == (own.source, own.uri)), None):
            # Another field takes from it too, so only what both leave is left out.
            known.left_out = {why: count for why, count in known.left_out.items() if why in left_out}
            known.unused_columns = sorted({*known.unused_columns, *unused})
        else:
            self.found.sources.append(own)
        self.found.notes += [f"{source.name}: {remark}" for remark in listing.remarks]

    def review(self, source: Source, examples: Sequence[Example], skipped: list[tuple[str, str]]) -> None:
        self.found.skipped += _listed(skipped)
        try:
            with redirect_stdout(io.StringIO()):
                super().review(source, examples, skipped)
        except DataError as error:
            self.found.problems.append(str(error).partition("\n")[0])


def inspect(
    assignment: Assignment, scratch: Path, examples: int, on_progress: Callable[[int, int], None]
) -> Inspection:
    """What it prepares stays in the node's cache, so a run on this machine does not prepare it again."""
    world, found = World(pick_device(assignment.device)), Inspection(method=assignment.spec["method"])
    with redirect_stdout(said := io.StringIO()):  # what a run would log
        method = open_method(assignment, Workspace(scratch), world)
        preparation = _Recorded(method, world, _Progress(on_progress))
        preparation.found = found
        try:
            _fill(found, method, preparation, world, examples, is_fork=assignment.checkpoint is not None)
        except DataError as error:
            found.problems.append(str(error))
        finally:
            method.prepared.flush()
    notes = [*([_ABOUT_OWN] if isinstance(method, Adapter) else []), *found.notes, *said.getvalue().splitlines()]
    found.notes = [storable(note.removeprefix("note: ")) for note in dict.fromkeys(notes)][:MOST_NOTES]
    found.problems = list(map(storable, dict.fromkeys(found.problems)))
    return found


def _fill(
    found: Inspection, method: AnyMethod, preparation: Preparation, world: World, examples: int, is_fork: bool
) -> None:
    if is_fork:
        corpus = Corpus.read(method.assets / INDEX)
        found.skipped += _listed(corpus.skipped)
        found.notes.append("a fork trains on its parent's data, as that was when the parent began")
        preparation.stage(corpus.examples())
    else:
        corpus = preparation.corpus()
    scored, _ = preparation.splits("evaluation.data", method.spec.evaluation.data or ())
    given: dict[Side, list[Split]] = {"train": corpus.train, "validation": corpus.validation, "evaluation": scored}
    sides = {side: [(split.name, list(_with_files(method, split))) for split in given[side]] for side in given}
    found.split = [sum_up(name, side, own) for side, splits in sides.items() for name, own in splits if own]
    trained_on, *held_out = (chain.from_iterable(own for _, own in splits) for splits in sides.values())
    found.copies = list(find_copies(method.files, trained_on, chain(*held_out)))
    if all(split.examples for split in (*corpus.train, *corpus.validation)):
        if not is_fork:
            fit(method, corpus, world)
        if scored and all(split.examples for split in scored):
            method.datasets(scored, training=False)  # which refuses what the evaluation would
        with closing(Feed(method, corpus, world)) as feed:
            found.examples = _some(feed.list_step(1, decoded=True), examples) if examples else []


def _listed(skipped: list[tuple[str, str]]) -> list[SkippedFile]:
    return [SkippedFile(file=storable(what), reason=storable(why)) for what, why in skipped]


def _with_files(method: AnyMethod, split: Split) -> Iterator[Example]:
    """The index of a user's method names no files, but its items may be paths."""
    for example in split.examples:
        entry = example.entry
        path = method.items(entry.source).path(entry.fields["index"]) if isinstance(method, Adapter) else None
        if path and method.files.is_file(path):
            example = replace(example, entry=replace(entry, files={"item": method.files.stat(path)}))
        yield example


def _some(items: list[BatchItem], count: int) -> list[BatchItem]:
    """From each source in turn."""
    by_source = [[item for item in items if item.source == name] for name in dict.fromkeys(one.source for one in items)]
    return [item for turn in zip_longest(*by_source) for item in turn if item][:count]
