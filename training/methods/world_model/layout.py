"""What the data decides about a model: the shape of its latents, and its domains."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeVar

from pydantic import BaseModel
from torch import Tensor

Values = TypeVar("Values", float, Tensor)
MAKERS_SCALE = 0.18215  # that of the makers' VAE, and a constant in their code


class Shape(NamedTuple):
    """Of one frame's latents."""

    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.height}×{self.width}×{self.channels}"

    def patches(self, patch: int) -> int:
        return self.height * self.width // patch**2

    def patch_values(self, patch: int) -> int:
        return self.channels * patch**2

    @property
    def pixel_block(self) -> int:
        """Pixels along a cell's side, if the cells hold pixels."""
        return math.isqrt(self.channels // 3)


class Domain(BaseModel, frozen=True):
    """One robot or task, with its own kind of actions."""

    name: str
    stride: int  # recorded frames, and so actions, from one modelled frame to the next
    hz: float | None  # the recordings' rate
    mean: list[float]  # of each column of the raw actions
    std: list[float]
    columns: list[str] | None = None  # their names, if they came in tables
    inherited: bool = False  # its weights came from `init_from`

    @property
    def action_width(self) -> int:
        return len(self.mean)

    @property
    def chunk_width(self) -> int:
        """Values in all the actions that follow one modelled frame."""
        return self.stride * self.action_width

    @property
    def frame_rate(self) -> float:
        return self.hz / self.stride if self.hz else 2.0


class PixelStatistics(NamedTuple):
    """Of the training pixels, which run from -1 to 1.

    The model sees them standardised, like a VAE's latents. Otherwise a plain background drowns what moves.
    """

    mean: float = 0.0
    std: float = 1.0

    def standardise(self, pixels: Values) -> Values:
        return (pixels - self.mean) / self.std

    def restore(self, latents: Values) -> Values:
        return latents * self.std + self.mean


class Scaling(BaseModel, frozen=True):
    """Brings a VAE's latents to about unit variance. Each list has one number, or one for each channel.

    Episodes give their latents at the default, whichever model reads them, so that all can share what was prepared.
    """

    scale: list[float] = [MAKERS_SCALE]
    shift: list[float] = [0.0]

    def apply(self, latents: Tensor) -> Tensor:  # [..., channels]
        return (latents - latents.new_tensor(self.shift)) * latents.new_tensor(self.scale)

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled / scaled.new_tensor(self.scale) + scaled.new_tensor(self.shift)

    def from_default(self, scaled: Tensor) -> Tensor:
        return scaled if self == Scaling() else self.apply(scaled / MAKERS_SCALE)


class Layout(BaseModel, frozen=True):
    shape: Shape
    pixels: PixelStatistics | None  # None if the latents are a VAE's
    encoder: str | None  # the VAE that HMA folders name in their metadata
    scaling: Scaling = Scaling()  # as it was when the model was first trained, whatever VAE it is given later
    origin: str  # where the above come from, for messages
    domains: list[Domain]  # the model numbers them in this order, so new ones go last

    @property
    def names(self) -> list[str]:
        return [domain.name for domain in self.domains]
