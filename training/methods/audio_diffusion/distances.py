"""How far one sound is from another. Both are [samples, audio channels], of one length."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...media.mel import LogMel

RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))  # FFT, hop, window


def mel_distance(made: np.ndarray, true: np.ndarray, rate: int) -> float:
    log_mel = LogMel(rate, 1024, 256, 64)
    both = torch.from_numpy(np.pad([made.T, true.T], ((0, 0), (0, 0), (0, max(0, log_mel.n_fft - len(true))))))
    return (log_mel(both[0]) - log_mel(both[1])).abs().mean().item()


def stft_distance(made: np.ndarray, true: np.ndarray) -> float:
    """Spectral convergence plus the L1 of log magnitudes, averaged over the resolutions."""
    total = 0.0
    for resolution in RESOLUTIONS:
        ours, theirs = _magnitude(made, *resolution), _magnitude(true, *resolution)
        total += ((ours - theirs).norm() / theirs.norm() + (ours.log() - theirs.log()).abs().mean()).item()
    return total / len(RESOLUTIONS)


def _magnitude(samples: np.ndarray, n_fft: int, hop: int, window: int) -> Tensor:
    waveform = torch.from_numpy(samples).T
    spectrum = torch.stft(
        waveform, n_fft, hop, window, torch.hann_window(window), pad_mode="constant", return_complex=True
    )
    return spectrum.abs().clamp(min=1e-4)
