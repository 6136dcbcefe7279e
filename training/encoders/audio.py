"""Sound as vectors."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu

from dalsegno.spec.encoders import Encoder

from ..media.audio import resample
from .loading import load_model, load_processor, settings_of

_HEARD_SECONDS = {"clap": 10, "audio-spectrogram-transformer": 10}  # by those that give one vector for all of it
LONGEST_SECONDS = 30  # that the others are given at once
SHORTEST_SECONDS = 0.5  # less is padded with silence, since a speaker model's convolutions span a third of a second


class AudioEncoder:
    """Samples may have any rate. Of two axes the shorter is the channels, which are averaged."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        config = settings_of(encoder)
        self._has_speaker_head = any(name.endswith("ForXVector") for name in config.get("architectures") or ())
        self._model = load_model(encoder, device, "AutoModelForAudioXVector" if self._has_speaker_head else "AutoModel")
        self._extractor = load_processor(encoder, "AutoFeatureExtractor")
        self._encoder, self._device, self._kind = encoder, device, config["model_type"]
        self._rate: int = self._extractor.sampling_rate

    def vectors(self, samples: np.ndarray, rate: int, seconds: float | None = None) -> np.ndarray:  # [windows, width]
        """One for each of the equal windows that are nearest to `seconds` long."""
        samples, heard = self._mono(samples, rate), _HEARD_SECONDS.get(self._kind)
        count = max(1, round(len(samples) / self._rate / (seconds or heard or 1)))
        if heard or self._has_speaker_head:
            windows = [self._rows(window) for window in np.array_split(samples, count)]
        else:  # frames are averaged afterwards, so that each has heard its neighbours
            frames = self._rows(samples)
            windows = np.array_split(frames, min(count, len(frames)))
        return np.stack([window.mean(0) for window in windows])

    def vector(self, samples: np.ndarray, rate: int) -> np.ndarray:  # [width]
        """One for the whole clip. Of a speaker model, that is its x-vector."""
        return self._rows(self._mono(samples, rate)).mean(0)

    @torch.no_grad()
    def text_vector(self, text: str) -> np.ndarray:
        """For CLAP, which puts texts in the space of sounds."""
        most = self._model.config.text_config.max_position_embeddings - 2  # its positions start after the padding's
        tokenizer = load_processor(self._encoder, "AutoTokenizer")
        tokens = tokenizer(text, truncation=True, max_length=most, return_tensors="pt").to(self._device)
        return self._model.get_text_features(**tokens).pooler_output[0].numpy(force=True).astype(np.float64)

    def _mono(self, samples: np.ndarray, rate: int) -> np.ndarray:
        if samples.ndim == 2:
            samples = samples.mean(int(np.argmin(samples.shape)))
        return resample(np.ascontiguousarray(samples, np.float32), rate, self._rate)

    @torch.no_grad()
    def _rows(self, samples: np.ndarray) -> np.ndarray:  # -> [frames or pieces, width]
        """CLAP would crop a long clip at random and the others would cut it, so it goes in equal pieces."""
        longest = _HEARD_SECONDS.get(self._kind, LONGEST_SECONDS) * self._rate
        samples = np.pad(samples, (0, max(0, int(SHORTEST_SECONDS * self._rate) - len(samples))))
        pieces = np.array_split(samples, math.ceil(len(samples) / longest))
        return torch.cat([self._encode(piece) for piece in pieces]).numpy(force=True).astype(np.float64)

    def _encode(self, piece: np.ndarray) -> Tensor:
        unpadded = {"padding": "longest"} if self._kind == "whisper" else {}
        inputs = self._extractor(piece, sampling_rate=self._rate, return_tensors="pt", **unpadded).to(self._device)
        match self._kind:
            case "whisper":
                return self._whisper(inputs.input_features)
            case "clap":
                return self._model.get_audio_features(**inputs).pooler_output
            case "audio-spectrogram-transformer":
                return self._model(inputs.input_values).pooler_output
        output = self._model(inputs.input_values)
        return output.embeddings if self._has_speaker_head else output.last_hidden_state[0]

    def _whisper(self, mels: Tensor) -> Tensor:
        """Its own `forward` insists on 30 s, of which a short clip would be mostly silence, at ten times the cost."""
        encoder = self._model.encoder
        states = gelu(encoder.conv2(gelu(encoder.conv1(mels)))).mT
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        for layer in encoder.layers:
            states = layer(states, None)
        return encoder.layer_norm(states)[0]


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-12))
