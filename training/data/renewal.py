"""A pinned corpus, brought up to date where a later version of the trainer reads a file otherwise than the run did."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from dalsegno.errors import DataError

from .corpus import Corpus, Example, Examples, Split
from .entries import Unusable
from .prepared import NoLongerUsable, PreparedCache

# By source and example: the facts that now describe its arrays, or why it cannot be used.
Changes = dict[tuple[str, str], dict[str, object] | str]
NAMED = 5  # examples in a note


def changes_of(prepared: PreparedCache, parts: Sequence[Example]) -> Changes:
    """Of the examples of one entry, which is prepared again if need be."""
    changes: Changes = {}
    kept = []
    for example in parts:
        try:
            prepared.ensure(example)
            kept.append(example)
        except NoLongerUsable as error:
            changes[_key(example)] = error.reason
    facts = {one.part: one.facts for one in prepared.examples(kept[0].entry)[0]} if kept else {}
    for example in kept:
        if any(example.facts.get(name, value) != value for name, value in facts[example.part].items()):
            changes[_key(example)] = facts[example.part]
    return changes


def renewed(corpus: Corpus, changes: Changes, admit: Callable[[Example, Split], Example]) -> tuple[Corpus, str]:
    """Each example stays on its side of the split. Also returns what happened, in words."""
    skipped, reread = list(corpus.skipped), []

    def renew(example: Example, split: Split) -> list[Example]:
        if (change := changes.get(_key(example))) is None:
            return [example]
        try:
            if not isinstance(change, Mapping):
                raise Unusable(change)
            example = admit(replace(example, facts=change), split)
        except Unusable as reason:
            skipped.append((example.id, str(reason)))
            return []
        reread.append(example.id)
        return [example]

    def side(splits: list[Split]) -> list[Split]:
        anew = []
        for split in splits:
            kept = (new for old in split.examples for new in renew(old, split))
            anew.append(Split(split.name, Examples(split.examples[0].entry.source, kept)))
        if splits and not any(split.examples for split in anew):
            raise DataError(f"{skipped[-1][0]} was usable when the run began, and now: {skipped[-1][1]}")
        return [split for split in anew if split.examples]

    result = Corpus(side(corpus.train), side(corpus.validation), skipped)
    dropped = [f"{what} ({why})" for what, why in skipped[len(corpus.skipped) :]]
    lists = {"it reads otherwise": reread, "it skips": dropped}
    told = "; ".join(f"{verb}: {_some(names)}" for verb, names in lists.items() if names)
    return result, f"this version does not take all the data as the run did, so batches and scores may differ; {told}"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")


def _key(example: Example) -> tuple[str, str]:
    return example.entry.source, example.id
