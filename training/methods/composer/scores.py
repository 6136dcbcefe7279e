"""An evaluation: how likely the held-out pieces are, and how the model's own pieces compare with them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch

from dalsegno.errors import DataError

from ...data.corpus import Corpus, Example, Split
from ...engine.feed import map_tensors
from ...evaluation.scores import Gallery, Report
from ...seeds import generator, seed_of
from .baselines import Bigram, CopyFinder
from .batches import Passage, collate
from .data import Shelf
from .inference import Composer, Piece
from .measures import measure
from .objective import token_losses
from .spec import Spec
from .vocabulary import SEP
from .windows import cut_out


class Held(NamedTuple):
    """A held-out piece."""

    source: str
    piece: Example

    @property
    def id(self) -> str:
        return f"{self.source}/{self.piece.id}"

    @property
    def caption(self) -> str:
        return self.piece.entry.fields.get("caption", "")


class Measured(NamedTuple):
    """The opening of a held-out piece, or what the model composed in its place."""

    tokens: np.ndarray
    held: Held
    example: str
    part: str  # of the scores' names


class Evaluation:
    def __init__(self, spec: Spec, composer: Composer, shelf: Shelf, report: Report) -> None:
        self._spec, self._composer, self._shelf, self._report = spec, composer, shelf, report
        self._vocabulary = shelf.vocabulary

    def run(self, corpus: Corpus) -> None:
        held = _held_out(corpus)
        for one, stranger in self._report.share(zip(held, _strangers(held), strict=True)):
            self._likelihood(one, stranger, by_source=len(corpus.validation) > 1)

        count = max(self._spec.samples.scored, self._spec.samples.count)
        pieces = self._report.map(lambda turn: self._compose(*turn), enumerate(islice(cycle(held), count)))
        pieces += [Measured(next(self._shelf.windows(one.piece)), one, one.id, "/held_out") for one in held[:count]]
        for piece in pieces:
            for score, value in measure(piece.tokens, self._vocabulary, piece.held.caption).items():
                self._add(score, value, piece)
        try:
            self._against_training(corpus.train, held, pieces)
        except (DataError, FileNotFoundError) as error:
            print(
                f"bigram_nll_per_note and longest_copy need the training files, and are left out: {error}", flush=True
            )

    def _likelihood(self, one: Held, stranger: Held | None, by_source: bool) -> None:
        windows = list(self._shelf.windows(one.piece))
        nll = sum(losses.sum() for losses in self._losses(windows, one))
        notes = self._notes(windows)
        for score in ("nll_per_note", f"nll_per_note/{one.source}")[: 1 + by_source]:
            self._add_ratio(score, nll, notes, one)
        self._add_ratio("nll_per_token", nll, sum(len(window) - 1 for window in windows), one)
        if stranger:
            misled = sum(losses.sum() for losses in self._losses(windows, stranger))
            self._add_ratio("caption_gain", misled - nll, notes, one)
        if self._spec.model.target == "infill":
            rng = generator("infill", one.piece.group)
            cut = (cut_out(window, self._spec.objective.infill_bars, rng) for window in windows)
            asked = [example for example in cut if SEP in example]
            starts = [example.tolist().index(SEP) for example in asked]
            nll = sum(losses[start:].sum() for losses, start in zip(self._losses(asked, one), starts, strict=True))
            answers = [example[start:] for example, start in zip(asked, starts, strict=True)]
            self._add_ratio("infill_nll_per_note", nll, self._notes(answers), one)

    def _losses(self, examples: Sequence[np.ndarray], captioned_as: Held) -> Iterator[np.ndarray]:
        """For each example, the NLL of each token after its first."""
        network, size = self._composer.network, self._spec.train.micro_batch_size
        caption = self._shelf.caption(captioned_as.piece)
        for start in range(0, len(examples), size):
            batch = collate(
                [[Passage(example, caption)] for example in examples[start : start + size]], self._vocabulary
            )
            inputs, targets = map_tensors(batch, lambda tensor: tensor.to(network.head.weight.device))
            yield from token_losses(network(inputs), targets).nll.to("cpu", torch.float64).numpy()
            self._report.pulse()

    def _compose(self, number: int, one: Held) -> Measured:
        piece = _compose(self._spec, self._composer, number, one, self._report)
        if self._report.wants_outputs:
            example = {"path": next(iter(one.piece.entry.files.values())).uri, "caption": one.caption}
            output = {"notes": _note_table(piece), "tokens": piece.tokens, "midi": piece.score.dumps_midi()}
            self._report.add_output(example, output, name=f"piece-{number + 1}", file=f"piece-{number + 1}")
        return Measured(
            np.array([self._vocabulary.ids[token] for token in piece.tokens]), one, f"piece-{number + 1}", ""
        )

    def _against_training(self, splits: Sequence[Split], held: Sequence[Held], pieces: Sequence[Measured]) -> None:
        known = (piece for split in splits for piece in split.examples)
        bigram, copies = Bigram(len(self._vocabulary)), CopyFinder([piece.tokens for piece in pieces], self._vocabulary)
        most = self._spec.samples.reference_files or sum(len(split.examples) for split in splits)
        for example in nsmallest(most, known, lambda one: seed_of("known", one.group)):
            copies.search(self._shelf.tokens(example))
            for window in self._shelf.windows(example):
                bigram.count(window)
            self._report.pulse()
        for piece, longest in zip(pieces, copies.longest, strict=True):
            self._add("longest_copy", longest, piece)
        table = bigram.nll()
        for one in held:
            windows = list(self._shelf.windows(one.piece))
            nll = sum(table[window[:-1], window[1:]].sum() for window in windows)
            self._add_ratio("bigram_nll_per_note", nll, self._notes(windows), one)

    def _notes(self, examples: Sequence[np.ndarray]) -> int:
        return sum(int(self._vocabulary.is_note[example].sum()) for example in examples)

    def _add(self, score: str, value: float, piece: Measured) -> None:
        self._report.add(score + piece.part, value, example=piece.example, file=piece.example)

    def _add_ratio(self, score: str, total: float, count: int, one: Held) -> None:
        self._report.add(score, total / max(count, 1), example=one.id, file=one.piece.group, weight=count)


def render(spec: Spec, composer: Composer, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
    held = _held_out(corpus)
    for number in numbers:
        _compose(spec, composer, number, held[number % len(held)], gallery)


def _held_out(corpus: Corpus) -> list[Held]:
    held = (Held(split.name, piece) for split in corpus.validation for piece in split.examples)
    return sorted(held, key=lambda one: seed_of("held out", one.piece.group, one.id))


def _compose(spec: Spec, composer: Composer, number: int, one: Held, gallery: Gallery) -> Piece:
    piece = composer.compose(one.caption, max_tokens=spec.example_tokens, seed=number)
    if number < spec.samples.count:
        for suffix in (".mid", ".png", ".wav"):
            piece.save(gallery.sample(f"piece-{number + 1}{suffix}", one.caption or None))
    gallery.pulse()
    return piece


def _note_table(piece: Piece) -> np.ndarray:  # -> [notes, (start, length, pitch, velocity, program)]
    """In quarter notes, by their starts. Drums have the program -1."""
    quarter = piece.score.ticks_per_quarter
    rows = [
        (
            note.time / quarter,
            note.duration / quarter,
            note.pitch,
            note.velocity,
            -1 if track.is_drum else track.program,
        )
        for track in piece.score.tracks
        for note in track.notes
    ]
    return np.array(sorted(rows), float).reshape(-1, 5)


def _strangers(held: Sequence[Held]) -> Iterator[Held | None]:
    """For each piece, the next in the shuffled list that is another piece and has another caption."""
    for number, one in enumerate(held):
        others = (held[(number + step) % len(held)] for step in range(1, len(held) if one.caption else 0))
        yield next((o for o in others if o.caption != one.caption and o.piece.group != one.piece.group), None)
