"""Log-mel frames as a codec. It needs no weights, and Griffin-Lim makes it sound rough."""

from __future__ import annotations

import torch
from torch import Tensor

from ..media.griffin_lim import griffin_lim
from ..media.mel import LogMel
from .codec import Codec

CEILING = 10.0  # far above full scale; it keeps an untrained model's output from overflowing


class Mel(Codec):
    tile_frames = None

    def __init__(self, sample_rate: int, hop: int, bands: int, n_fft: int, floor: float, device: torch.device) -> None:
        super().__init__(None, device)
        self.sample_rate, self.hop, self.channels = sample_rate, hop, bands
        self._log_mel = LogMel(sample_rate, n_fft, hop, bands, floor=floor).to(device)

    def encode(self, waveform: Tensor) -> Tensor:
        lacking = max(0, self._log_mel.n_fft - waveform.shape[-1])
        return self._log_mel(torch.nn.functional.pad(waveform, (0, lacking)))[0, : waveform.shape[-1] // self.hop]

    def decode(self, latents: Tensor) -> Tensor:
        return griffin_lim(self._log_mel, latents.clamp(max=CEILING)[None])
