"""The trained model, as `dalsegno.load` returns it."""

from __future__ import annotations

import io
import math
import os
import sys
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile
import torch
from torch import Tensor

from dalsegno.errors import DalSegnoError
from dalsegno.spec.options import validate

from ...data.segments import Audio
from ...media.audio import AudioError, open_audio, write_audio
from ...seeds import generator
from .codecs import SpeechCodec
from .model import Network
from .sampling import Flow, Reader, draw_patches
from .spec import Generation
from .tokens import Vocabulary
from .waveforms import read_speech, resample, trim, whole_patches

MOST_PATCHES = 500
MOST_CHANNELS = 8
LEAST_RATE = 1000  # below it, one was given in kHz
SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


class Speech(NamedTuple):
    samples: np.ndarray  # mono, in [-1, 1]
    sample_rate: int
    stopped: bool  # False if it was cut off at the length limit

    def save(self, path: str | Path) -> None:
        write_audio(_audio_path(path), self.samples, self.sample_rate)


def _audio_path(path: str | Path) -> Path:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise DalSegnoError(f"'{path}' should end in one of {', '.join(SUFFIXES)}")
    return Path(path)


def _as_file(voice: Any) -> IO[bytes]:
    """So that samples are checked, mixed and resampled just as a file's are."""
    if not (isinstance(voice, tuple) and len(voice) > 1):
        raise DalSegnoError("voice: give a file, or the samples with their rate in Hz: voice=(samples, 16000)")
    if not isinstance(voice[1], int | np.integer) or voice[1] < LEAST_RATE:
        raise DalSegnoError(f"voice: its rate should be a whole number of Hz from {LEAST_RATE:,}, not {voice[1]!r:.60}")
    samples, file = np.asarray(voice[0]), io.BytesIO()
    if samples.ndim == 2 and len(samples) <= MOST_CHANNELS < samples.shape[1]:  # as torchaudio and librosa give them
        samples = samples.T
    if samples.dtype in (np.int16, np.int32):
        samples = samples / -np.iinfo(samples.dtype).min
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not 0 < math.prod(samples.shape[1:]) <= MOST_CHANNELS:
        given = f"{samples.dtype} {list(samples.shape)}"
        raise DalSegnoError(f"voice: should be floats, int16 or int32, in up to {MOST_CHANNELS} channels, not {given}")
    soundfile.write(file, samples.astype(np.float32), int(voice[1]), "FLOAT", format="WAV")
    file.seek(0)
    return file


class Synthesizer:
    def __init__(self, network: Network, vocabulary: Vocabulary, codec: SpeechCodec) -> None:
        self.network, self.vocabulary, self.codec = network, vocabulary, codec
        self.sample_rate = network.options.sample_rate

    def speak(self, text: str, voice: str | Path | tuple[Any, int] | Speech | None = None, **options: Any) -> Speech:
        """Say `text`, in the voice of an audio file, of `(samples, sample_rate)` or of earlier speech.

        The options are those of `dalsegno generate`.
        """
        if voice is None or isinstance(voice, str | os.PathLike):
            return self._speak(validate(Generation, {"text": text, "voice": Path(voice) if voice else None, **options}))
        checked = validate(Generation, {"text": text, "voice": Path("the samples"), **options})
        return self._speak(checked, _as_file(voice))

    def write(self, options: Generation, path: Path) -> None:
        _audio_path(path)
        speech = self._speak(options)
        speech.save(path)
        if not speech.stopped:
            seconds = len(speech.samples) / self.sample_rate
            print(f"warning: the model had not stopped, and was cut off at {seconds:.1f} s", file=sys.stderr)

    def read_voice(self, path: Path, content: IO[bytes] | None = None) -> np.ndarray:
        """A voice clip as the codec gets it."""
        try:
            with open_audio(content or path.expanduser()) as audio:
                audio.check()
                return self.voice_of(audio)
        except AudioError as error:
            raise DalSegnoError(f"the voice clip '{path}': {error}") from None

    def voice_of(self, audio: Audio) -> np.ndarray:
        samples, rate = read_speech(audio)
        return whole_patches(resample(trim(samples), rate, self.sample_rate), self.network.options.patch_samples)

    def _speak(self, options: Generation, content: IO[bytes] | None = None) -> Speech:
        voice = self.read_voice(options.voice, content) if options.voice else None
        latents, stopped = self.generate(options, voice, generator("speech", options.seed))
        return Speech(self.codec.decode(latents), self.sample_rate, stopped)

    @torch.no_grad()
    def generate(
        self, options: Generation, voice: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, bool]:
        """Raw latents, [frames, latent], and whether the model stopped by itself."""
        network, model = self.network, self.network.options
        shape = (model.patch_size, model.latent_dim)
        text, spoken = options.text.strip(), np.empty((0, *shape), np.float32)
        if voice is not None and options.voice_text:
            text = f"{options.voice_text.strip()}\n{text}"
            spoken = self.codec.narrow(self.codec.encode(voice)).draw(rng).reshape(-1, *shape)
        # The clip's last patch is partly padding. So it is drawn anew, and is no part of the result.
        history, redrawn = spoken[:-1], len(spoken[-1:])
        most = model.patches(options.max_seconds) if options.max_seconds else MOST_PATCHES - len(spoken)
        if most < 1:
            raise DalSegnoError(f"the voice clip lasts {model.seconds(len(spoken)):.0f} s; use a few seconds of it")
        try:
            words = self.vocabulary.encode(f"[{options.language.upper()}]{text}" if options.language else text)
        except ValueError as error:
            raise DalSegnoError(str(error)) from None

        tokens = self.vocabulary.lay_out(options.layout, words, len(spoken) + most)
        speaker = None
        if voice is not None and model.xvec_drop_rate < 1:  # or else the model has never been given one
            speaker = self._tensor(options.speaker_scale * self.codec.speaker(voice))
        patches = draw_patches(
            Reader(network, tokens, self.vocabulary.audio),
            Flow(network, speaker, options.steps, options.guidance),
            network,
            self._tensor(history),
            (self._tensor(rng.standard_normal(shape, np.float32)) for _ in range(redrawn + most)),
        )
        drawn, stopped = [], False
        for patch in islice(patches, redrawn, None):
            drawn.append(patch.latents)
            if stopped := patch.stop_probability > options.stop_threshold:
                break
        return torch.cat(drawn).numpy(force=True), stopped

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.mean.device)
