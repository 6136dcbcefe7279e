"""The loss: a KL divergence to the smoothed target, which is 0 for a model that predicts just that."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .vocabulary import PAD


class Losses(NamedTuple):
    """For each target, and 0 where it is padding."""

    divergence: Tensor
    nll: Tensor


def token_losses(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Losses:  # [..., vocabulary], [...]
    """The true token is due 1 - smoothing, padding nothing, and the others equal parts of the rest.

    torch's own `label_smoothing` gives a part to the true token and to padding, and keeps the target's entropy.
    """
    log_p = logits.float().log_softmax(-1)
    # In one gather, since the gradient of each is as large as the logits.
    nll, of_padding = log_p.gather(-1, torch.stack([targets, torch.full_like(targets, PAD)], -1)).neg().unbind(-1)
    divergence = nll
    if smoothing:
        part = smoothing / (logits.shape[-1] - 2)
        others = -log_p.sum(-1) - of_padding - nll
        entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(part)
        divergence = (1 - smoothing) * nll + part * others - entropy
    real = targets != PAD
    return Losses(divergence * real, nll * real)
