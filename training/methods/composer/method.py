"""composer, as the engine sees it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.errors import DataError
from dalsegno.spec.sections import Source

from ...data.corpus import Corpus, Split
from ...data.entries import Entry, Prepared
from ...data.splits import purpose_of
from ...engine.method import Method, Size
from ...evaluation.scores import Gallery, Report
from ...parallel.compiling import one_and_several
from ...seeds import seed_of
from . import data
from .batches import Batch
from .inference import Composer
from .model import Network, initialize
from .objective import token_losses
from .scores import Evaluation, render
from .spec import Spec
from .text import TextEncoder
from .vocabulary import PAD, Vocabulary, vocabulary_of

TOKENIZER_FILE = "tokenizer.json"  # for MidiTok; it holds the settings, and not the ids that follow from them
VOCABULARY_FILE = "vocabulary.json"
EMPTY_PROMPT_FILE = "empty_prompt.npy"  # gives the text encoder's width, and tells it from any other
PREPARATION = 1  # raise it when a file would get other tokens, so that caches are not used


class MidiComposer(Method[Spec, Network, Batch]):
    Spec = Spec
    is_built_empty = True
    prepared_by = ("data.py", "midi.py", "pedal.py", "text.py", "vocabulary.py", "windows.py", "media/midi*.py")
    counters = ("tokens", "notes")

    @cached_property
    def _text(self) -> TextEncoder | None:
        return TextEncoder(self.spec.model, self.files, self.device) if self.spec.model.target == "text" else None

    @property
    def _vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.spec.model.vocabulary)

    def entries(self, source: Source) -> Iterable[Entry]:
        captions = self.spec.data.caption_column if self._text else None
        return data.list_pieces(self.files, self.readable(source), purpose_of(self.spec, source), captions)

    def comparison_key(self) -> Any:
        return [*super().comparison_key(), self.spec.example_tokens]  # each window repeats a bar's opening tokens

    def preparation_settings(self) -> Any:
        lengthens = ["lengthen"] * (self.spec.model.vocabulary.pedal == "lengthen")  # which no token's name shows
        return [PREPARATION, seed_of(*self._vocabulary.names, *lengthens), self._text and self._text.settings]

    def prepare(self, entry: Entry) -> Iterable[Prepared]:
        return [data.prepare_piece(self.files, entry, self._text, self._vocabulary)]

    def fit(self, corpus: Corpus) -> None:
        if not (self.assets / VOCABULARY_FILE).exists():
            self._vocabulary.tokenizer.save(self.assets / TOKENIZER_FILE)
            (self.assets / VOCABULARY_FILE).write_text(json.dumps(self._vocabulary.names))
        if self._text:
            np.save(self.assets / EMPTY_PROMPT_FILE, self._text(""))
        held = {piece.group for split in corpus.validation for piece in split.examples}
        known = held.intersection(piece.group for split in corpus.train for piece in split.examples)
        if leaked := [piece.id for split in corpus.validation for piece in split.examples if piece.group in known]:
            print(f"data.validation: {len(leaked)} of its pieces, such as {leaked[0]}, are also trained on", flush=True)

    def datasets(self, splits: Sequence[Split], training: bool) -> list[data.Passages]:
        shelf = self._shelf()
        if shelf.text:
            shelf.text.unload()  # all captions are in the cache by now
        return [data.Passages(self.spec, shelf, split, self.source(split).weight, training) for split in splits]

    def _shelf(self) -> data.Shelf:
        return data.Shelf(self.prepared, self._checked_text(), self.spec.music_tokens, self._vocabulary)

    def _checked_text(self) -> TextEncoder | None:
        """Checkpoints only name their encoder, and what goes by that name can change."""
        if self._text:
            now, then = self._text(""), np.load(self.assets / EMPTY_PROMPT_FILE)
            if now.shape != then.shape or not np.allclose(now, then, rtol=0.02, atol=0.02 * np.abs(then).mean()):
                name = self.spec.model.text_encoder
                raise DataError(f"model.text_encoder: '{name}' is no longer the encoder that this model was trained on")
        return self._text

    def build(self) -> Network:
        if json.loads((self.assets / VOCABULARY_FILE).read_text()) != self._vocabulary.names:
            raise DataError("this model's tokens are numbered otherwise; use the MidiTok that it was trained with")
        return Network(self.spec.model, np.load(self.assets / EMPTY_PROMPT_FILE).shape[1] if self._text else None)

    def blocks(self, model: Network) -> Sequence[nn.Module]:
        return list(model.blocks)

    def initialize(self, name: str, module: nn.Module) -> None:
        initialize(name, module, self.spec.model)

    def is_optional(self, name: str) -> bool:
        return "text" in name.split(".")  # a model may start from one of another target

    @property
    def terms(self) -> Mapping[str, float]:
        return {"loss": 1.0, "nll_per_token": 0.0, "nll_per_note": 0.0}

    def counts(self, batch: Batch) -> Mapping[str, float]:
        targets = batch.targets.numpy()
        tokens, notes = int((targets != PAD).sum()), int(self._vocabulary.is_note[targets].sum())
        return {"loss": tokens, "nll_per_token": tokens, "nll_per_note": notes, "tokens": tokens, "notes": notes}

    def size(self, batch: Batch) -> Size:
        owners = batch.inputs.owners
        return Size(len(batch.targets) if owners is None else int(owners.amax(1).sum()), batch.targets.numel())

    def variants(self, batch: Batch) -> Sequence[Batch]:
        if not self.spec.data.packing:
            return [batch]
        return [
            rows._replace(inputs=rows.inputs._replace(owners=owners))
            for rows in one_and_several(batch)
            for owners in (None, torch.ones_like(rows.targets))
        ]

    def sums(self, model: Network, batch: Batch) -> Mapping[str, Tensor]:
        losses = token_losses(model(batch.inputs), batch.targets, self.spec.objective.label_smoothing)
        nll = losses.nll.sum()
        return {"loss": losses.divergence.sum(), "nll_per_token": nll, "nll_per_note": nll}

    def evaluate(self, model: Network, corpus: Corpus, report: Report) -> None:
        Evaluation(self.spec, self.inference(model), self._shelf(), report).run(corpus)

    def render(self, model: Network, corpus: Corpus, gallery: Gallery, numbers: range) -> None:
        render(self.spec, self.inference(model), corpus, gallery, numbers)

    def inference(self, model: Network) -> Composer:
        return Composer(model, self.spec, self._checked_text())


METHOD = MidiComposer
