"""A small generated corpus: four-bar tunes whose captions name their tempo, rhythm, instrument and key."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from symusic import Note, Score, Tempo, Track
from symusic.core import ScoreTick

from ...seeds import generator, seed_of
from .measures import SCALES

PIECES, BARS, EIGHTH = 400, 4, 240
TONICS = {"C": 60, "D": 62, "E": 64, "F": 65, "G": 55, "A": 57}
TEMPOS = {"slow": 60, "moderate": 105, "fast": 150}
RHYTHMS = {"steady": (2, 2, 2, 2), "dotted": (3, 1, 3, 1), "syncopated": (1, 2, 2, 3), "calm": (4, 2, 2)}  # in eighths
INSTRUMENTS = {"piano": 0, "guitar": 24, "violin": 40, "flute": 73}
DEGREE_ODDS = (0.3, 0.08, 0.22, 0.08, 0.22, 0.05, 0.05)  # mostly the tonic chord, so that the key can be heard


def _tune(rng: np.random.Generator) -> tuple[ScoreTick, str]:
    tonic, mode, pace, rhythm, instrument = (
        str(rng.choice(list(words))) for words in (TONICS, SCALES, TEMPOS, RHYTHMS, INSTRUMENTS)
    )
    lengths = EIGHTH * np.tile(RHYTHMS[rhythm], BARS)
    pitches = TONICS[tonic] + rng.choice(SCALES[mode], len(lengths), p=DEGREE_ODDS)
    pitches[[0, -1]] = TONICS[tonic]
    track = Track(instrument, INSTRUMENTS[instrument])
    for start, length, pitch in zip(np.cumsum(lengths) - lengths, lengths, pitches, strict=True):
        track.notes.append(Note(int(start), int(length), int(pitch), 79 if start % (8 * EIGHTH) else 103))
    score = Score(2 * EIGHTH)
    score.tempos.append(Tempo(0, TEMPOS[pace]))
    score.tracks.append(track)
    return score, f"A {pace} {instrument} tune in {tonic} {mode}, with a {rhythm} rhythm."


def _write_text_encoder(folder: Path, captions: list[str]) -> None:
    """An untrained T5 that knows only the captions' words. It tells them apart, and it needs no download."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast, T5Config, T5EncoderModel
    from transformers.utils import logging

    words = Tokenizer(models.WordLevel(unk_token="<unk>"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    words.train_from_iterator(
        captions, trainers.WordLevelTrainer(special_tokens=["<pad>", "</s>", "<unk>"], show_progress=False)
    )
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    config = T5Config(vocab_size=words.get_vocab_size(), d_model=64, d_kv=16, d_ff=64, num_layers=1, num_heads=4)
    logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of("text encoder"))
        T5EncoderModel(config).save_pretrained(folder)


def write(folder: Path) -> dict[str, dict[str, Any]]:
    """Write the data, and return the specs that train on it, by file name and in order."""
    (folder / "midi").mkdir(parents=True)
    captions = {}
    for number in range(PIECES):
        path = f"midi/tune-{number:03d}.mid"
        score, captions[path] = _tune(generator("tune", number))
        (folder / path).write_bytes(score.dumps_midi())
    rows = (json.dumps({"path": path, "caption": caption}) + "\n" for path, caption in captions.items())
    (folder / "captions.jsonl").write_text("".join(rows))
    _write_text_encoder(folder / "text-encoder", list(captions.values()))
    model = {"target": "text", "text_encoder": "./text-encoder"}
    return {"run.yaml": {"name": "first-composer", "data": {"train": "captions.jsonl"}, "model": model}}
