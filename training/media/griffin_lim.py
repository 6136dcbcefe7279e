"""From a log-mel back to sound, with no weights. It buzzes, but one can hear what was meant."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..seeds import generator
from .mel import LogMel

MOMENTUM = 0.99  # Perraudin et al. 2013, "A fast Griffin-Lim algorithm"


def griffin_lim(front_end: LogMel, log_mel: Tensor, rounds: int = 32) -> Tensor:
    """[batch, frames, mels] -> [batch, frames * hop]. The same input always gives the same sound."""
    frames, fewest = log_mel.shape[1], -(-front_end.n_fft // front_end.hop)
    if frames < fewest:  # too short for the reflection that pads a spectrum, so hold the last frame for a while
        held = torch.cat([log_mel, log_mel[:, -1:].expand(-1, fewest - frames, -1)], 1)
        return griffin_lim(front_end, held, rounds)[:, : frames * front_end.hop]
    magnitude = (torch.linalg.pinv(front_end.filters) @ log_mel.float().exp().mT).clamp(min=0)
    turns = torch.from_numpy(generator("phase").random(magnitude.shape[1:], "float32")).to(magnitude.device)
    estimate = previous = torch.polar(magnitude, 2 * torch.pi * turns.expand_as(magnitude))
    for _ in range(rounds):
        consistent = front_end.spectrum(_overlap_add(front_end, magnitude * torch.sgn(estimate)))
        estimate, previous = consistent + MOMENTUM * (consistent - previous), consistent
    return _overlap_add(front_end, magnitude * torch.sgn(estimate))


def _overlap_add(front_end: LogMel, spectrum: Tensor) -> Tensor:
    """The inverse of `LogMel.spectrum`, whose padding torch.istft cannot undo."""
    n_fft, hop, frames = front_end.n_fft, front_end.hop, spectrum.shape[-1]
    spare = n_fft - len(front_end.window)
    window = nn.functional.pad(front_end.window, (spare // 2, spare - spare // 2))[:, None]

    def add(columns: Tensor) -> Tensor:  # [batch, n_fft, frames]
        whole = nn.functional.fold(columns, (1, (frames - 1) * hop + n_fft), (1, n_fft), stride=(1, hop))
        return whole.flatten(1)[:, (n_fft - hop) // 2 :][:, : frames * hop]

    envelope = add(window.square().expand(1, -1, frames))
    return add(torch.fft.irfft(spectrum, n_fft, dim=1) * window) / envelope.clamp(min=1e-8)
