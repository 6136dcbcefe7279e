"""Text as ids: its UTF-8 bytes, or a transformers tokenizer that then travels with the model."""

from __future__ import annotations

import unicodedata
from pathlib import Path
from typing import Any

from dalsegno.errors import DataError

from .options import Text as Options
from .pretrained import loading

FOLDER = "tokenizer"


class Tokenizer:
    def __init__(self, options: Options, assets: Path) -> None:
        self._copy = assets / FOLDER
        self._pretrained: Any = None
        if name := str(self._copy) if self._copy.is_dir() else options.tokenizer:
            with loading("model.text.tokenizer", name) as place:
                from transformers import AutoTokenizer

                self._pretrained = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
            if (size := len(self._pretrained)) >= options.vocabulary:
                raise DataError(f"model.text.vocabulary: the tokenizer's ids and padding need {size + 1} or more")

    def keep(self) -> None:
        if self._pretrained is not None and not self._copy.is_dir():
            self._pretrained.save_pretrained(self._copy)

    def encode(self, text: str) -> list[int]:
        text = unicodedata.normalize("NFC", text)  # an accent is the same however it was typed
        if self._pretrained is None:
            return list(text.encode(errors="replace"))
        return self._pretrained.encode(text, add_special_tokens=False, verbose=False)
