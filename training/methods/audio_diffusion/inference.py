"""The trained generator, as `dalsegno.load` returns it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from soundfile import LibsndfileError

from dalsegno.errors import DalSegnoError
from dalsegno.spec.options import validate

from ...media.audio import AUDIO_SUFFIXES, AudioError, open_audio, write_audio
from ...seeds import generator
from .conditions import Gap, Given, code_span, gap_frames
from .model import Denoiser
from .options import Generation
from .parts import Parts
from .sampling import sample_clips
from .semantic import checked_codes, narrowed, nearest, read_npy

WRITTEN_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
AudioPath = str | Path


class Audio(NamedTuple):
    samples: np.ndarray  # [samples, channels]
    rate: int

    def save(self, path: str | Path) -> None:
        try:
            write_audio(Path(path), self.samples, self.rate)
        except LibsndfileError as error:
            raise DalSegnoError(f"cannot write '{path}': {error.error_string}") from None


class Generator:
    def __init__(self, network: Denoiser, parts: Parts) -> None:
        self.network, self._parts, self._options = network, parts, network.options
        self.sample_rate = self._options.codec.sample_rate

    def generate(
        self,
        prompt: str | None = None,
        *,
        seconds: float | None = None,
        semantic: Sequence[int] | np.ndarray | AudioPath | None = None,
        context: AudioPath | None = None,
        infill: AudioPath | None = None,
        infill_start: float | None = None,
        infill_end: float | None = None,
        stem: AudioPath | None = None,
        steps: int = 32,
        guidance: float = 1.0,
        seed: int = 0,
    ) -> Audio:
        """The options are those of `dalsegno generate`. Audio longer than a clip is made chunk by chunk."""
        given = {"prompt": prompt, "semantic": semantic, "context": context, "infill": infill, "stem": stem}
        numbers = {"seconds": seconds, "infill_start": infill_start, "infill_end": infill_end, "guidance": guidance}
        # NumPy's arrays and scalars become plain ones, so that one declaration checks both ways of asking.
        request = {
            name: np.asarray(value).tolist() for name, value in (numbers | {"steps": steps, "seed": seed}).items()
        }
        request |= {name: str(np.asarray(value).tolist()) for name, value in given.items() if value is not None}
        return self._audio(validate(Generation, request))

    def write(self, request: Generation, path: Path) -> None:
        """An .npy gets the codec's latents, for a decoder of your own."""
        if path.suffix.lower() == ".npy":
            np.save(path, self._parts.scaling.undo(self._latents(request)))
        elif path.suffix.lower() in WRITTEN_SUFFIXES:
            self._audio(request).save(path)
        else:
            raise DalSegnoError(f"--out: '{path}' should end in {', '.join(WRITTEN_SUFFIXES)} or .npy")

    def _audio(self, request: Generation) -> Audio:
        if not self._options.codec.can_decode:
            raise DalSegnoError("this model names no autoencoder (model.codec.name); write its latents to an .npy")
        samples = self._parts.decode(self._latents(request))
        if request.seconds:
            samples = samples[: max(1, round(request.seconds * self.sample_rate))]
        return Audio(samples, self.sample_rate)

    def _latents(self, request: Generation) -> np.ndarray:  # -> [frames, channels]
        options, rng = self._options, generator("generate", request.seed)
        self._check(request)
        text, codes = self._text(request.prompt or ""), self._codes(request.semantic)
        heard = {kind: self._encode(kind, path) for kind in options.heard if (path := getattr(request, kind))}
        past = heard.pop("context", np.zeros((0, options.channels), np.float32))
        gap = gap_frames(options, request.infill_start or 0, request.infill_end or 0)
        if "infill" in heard and gap[0] >= len(heard["infill"]):
            raise DalSegnoError("infill_start: the gap begins after the end of the audio")
        if request.seconds:
            frames = max(1, gap_frames(options, 0, request.seconds)[1])
        else:
            coded = round(len(codes) / options.semantic.rate * options.codec.frame_rate)
            frames = max(coded, gap[1], *map(len, heard.values())) or options.frames

        chunks = []
        for start in range(0, frames, options.frames):
            given, hidden = Given(options), (gap[0] - start, gap[1] - start)
            given.set_text(text)
            given.set_semantic(codes[code_span(options, start)])
            given.set_context(past)
            for kind, latents in heard.items():
                given.set_alongside(kind, latents[start:], hidden if kind == "infill" else (0, 0))
            chunk = sample_clips(self.network, [given], [rng], request.steps, request.guidance)[0]
            if "infill" in heard:
                _keep_around(hidden, heard["infill"][start:], chunk)
            chunks.append(chunk)
            past = np.concatenate([past[-options.context_frames - 1 :], chunk])
        return np.concatenate(chunks)[:frames]

    def _check(self, request: Generation) -> None:
        options = self._options
        switches = {
            "prompt": ("text.length", options.text.length),
            "semantic": ("semantic.length", options.semantic.length),
            **{kind: (f"{kind}_frames", options.heard.get(kind)) for kind in ("context", "infill", "stem")},
        }
        for name, (field, length) in switches.items():
            if getattr(request, name) and not length:
                raise DalSegnoError(f"{name}: this model was trained without it (model.{field} is 0)")
        if request.infill and (request.infill_end or 0) <= (request.infill_start or 0):
            raise DalSegnoError("infill: give the gap to fill, as an infill_start and a later infill_end")
        if not request.infill and (request.infill_start is not None or request.infill_end is not None):
            raise DalSegnoError("infill: name the audio that the gap is in")

    def _text(self, prompt: str) -> list[int]:
        ids = self._parts.tokenizer.encode(prompt) if prompt else []
        if len(ids) > self._options.text.length:
            raise DalSegnoError(f"prompt: it has {len(ids)} tokens, and this model reads {self._options.text.length}")
        return ids

    def _encode(self, kind: str, path: str) -> np.ndarray:
        try:
            return self._parts.scaling.apply(self._parts.codec.read(Path(path)))
        except AudioError as error:
            raise DalSegnoError(f"{kind}: '{path}': {error}") from None

    def _codes(self, given: str | None) -> np.ndarray:
        path = Path(given or "")
        try:
            if path.suffix.lower() not in AUDIO_SUFFIXES:
                return checked_codes(read_npy(path) if path.suffix == ".npy" else given or [], self._options.semantic)
            features, centroids = self._parts.features, self._parts.centroids
            if features is None or centroids is None:
                raise ValueError("this model has no model.semantic.encoder to make codes from audio")
            with open_audio(path) as audio:
                audio.check()
                return nearest(narrowed(features.read(audio, audio.seconds)), centroids)
        except (ValueError, AudioError) as error:
            raise DalSegnoError(f"semantic: {given!r:.80}: {error}") from None


def _keep_around(gap: Gap, known: np.ndarray, chunk: np.ndarray) -> None:
    """Outside the gap, the audio stays what it was."""
    places = np.arange(min(len(known), len(chunk)))
    kept = places[(places < gap[0]) | (places >= gap[1])]
    chunk[kept] = known[kept]
