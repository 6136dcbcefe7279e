"""Puts arrays and files of any length through a codec, and checks what it gives."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import DataError

from ..data.segments import Audio
from ..media.audio import open_audio
from .codec import Codec

TILE_OVERLAP = 64  # frames
SPARE_FRAMES = 8  # that a codec's padding may add
READ_FRAMES = 16 * 1024  # of a long file at a time


class Coder:
    def __init__(self, codec: Codec, device: torch.device) -> None:
        self.codec, self._device = codec, device
        self.audio_channels = codec.audio_channels

    def read(self, path: Path) -> np.ndarray:  # -> [frames, channels]
        """Raises AudioError."""
        with open_audio(path) as audio:
            audio.check()
            return self.encode_opened(audio)

    def encode_opened(self, audio: Audio) -> np.ndarray:  # -> [frames, channels]
        rate, hop, parts = self.codec.sample_rate, self.codec.hop, []
        samples = round(audio.seconds * rate)
        for low, high, kept in tiles(max(1, round(samples / hop)), READ_FRAMES):
            part = audio.read_channels(self.audio_channels, rate, low * hop, min(high * hop, samples) - low * hop)
            parts.append(self.encode(part)[kept])
        return np.concatenate(parts)

    @torch.no_grad()
    def encode(self, samples: np.ndarray) -> np.ndarray:  # [samples, audio channels] -> [frames, channels]
        codec, parts = self.codec, []
        frames = max(1, round(len(samples) / codec.hop))
        waveform = _sized(torch.from_numpy(samples).T, frames * codec.hop).to(self._device)
        for low, high, kept in tiles(frames, codec.tile_frames):
            latents = codec.encode(waveform[:, low * codec.hop : high * codec.hop])
            fits = _is_matrix(latents) and 0 <= len(latents) - (high - low) <= SPARE_FRAMES
            if not fits or latents.shape[1] != codec.channels:
                raise self._misshapen("encode", latents, f"[{high - low} frames, {codec.channels} channels]")
            parts.append(latents[: high - low][kept])
        return torch.cat(parts).float().numpy(force=True)

    @torch.no_grad()
    def decode(self, latents: np.ndarray) -> np.ndarray:  # [frames, channels] -> [samples, audio channels]
        codec, parts = self.codec, []
        for low, high, kept in tiles(len(latents), codec.tile_frames):
            waveform, samples = (
                codec.decode(torch.from_numpy(latents[low:high]).to(self._device)),
                (high - low) * codec.hop,
            )
            # Transposed convolutions may give a few samples more or less.
            fits = _is_matrix(waveform) and abs(waveform.shape[1] - samples) <= max(2 * codec.hop, samples // 20)
            if not fits or len(waveform) != self.audio_channels:
                raise self._misshapen("decode", waveform, f"[{self.audio_channels} audio channels, {samples} samples]")
            parts.append(_sized(waveform, samples)[:, kept.start * codec.hop : kept.stop * codec.hop])
        whole = torch.cat(parts, 1).float()
        if not whole.isfinite().all():
            raise DataError("decoding gave samples that are not finite; the model or the codec is broken")
        return whole.T.numpy(force=True)

    def _misshapen(self, call: str, given: object, wanted: str) -> DataError:
        what = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
        return DataError(f"{type(self.codec).__name__}.{call} should give a tensor of {wanted}, and gave {what}")


def _is_matrix(given: object) -> bool:
    return isinstance(given, Tensor) and given.ndim == 2


def _sized(waveform: Tensor, samples: int) -> Tensor:
    return torch.nn.functional.pad(waveform, (0, samples - waveform.shape[-1]))


def tiles(frames: int, size: int | None) -> list[tuple[int, int, slice]]:
    """Overlapping runs of frames, each with the part of it to keep."""
    runs = []
    for start in range(0, frames, size := size or frames):
        low = max(0, start - TILE_OVERLAP)
        runs.append((low, min(start + size + TILE_OVERLAP, frames), slice(start - low, start - low + size)))
    return runs
