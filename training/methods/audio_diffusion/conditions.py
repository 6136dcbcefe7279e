"""What a clip is made from: whole tracks, the window of them that one clip sees, and a batch of those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...engine.feed import map_tensors
from .options import Model as Options

Gap = tuple[int, int]  # the first frame that infill hides, and the first that it shows again


class Conditions(NamedTuple):
    text: Tensor  # [batch, text length] ids
    semantic: Tensor  # [batch, semantic length] ids
    latents: dict[str, Tensor]  # context, infill and stem, if they are on: [batch, their frames, channels]
    known: dict[str, Tensor]  # [batch, their frames]: False where a frame is masked

    def to(self, device: torch.device) -> Conditions:
        return map_tensors(self, lambda tensor: tensor.to(device))

    def repeated(self, times: int) -> Conditions:
        """Each example `times` in a row."""
        return map_tensors(self, lambda tensor: tensor.repeat_interleave(times, 0))


@dataclass
class Given:
    """One clip's conditions, at the model's lengths. They start out as padding."""

    options: Options
    text: np.ndarray = field(init=False)
    semantic: np.ndarray = field(init=False)
    latents: dict[str, np.ndarray] = field(init=False)
    known: dict[str, np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        options = self.options
        self.set_text([])
        self.set_semantic([])
        self.latents = {kind: np.zeros((n, options.channels), np.float32) for kind, n in options.heard.items()}
        self.known = {kind: np.zeros(n, bool) for kind, n in options.heard.items()}

    def set_text(self, ids: Sequence[int]) -> None:
        self.text = _padded(ids, self.options.text.length, self.options.text.vocabulary - 1)

    def set_semantic(self, ids: Sequence[int] | np.ndarray) -> None:
        self.semantic = _padded(ids, self.options.semantic.length, self.options.semantic.padding)

    def set_context(self, before: np.ndarray) -> None:
        """The context ends where the clip begins."""
        if count := min(len(before), self.options.context_frames):
            self.latents["context"][-count:], self.known["context"][-count:] = before[-count:], True

    def set_alongside(self, kind: str, latents: np.ndarray, gap: Gap = (0, 0)) -> None:
        """Infill and stem begin where the clip does."""
        count = min(len(latents), len(self.known[kind]))
        self.latents[kind][:count], self.known[kind][:count] = latents[:count], True
        self.known[kind][max(0, gap[0]) : max(0, gap[1])] = False


def _padded(ids: Sequence[int] | np.ndarray, length: int, padding: int) -> np.ndarray:
    padded = np.full(length, padding, np.int64)
    padded[: len(ids)] = ids[:length]
    return padded


def stack(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def collate(clips: Sequence[Given]) -> Conditions:
    kinds = clips[0].latents
    return Conditions(
        stack([clip.text for clip in clips]),
        stack([clip.semantic for clip in clips]),
        {kind: stack([clip.latents[kind] for clip in clips]) for kind in kinds},
        {kind: stack([clip.known[kind] for clip in clips]) for kind in kinds},
    )


def frame_step(options: Options) -> int:
    """Clips begin at multiples of this, where a frame and a semantic code begin together."""
    return options.frames // math.gcd(options.frames, options.semantic.length or options.frames)


def code_span(options: Options, start: int) -> slice:
    """The codes of the clip that begins at the frame `start`."""
    first = start * options.semantic.length // options.frames
    return slice(first, first + options.semantic.length)


def gap_frames(options: Options, start: float, end: float) -> Gap:
    """Every frame that the seconds touch."""
    rate = options.codec.frame_rate
    return math.floor(start * rate + 1e-6), math.ceil(end * rate - 1e-6)
