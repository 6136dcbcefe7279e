"""The frozen side of the model: sound to latents and back, and sound to a speaker vector.

Clips go through one at a time, since padding would change a clip's last frames and its speaker vector.
"""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.errors import DataError

from ...checkpoints.tensors import TensorFiles
from ...codecs.coder import Coder
from ...codecs.mel import Mel
from ...codecs.opening import Choice, open_coder
from ...codecs.projection import Projection
from . import campplus
from .release_config import SPEAKER_ENCODER, VOCODER
from .spec import VOICE_BANDS, Model
from .vae import AudioVae
from .waveforms import HANN, resample

SPEAKER_WINDOWS = 8
Frozen = TypeVar("Frozen", bound=nn.Module)


class Posterior(NamedTuple):
    mean: np.ndarray  # [frames, latent]
    log_std: np.ndarray | None = None  # None for a codec that draws nothing

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.log_std is None:
            return self.mean
        return self.mean + np.exp(self.log_std) * rng.standard_normal(self.mean.shape, np.float32)


class SpeechCodec(ABC):
    """Waveforms are mono, at the model's rate, and a whole number of patches long."""

    speaker_dim: int

    @abstractmethod
    def encode(self, samples: np.ndarray) -> Posterior: ...

    def narrow(self, posterior: Posterior) -> Posterior:
        """As the model sees it. This is apart from `encode`, since it may be fitted to what that has prepared."""
        return posterior

    @abstractmethod
    def decode(self, latents: np.ndarray) -> np.ndarray:
        """Of narrowed latents."""

    @abstractmethod
    def speaker(self, samples: np.ndarray) -> np.ndarray:
        """The vector of a voice clip."""

    def training_speakers(self, samples: np.ndarray) -> np.ndarray:
        """[some, speaker_dim]: a training clip takes one of these at each use."""
        return self.speaker(samples)[None]

    def loaded(self) -> SpeechCodec:
        """The codec, with no more need of its files."""
        return self


class MelCodec(SpeechCodec):
    """Log-mel frames, moved to about unit scale."""

    FLOOR, CENTRE, SPREAD = 1e-3, -4.0, 2.0
    LOUD = 1.5  # how far below a clip's loudest frame the frames of its speaker vector may lie; about 26 dB

    def __init__(self, sample_rate: int, hop: int, bands: int) -> None:
        self.speaker_dim, cpu = 2 * bands, torch.device("cpu")
        self._coder = Coder(Mel(sample_rate, hop, bands, 3 * hop, self.FLOOR, cpu), cpu)

    def encode(self, samples: np.ndarray) -> Posterior:
        return Posterior((self._coder.encode(samples[:, None]) - self.CENTRE) / self.SPREAD)

    def decode(self, latents: np.ndarray) -> np.ndarray:
        return self._coder.decode(latents * self.SPREAD + self.CENTRE)[:, 0].clip(-1, 1)

    def speaker(self, samples: np.ndarray) -> np.ndarray:
        """The shape of the mean spectrum and of its spread, over the loud frames."""
        frames = self.encode(samples).mean
        level = frames.max(1)
        loud = frames[~(level < level.max() - self.LOUD)]
        return np.concatenate([half - half.mean() for half in (loud.mean(0), loud.std(0))])


class LearnedCodec(SpeechCodec):
    """Any of the shared codecs that has weights. It is loaded when first needed, which a warm cache spares a run.

    None of them knows speakers, so a voice is described by its log-mels.
    """

    def __init__(self, choice: Choice, projection: Path | None, device: torch.device) -> None:
        self._choice, self._projection_file, self._device = choice, projection, device
        self._voices = MelCodec(choice.sample_rate, choice.sample_rate // 50, VOICE_BANDS)
        self.speaker_dim = self._voices.speaker_dim
        self._opened: Coder | None = None
        self._loading = threading.Lock()

    @property
    def _coder(self) -> Coder:
        with self._loading:
            self._opened = self._opened or open_coder(self._choice, self._device)
            return self._opened

    @cached_property
    def _projection(self) -> Projection | None:
        return Projection.read(self._projection_file) if self._projection_file else None

    def loaded(self) -> SpeechCodec:
        _ = self._coder, self._projection
        return self

    def encode(self, samples: np.ndarray) -> Posterior:
        return Posterior(self._coder.encode(samples[:, None].repeat(self._coder.audio_channels, 1)))

    def narrow(self, posterior: Posterior) -> Posterior:
        return Posterior(self._projection.apply(posterior.mean)) if self._projection else posterior

    def decode(self, latents: np.ndarray) -> np.ndarray:
        return self._coder.decode(self._projection.undo(latents) if self._projection else latents).mean(1).clip(-1, 1)

    def speaker(self, samples: np.ndarray) -> np.ndarray:
        return self._voices.speaker(samples)


class ReleasedCodec(SpeechCodec):
    """The AudioVAE and CAM++, in fp32. Each is loaded when first needed, so a run with a warm cache loads neither."""

    def __init__(self, options: Model, config: dict[str, Any], folder: Path, device: torch.device) -> None:
        self.speaker_dim = config.get("campplus_embedding_size") or 512
        seconds = config.get("xvec_max_audio_seconds", 10.0)
        self._window = round(seconds * options.sample_rate) if seconds > 0 else None  # most that CAM++ hears at once
        self._options, self._config, self._folder, self._device = options, config, folder, device
        self._loaded: dict[str, Any] = {}
        self._loading = threading.Lock()

    @property
    def vae(self) -> AudioVae:
        return self._load(VOCODER, "", lambda: AudioVae(self._config["vocoder"], self._options.latent_dim))

    @property
    def speaker_encoder(self) -> campplus.CamPlusPlus:
        return self._load(SPEAKER_ENCODER, "model.", lambda: campplus.CamPlusPlus(self.speaker_dim))

    def loaded(self) -> SpeechCodec:
        _ = self.vae, self.speaker_encoder
        return self

    def encode(self, samples: np.ndarray) -> Posterior:
        return Posterior(*(half[0].numpy(force=True) for half in self.vae.encode(self._batch(samples))))

    def decode(self, latents: np.ndarray) -> np.ndarray:
        return self.vae.decode(self._batch(latents))[0].numpy(force=True)

    def speaker(self, samples: np.ndarray) -> np.ndarray:
        """The makers resample with a shorter filter here than in training."""
        narrow = resample(samples[: self._window], self._options.sample_rate, campplus.RATE, HANN)
        return self._embed(campplus.fbank(narrow))

    def training_speakers(self, samples: np.ndarray) -> np.ndarray:
        """The makers crop a long clip at random. Evenly spread crops stand in for that, since they can be cached."""
        features = campplus.fbank(resample(samples, self._options.sample_rate, campplus.RATE))
        if self._window is None or len(samples) <= self._window:
            return self._embed(features)[None]
        frames = math.ceil(len(features) * self._window / len(samples))
        starts = np.unique(np.linspace(0, len(features) - frames, SPEAKER_WINDOWS).astype(int))
        return np.stack([self._embed(features[start : start + frames]) for start in starts])

    def _embed(self, features: np.ndarray) -> np.ndarray:
        return self.speaker_encoder(self._batch(features))[0].numpy(force=True)

    def _batch(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)[None].to(self._device)

    def _load(self, file: str, prefix: str, build: Callable[[], Frozen]) -> Frozen:
        with self._loading:
            if file not in self._loaded:
                with torch.device("meta"):  # which also leaves torch's generator alone, in whatever thread
                    module = build()
                stored = TensorFiles([self._folder / file])
                expected = module.state_dict(prefix=prefix)
                # CAM++'s file also holds the taps of the Hann resampler, which `waveforms` computes.
                if odd := set(expected).symmetric_difference(stored) - {"resample.kernel"}:
                    verb = "lacks" if min(odd) in expected else "has the unknown"
                    raise DataError(f"the model's {file} {verb} tensor '{min(odd)}'")
                tensors = {}
                for name, empty in expected.items():
                    tensors[name.removeprefix(prefix)] = tensor = stored[name].to(empty.dtype)
                    if tensor.shape != empty.shape:
                        raise DataError(f"the tensor '{name}' in the model's {file} does not fit its config.json")
                module.load_state_dict(tensors, assign=True)
                self._loaded[file] = module.to(self._device).eval().requires_grad_(False)
            return self._loaded[file]
