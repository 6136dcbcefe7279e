"""Pieces from folders and manifests, and the examples that are cut from them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source

from ...data.columns import Columns
from ...data.corpus import BY_CONTENT, Example, Split
from ...data.datasets import Dataset, Plan, Slot, Taken, abridged
from ...data.entries import PATH_COLUMNS, Entry, Prepared, Unusable
from ...data.files import Files
from ...data.listing import Listing, Wanted
from ...data.prepared import PreparedCache
from ...data.sources import list_source
from ...data.splits import Purpose
from ...data.tables import column_name
from ...seeds import generator
from . import windows
from .augmentation import augment
from .batches import Batch, Passage, collate, pack, tighten
from .midi import MIDI_SUFFIXES, read_midi
from .spec import Spec
from .text import TextEncoder
from .vocabulary import Kind, Vocabulary

MIDI_COLUMNS = ("path", "location", "midi", "midi_filename", *PATH_COLUMNS)


def list_pieces(files: Files, source: Source, purpose: Purpose, caption_column: str | None) -> Listing:
    """With a `caption_column`, the entries that have a caption hold it as their one field."""
    columns = Columns({"midi": MIDI_COLUMNS}, {"caption": (column_name(caption_column),)} if caption_column else {})

    def tidied(entry: Entry) -> Entry:
        if entry.fields:
            if not isinstance(caption := entry.fields["caption"], str):
                raise DataError(f"{entry.where}: {caption_column} should be text, not {caption!r:.60}")
            entry.fields["caption"] = " ".join(caption.split())
        return entry

    listing = list_source(files, source, purpose, Wanted(columns, MIDI_SUFFIXES)).amended(tidied)
    if caption_column and not any(entry.fields for entry in listing):
        raise DataError(
            f"the text target needs captions, and no row of '{source.uri}' has a '{caption_column}'; "
            "add them, name their column in data.caption_column, or set model.target to unconditional"
        )
    return listing


def prepare_piece(files: Files, entry: Entry, text: TextEncoder | None, vocabulary: Vocabulary) -> Prepared:
    file = entry.file("midi")
    if text and "caption" not in entry.fields:
        raise Unusable("it has no caption")
    with files.open(file) as stream:
        tokens = windows.without_leading_silence(read_midi(stream, vocabulary), vocabulary)
    # A hash of the tokens, not of the bytes: copies often differ in their track names or ticks.
    content = BY_CONTENT + hashlib.sha256(tokens.tobytes()).hexdigest()[:24]
    arrays = {"tokens": tokens, "bars": vocabulary.places(tokens, Kind.BAR).astype(np.uint32)}
    if text:
        arrays["caption"] = text.encode(entry.fields["caption"])
    return Prepared({"tokens": len(tokens)}, arrays, group=content)


class Shelf(NamedTuple):
    """Reads prepared pieces, in windows of at most `room` of their tokens."""

    cache: PreparedCache
    text: TextEncoder | None
    room: int
    vocabulary: Vocabulary

    def tokens(self, piece: Example) -> np.ndarray:
        return self.cache.array(piece, "tokens")

    def caption(self, piece: Example | None) -> np.ndarray | None:
        """Encoded, for the text target. For no piece it is the empty prompt."""
        if self.text is None:
            return None
        return self.cache.array(piece, "caption") if piece else self.text("")

    def cut_points(self, piece: Example) -> np.ndarray:
        return windows.cut_points(self.cache.array(piece, "bars").astype(int), piece.facts["tokens"], self.room)

    def spans(self, piece: Example) -> list[tuple[int, int]]:
        if piece.facts["tokens"] <= self.room:
            return [(0, piece.facts["tokens"])]
        return windows.consecutive(self.cut_points(piece), self.room)

    def windows(self, piece: Example) -> Iterator[np.ndarray]:
        tokens = self.tokens(piece)
        return (windows.excerpt(tokens, start, stop, self.vocabulary) for start, stop in self.spans(piece))


class Passages(Dataset[Batch]):
    """An item is a window of a piece. A piece has as many crops as it takes to cover it."""

    def __init__(self, spec: Spec, shelf: Shelf, split: Split, weight: float | None, training: bool) -> None:
        super().__init__(split.name, weight, spec.train.micro_batch_size)
        self._spec, self._shelf, self._pieces = spec, shelf, split.examples
        self._crops = training and spec.data.cut == "crops"
        self._packs = training and spec.data.packing
        spans = ((number, *span) for number, piece in enumerate(self._pieces) for span in self._spans(piece))
        self._items = np.fromiter(spans, (np.int32, 3))  # [items, (piece, start, stop)]
        if training:
            self._items = self._chosen(self._items)
        # No example is longer than this, whatever is drawn for it, so packing can be planned in advance.
        self._sizes = self._items[:, 2] - self._items[:, 1] + spec.example_tokens - spec.music_tokens

    def __len__(self) -> int:
        return len(self._items)

    def plan(self, order: np.ndarray) -> Plan:
        if not self._packs:
            return super().plan(order)
        return [order[sorted(index for row in rows for index in row)] for rows in self._pack(order)]  # type: ignore[misc]

    def load(self, items: Sequence[int], slot: Slot) -> Batch:
        passages = [self._passage(item, slot) for item in items]
        if not self._packs:
            return collate([[passage] for passage in passages], self._shelf.vocabulary)
        (rows,) = self._pack(np.array(items))
        return collate(
            tighten([[passages[index] for index in row] for row in rows], self._spec.model.width),
            self._shelf.vocabulary,
        )

    def _pack(self, items: np.ndarray) -> Iterator[list[list[int]]]:
        return pack(self._sizes[items].tolist(), self.batch_size, self._spec.model.sequence_length)

    def _spans(self, piece: Example) -> list[tuple[int, int]]:
        if not self._crops:
            return self._shelf.spans(piece)
        length, room = piece.facts["tokens"], self._shelf.room
        return [(0, min(length, room))] * -(-length // room)

    def _chosen(self, items: np.ndarray) -> np.ndarray:
        options = self._spec.data
        kept = items[items[:, 2] - items[:, 1] >= options.min_tokens]
        if not len(kept):
            raise DataError(f"data.min_tokens: no example of '{self.name}' has {options.min_tokens} tokens; lower it")
        if len(kept) < len(items):
            print(
                f"{self.name}: {len(items) - len(kept)} of {len(items)} examples are under data.min_tokens", flush=True
            )
        if options.max_examples and len(kept) > options.max_examples:
            kept = kept[np.sort(generator("examples").permutation(len(kept))[: options.max_examples])]
        return kept

    def _passage(self, item: int, slot: Slot) -> Passage:
        spec, shelf, rng = self._spec, self._shelf, slot.rng
        number, start, stop = self._items[item].tolist()
        piece = self._pieces[number]
        if self._crops:
            start, stop = windows.random_crop(shelf.cut_points(piece), shelf.room, rng)
        tokens = windows.excerpt(shelf.tokens(piece), start, stop, shelf.vocabulary)
        captioned = shelf.text is not None and not (slot.training and rng.random() < spec.objective.prompt_dropout)
        if slot.training:
            tokens = augment(tokens, spec.data.augment, captioned, rng, shelf.vocabulary)
        if spec.model.target == "infill" and rng.random() < spec.objective.infill_share:
            tokens = windows.cut_out(tokens, spec.objective.infill_bars, rng)
        if slot.taken is not None:
            caption = piece.entry.fields["caption"] if captioned else None
            uri = piece.entry.files["midi"].uri
            decoded = partial(_in_words, tokens, caption, shelf.vocabulary)
            slot.taken.append(Taken(piece.id, uri, start, stop - start, "tokens", decoded))
        return Passage(tokens, shelf.caption(piece if captioned else None))


def _in_words(tokens: np.ndarray, caption: str | None, vocabulary: Vocabulary) -> str:
    words = abridged(" ".join(vocabulary.names[token].removesuffix("_None") for token in tokens))
    return f"{len(tokens)} tokens: {words}" + (f"; caption {abridged(caption)!r}" if caption else "")
