"""Log-mel spectrograms."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

_LOG_STEP = math.log(6.4) / 27


def mel_filters(rate: int, n_fft: int, mels: int, fmin: float, fmax: float) -> Tensor:  # -> [mels, bins]
    """Slaney's bank: triangles of equal area, spaced evenly below 1 kHz and logarithmically above."""

    def to_mel(hertz: float) -> float:
        return 3 * hertz / 200 if hertz < 1000 else 15 + math.log(hertz / 1000) / _LOG_STEP

    spaced = np.linspace(to_mel(fmin), to_mel(fmax), mels + 2)
    edges = np.where(spaced < 15, 200 * spaced / 3, 1000 * np.exp(_LOG_STEP * (spaced - 15)))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    bins = np.fft.rfftfreq(n_fft, 1 / rate)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()


class LogMel(nn.Module):
    """The natural log of mel magnitudes, with exactly one frame for every `hop` samples."""

    filters: Tensor
    window: Tensor

    def __init__(
        self,
        rate: int,
        n_fft: int,
        hop: int,
        mels: int,
        *,
        window: int | None = None,
        fmin: float = 0.0,
        fmax: float | None = None,
        floor: float = 1e-5,
    ) -> None:
        super().__init__()
        self.n_fft, self.hop, self.floor = n_fft, hop, floor
        self.register_buffer("filters", mel_filters(rate, n_fft, mels, fmin, fmax or rate / 2), persistent=False)
        self.register_buffer("window", torch.hann_window(window or n_fft), persistent=False)

    def spectrum(self, waveform: Tensor) -> Tensor:  # [batch, samples] -> complex [batch, bins, frames]
        overhang = self.n_fft - self.hop
        padded = nn.functional.pad(waveform.float(), (overhang // 2, overhang - overhang // 2), "reflect")
        return torch.stft(
            padded, self.n_fft, self.hop, len(self.window), self.window, center=False, return_complex=True
        )

    def forward(self, waveform: Tensor) -> Tensor:  # [batch, samples] -> [batch, frames, mels]
        with torch.autocast(waveform.device.type, enabled=False):
            spectrum = self.spectrum(waveform)
            magnitude = (spectrum.real.square() + spectrum.imag.square() + 1e-9).sqrt()
            return (magnitude.mT @ self.filters.T).clamp(min=self.floor).log()
