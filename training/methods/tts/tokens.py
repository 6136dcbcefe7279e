"""Text as tokens, and the two orders in which text and audio share a sequence."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from dalsegno.errors import DataError

from .spec import Layout

# The markers are ordinary text to a release's tokenizer: "text", "speech for the text" and "streaming synthesis".
MARKERS = ("[文本]", "[文本对应语音]", "[流式语音合成]")
CONTROLS = ("<|audio_gen_start|>", "<|audio_gen_span|>", "<|audio_gen_end|>", "<|text_cond_end|>")
END_OF_TEXT = "<|endoftext|>"
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff]")  # control codes and lone surrogates


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, eos_token: str) -> None:
        self._tokenizer = tokenizer
        names = (*CONTROLS, eos_token)
        self._controls = {token: name for name in names if (token := tokenizer.token_to_id(name)) is not None}
        if absent := [name for name in names if name not in self._controls.values()]:
            raise DataError(f"the model's tokenizer lacks the token {absent[0]}")
        self._start, self.audio, self._end, self._text_end, self.eos = self._controls
        self._text_marker, self._speech_marker, self._stream_marker = map(self.encode, MARKERS)

    @classmethod
    def of_bytes(cls) -> Vocabulary:
        """One token for each byte of UTF-8. It needs no fitting, and no later text can be unknown to it."""
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.add_special_tokens([*MARKERS, *CONTROLS, END_OF_TEXT])
        return cls(tokenizer, END_OF_TEXT)

    @classmethod
    def from_folder(cls, folder: Path) -> Vocabulary:
        from transformers import AutoTokenizer

        try:
            loaded = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        except Exception as error:  # the tokenizers library raises bare Exceptions
            raise DataError(f"the model's tokenizer files cannot be read: {error}") from None
        # Unlike its wrapper, the backend can be used by several threads at once.
        tokenizer = loaded.backend_tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return cls(tokenizer, str(loaded.eos_token))

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        """Raises ValueError for text that is damaged or would break a layout."""
        if stray := _NOT_TEXT.search(text):
            raise ValueError(f"the text holds U+{ord(stray[0]):04X}, which is no printable character")
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        if control := next((self._controls[token] for token in ids if token in self._controls), None):
            raise ValueError(f"the text holds the model's own token {control}")
        return ids

    def lay_out(self, layout: Layout, text: Sequence[int], patches: int) -> list[int]:
        """The language model's input, with an audio token for each patch. Interleaving needs a patch a token.

        The makers' sequence goes on with an EOS, but that is only ever a label, and is not scored.
        """
        if layout == "basic":
            return [*self._text_marker, *text, *self._speech_marker, self._start, *[self.audio] * patches, self._end]
        pairs = [token for word in text for token in (word, self.audio)]
        return [*self._stream_marker, *pairs, self._text_end, *[self.audio] * (patches - len(text)), self._end]
