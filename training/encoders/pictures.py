"""Frames and videos as vectors."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from dalsegno.spec.encoders import MODEL_TYPES, Encoder

from .loading import load_model, settings_of

FRAMES_AT_ONCE = 16
USUAL_SIDE = 224


class PictureEncoder:
    """Frames are [frames, height, width, 1 or 3 colours], as bytes or from 0 to 1. They are resized, never cropped."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._model, self._device = load_model(encoder, device), device
        processing, config = settings_of(encoder, "preprocessor_config.json"), self._model.config
        self._mean, self._std = (
            torch.tensor(processing.get(key, 0.5), device=device).view(-1, 1, 1) for key in ("image_mean", "image_std")
        )
        # DINOv2's config states the side of its last, brief stage of training, and it takes any.
        self._side = USUAL_SIDE if config.model_type in ("dinov2", "resnet") else config.image_size

    @torch.no_grad()
    def patches(self, frames: np.ndarray | Tensor) -> Tensor:  # -> [frames, patches, width], on the device
        """The last layer of an encoder of images, at each place in each frame."""
        groups = torch.as_tensor(frames).split(FRAMES_AT_ONCE)
        states = torch.cat([self._model(self._pixels(group)).last_hidden_state for group in groups])
        return states.flatten(2).mT if states.ndim == 4 else states[:, 1:]  # without the class token

    @torch.no_grad()
    def vector(self, frames: np.ndarray) -> np.ndarray:  # -> [width]
        """Of a whole video. An encoder of images sees no motion, so how much its patches change is set beside them."""
        config = self._model.config
        if config.model_type in MODEL_TYPES["image"]:
            patches = self.patches(frames)
            changes = patches.diff(dim=0).abs() if len(patches) > 1 else torch.zeros_like(patches)
            vector = torch.cat([patches.mean((0, 1)), changes.mean((0, 1))])
        else:
            spread = (2 * np.arange(config.num_frames) + 1) * len(frames) // (2 * config.num_frames)
            vector = self._model(self._pixels(torch.as_tensor(frames[spread]))[None]).last_hidden_state[0].mean(0)
        return vector.numpy(force=True).astype(np.float64)

    def _pixels(self, frames: Tensor) -> Tensor:  # -> [frames, 3, side, side]
        pixels = frames.to(self._device, torch.float32) / (255 if frames.dtype == torch.uint8 else 1)
        pixels = interpolate(pixels.clamp(0, 1).movedim(-1, 1), self._side, mode="bilinear", antialias=True)
        return (pixels.expand(-1, 3, -1, -1) - self._mean) / self._std
