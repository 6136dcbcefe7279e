"""`dalsegno.Codec`: what the built-in codecs are, and what a user's own is."""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Codec(ABC):
    """A frozen autoencoder of sound. Set its sizes in the class or in `__init__`; the spec's must agree with them.

    Tensors are float32 and on `device`. Several threads may call it at once, and it should draw nothing at random,
    since what it encodes is cached.
    """

    sample_rate: int
    hop: int  # samples in a frame
    channels: int  # values in a frame
    audio_channels: int = 1
    # Longer sound goes through in overlapping pieces of this many frames, which bounds the memory. None: all at once.
    tile_frames: int | None = 1024

    def __init__(self, name: str | None, device: torch.device) -> None:
        """`name` is the spec's: a hub id, or a local folder. Load the weights here."""
        self.name, self.device = name, device

    @abstractmethod
    def encode(self, waveform: Tensor) -> Tensor:
        """[audio_channels, frames × hop] -> [frames, channels]."""

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """[frames, channels] -> [audio_channels, frames × hop]."""
