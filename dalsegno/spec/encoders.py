"""Pretrained models that scores stand on, and which of them serve for what."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Use = Literal["audio", "text_audio", "speaker", "recognition", "image", "video"]

_WAVEFORM = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech-sat")
_IMAGE = ("dinov2", "vit", "resnet")
# As `model_type` in their config.json.
MODEL_TYPES: dict[Use, tuple[str, ...]] = {
    "audio": ("clap", "audio-spectrogram-transformer", "whisper", *_WAVEFORM),
    "text_audio": ("clap",),
    "speaker": (*_WAVEFORM, "whisper"),
    "recognition": ("whisper",),
    "image": _IMAGE,
    "video": ("videomae", "timesformer", *_IMAGE),
}


class Encoder(NamedTuple):
    field: str  # of the spec
    name: str  # a hub id, a folder or a URI
    use: Use

    def unfit(self, config: Any) -> str | None:
        """Why a model with this config.json cannot serve."""
        kind, known = config.get("model_type") if isinstance(config, Mapping) else None, MODEL_TYPES[self.use]
        if kind in known:
            return None
        what = f"is a {kind!s:.60} model" if kind else "has no model_type in its config.json"
        return f"'{self.name}' {what}, and this takes one of {', '.join(known)}"
