"""The labelled examples that probes are fitted on: never those of a recording that they are scored on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source

from ...data.corpus import BY_CONTENT, Example, Split
from ...data.entries import Entry
from ...data.packs import is_packed
from ...data.prepared import PreparedCache
from ...evaluation.fingerprints import recording
from ...seeds import seed_of
from .data import label_cells
from .spec import Spec

Lister = Callable[[Source], Iterable[Entry]]


def fitted_examples(spec: Spec, scored: Sequence[Split], entries: Lister, prepared: PreparedCache) -> list[Example]:
    """They follow from the spec and not from a checkpoint, so a baseline's probes are fitted on the same."""
    tested = {mark for split in scored for one in split.examples for mark in _marks(one)}
    listed = _of_own_splits(spec, scored, entries)
    if not listed:
        listed = [one for source in spec.data.train for one in _listed(source, entries) if not one.held_out]
    labelled = (one for one in listed if is_packed(one) or label_cells(one.fields, spec.data))
    examples: list[Example] = []
    for entry in sorted(labelled, key=lambda one: seed_of("probe", one.id)):
        found = prepared.examples(entry)[0]
        examples += [one for one in found if one.facts["labels"] and tested.isdisjoint(_marks(one))]
        prepared.pulse()
        if len(examples) >= spec.data.max_probe_examples:
            break
    return examples[: spec.data.max_probe_examples]


def _of_own_splits(spec: Spec, scored: Sequence[Split], entries: Lister) -> list[Entry]:
    """The `train` split of each source that is scored, if it comes with one."""
    uris, listed = {split.examples[0].entry.source for split in scored}, []
    for source in {one.uri: one for one in spec.evaluation.data or spec.data.validation or ()}.values():
        try:
            listed += _listed(source.model_copy(update={"split": "train"}), entries) if source.uri in uris else []
        except DataError as error:
            print(f"{source.name} gives the probes nothing to be fitted on: {error}", flush=True)
    return listed


def _listed(source: Source, entries: Lister) -> list[Entry]:
    return [replace(entry, source=source.uri) for entry in entries(source)]


def _marks(example: Example) -> list[object]:
    return [recording(example), *[example.group] * example.group.startswith(BY_CONTENT)]
