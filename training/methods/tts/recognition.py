"""Word errors, as Whisper hears them."""

from __future__ import annotations

import re
from typing import Any

import jiwer
import numpy as np
import torch

from dalsegno.errors import DataError
from dalsegno.spec.encoders import Encoder

from ...encoders.loading import load_model, load_processor
from ...media.audio import resample

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces between words, so each of their characters counts as one.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
SPARE_TOKENS = 16


def digits_apart(text: str) -> str:
    """Whisper writes the same spoken digits as '8652', '8, 6, 5, 2' or '8-6-5-2', and its rules spell a lone 1 out."""
    return re.sub(r"\d", r" \g<0> ", re.sub(r"(?<=\d)\.(?=\d)", " ", re.sub(r"\bone\b", "1", text)))


def word_errors(said: str, heard: str) -> tuple[int, int]:
    """The edits between two normalised texts, and the words in the first."""
    reference, hypothesis = (_UNSPACED.sub(r" \1 ", text).split() for text in (said, heard))
    if not reference:
        return 0, 0
    edits = jiwer.process_words(" ".join(reference), " ".join(hypothesis))
    return edits.substitutions + edits.deletions + edits.insertions, len(reference)


class Recognizer:
    def __init__(self, encoder: Encoder, language: str | None, device: torch.device, by_digit: bool = False) -> None:
        self._model = model = load_model(encoder, device, "WhisperForConditionalGeneration")
        self._processor = load_processor(encoder, "WhisperProcessor")
        self._language = language and language.lower()
        self._by_digit = by_digit
        self._prompt: dict[str, Any] = {}
        if getattr(model.generation_config, "is_multilingual", False):
            if self._language and f"<|{self._language}|>" not in model.generation_config.lang_to_id:
                raise DataError(f"evaluation.language: '{encoder.name}' knows no language '{language}'")
            self._prompt = {"task": "transcribe", "language": self._language}

    def errors(self, samples: np.ndarray, rate: int, text: str) -> tuple[int, int, str]:
        """The word errors, the words in `text`, and what was heard."""
        extractor, tokenizer = self._processor.feature_extractor, self._processor.tokenizer
        samples = resample(samples, rate, extractor.sampling_rate)
        # On noise Whisper can repeat itself without end, and one such clip would outweigh all the others.
        limit = min(2 * len(tokenizer.tokenize(text)) + SPARE_TOKENS, self._model.config.max_target_positions - 8)
        pieces = []
        for start in range(0, len(samples), extractor.n_samples):
            window = samples[start : start + extractor.n_samples]
            features = extractor(window, sampling_rate=extractor.sampling_rate, return_tensors="pt").input_features
            ids = self._model.generate(features.to(self._model.device), max_new_tokens=limit, **self._prompt)
            pieces.append(tokenizer.decode(ids[0], skip_special_tokens=True).strip())
        heard = " ".join(pieces)
        # Whisper's English rules also make "two" and "2" the same word.
        is_english = self._language == "en" if self._language else text.isascii()
        normalize = tokenizer.normalize if is_english else tokenizer.basic_normalize
        texts = map(normalize, (text, heard))
        return *word_errors(*(map(digits_apart, texts) if self._by_digit else texts)), heard
