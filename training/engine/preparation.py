"""From sources to a pinned corpus, with the work spread over all ranks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from dalsegno.errors import DataError
from dalsegno.journal import Preparing
from dalsegno.spec.run import Source

from ..data.corpus import Corpus, Example, Split, hold_out
from ..data.entries import Entry, Unusable
from ..data.files import File
from ..data.prepared import Outcome
from .method import AnyMethod
from .reporting import Reporter
from .world import World

T = TypeVar("T")
R = TypeVar("R")
WINDOW = 1024  # tasks handed to the threads at a time


class Preparation:
    def __init__(self, method: AnyMethod, world: World, reporter: Reporter) -> None:
        self._method, self._world, self._reporter = method, world, reporter
        self._data = method.spec.data

    def corpus(self) -> Corpus:
        train, skipped = self.splits("data.train", self._data.train)
        if self._data.validation:
            validation, also_skipped = self.splits("data.validation", self._data.validation)
            return Corpus(train, validation, skipped + also_skipped)
        train, validation = hold_out(train, self._data.validation_share, self._data.max_validation_files)
        if not (train and validation):
            raise DataError("data.train: one file cannot be split for validation; add more, or set data.validation")
        return Corpus(train, validation, skipped)

    def splits(self, field: str, sources: Sequence[Source]) -> tuple[list[Split], list[tuple[str, str]]]:
        splits, skipped = [], []
        for source in sources:
            try:
                examples, unusable = self._prepare(source)
            except (DataError, PermissionError) as error:
                raise DataError(f"{field}: {error}") from error
            splits.append(Split(str(source.name), examples))
            skipped += unusable
        return splits, skipped

    def stage(self, examples: Iterable[Example]) -> None:
        """Check that this node has the very files that the run pinned, and prepare what its cache lacks."""
        examples, world = list(examples), self._world
        files = list(dict.fromkeys(file for example in examples for file in example.entry.files.values()))
        self._each(self._verify, files[world.local_rank :: world.local_size], world.local_size)
        with_arrays = list({(e.entry.id, *e.entry.files.values()): e for e in examples if e.has_arrays}.values())
        self._each(self._method.prepared.ensure, with_arrays[world.local_rank :: world.local_size], world.local_size)
        world.barrier()

    def _verify(self, pinned: File) -> None:
        try:
            found = self._method.files.stat(pinned.uri)
        except FileNotFoundError:
            raise DataError(f"'{pinned.uri}' is part of this run's data and is missing; put it back") from None
        if found != pinned:
            raise DataError(
                f"'{pinned.uri}' has changed since this run indexed it, in size or modification time; restore it "
                "or submit a new run (copies on other nodes must keep their times, as with rsync -a)"
            )

    def _prepare(self, source: Source) -> tuple[list[Example], list[tuple[str, str]]]:
        world = self._world
        entries: list[Entry] = world.from_first(lambda: list(self._method.entries(source)))
        by_rank = world.gather(self._each(partial(self._admit, source), entries[world.rank :: world.size], world.size))
        outcomes = [by_rank[number % world.size][number // world.size] for number in range(len(entries))]
        examples = [example for found, _ in outcomes for example in found]
        skipped = [one for _, unusable in outcomes for one in unusable]
        if world.rank == 0:
            for what, why in skipped:
                print(f"skipped {what}: {why}", flush=True)
        total = len(examples) + len(skipped)
        if not examples or len(skipped) > max(1, self._data.max_skipped_share * total):
            some = "".join(f"\n  {what}: {why}" for what, why in skipped[:5])
            allowed = f", more than data.max_skipped_share ({self._data.max_skipped_share:g})" if examples else ""
            raise DataError(f"{len(skipped)} of {total} in '{source.uri}' cannot be used{allowed}{some}")
        return examples, skipped

    def _admit(self, source: Source, entry: Entry) -> Outcome:
        prepared, skipped = self._method.prepared.examples(entry)
        admitted = []
        for example in prepared:
            try:
                admitted.append(self._method.admit(example, source))
            except Unusable as reason:
                skipped.append((example.id if example.part else str(entry), str(reason)))
        return admitted, skipped

    def _each(self, work: Callable[[T], R], tasks: Sequence[T], ranks: int) -> list[R]:
        """This rank's share of the work. Progress is estimated from rank 0's."""
        results: list[R] = []
        told = time.monotonic()
        with ThreadPoolExecutor(self._method.spec.train.loader_workers, "prepare") as threads:
            for start in range(0, len(tasks), WINDOW):
                for result in threads.map(work, tasks[start : start + WINDOW]):
                    results.append(result)
                    self._reporter.pulse()
                    if self._world.rank == 0 and time.monotonic() - told > 1:
                        told = time.monotonic()
                        self._reporter.write(Preparing(done=len(results) * ranks, total=len(tasks) * ranks))
        return results
