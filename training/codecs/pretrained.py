"""Published autoencoders, through transformers and diffusers.

The latents of those that quantise are what their decoders take: the sum of all the codebooks' vectors. So whatever a
model draws is decoded as it is, and is not moved to the nearest codes.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .codec import Codec


def _load(kind: Any, name: str, subfolder: str | None, device: torch.device) -> Any:
    """Raises OSError or ValueError. The libraries themselves fill in what a folder lacks with random weights."""
    from transformers import PretrainedConfig, logging

    logging.disable_progress_bar()
    if wanted := getattr(kind, "config_class", None):
        found = PretrainedConfig.get_config_dict(name, subfolder=subfolder or "")[0].get("model_type")
        if found != wanted.model_type:
            raise ValueError(f"its model_type is {found!s:.60}, not {wanted.model_type}")
    model, report = kind.from_pretrained(
        name, subfolder=subfolder or "", use_safetensors=True, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"it is no {kind.__name__}: it lacks '{min(report['missing_keys'])}'")
    return model.float().eval().requires_grad_(False).to(device)


class Pretrained(Codec):
    def __init__(self, name: str, device: torch.device, subfolder: str | None = None) -> None:
        super().__init__(name, device)
        self._model = _load(self.model_class(), name, subfolder, device)
        self.sample_rate = self._model.config.sampling_rate
        self.take_sizes(self._model.config)

    def model_class(self) -> Any:
        raise NotImplementedError

    def take_sizes(self, config: Any) -> None:
        raise NotImplementedError


class Mimi(Pretrained):
    tile_frames = 512

    def model_class(self) -> Any:
        from transformers import MimiModel

        return MimiModel

    def take_sizes(self, config: Any) -> None:
        self.hop = round(config.sampling_rate / config.frame_rate)
        self.channels, self.audio_channels = config.hidden_size, config.audio_channels
        # The parts of the decoder move about between versions of transformers, but `decode` always begins with this.
        self._look_up, self._model.quantizer.decode = self._model.quantizer.decode, lambda latents: latents

    def encode(self, waveform: Tensor) -> Tensor:
        return self._look_up(self._model.encode(waveform[None]).audio_codes)[0].T

    def decode(self, latents: Tensor) -> Tensor:
        return self._model.decode(latents.T[None]).audio_values[0]


class Dac(Pretrained):
    def model_class(self) -> Any:
        from transformers import DacModel

        return DacModel

    def take_sizes(self, config: Any) -> None:
        self.hop, self.channels = math.prod(config.downsampling_ratios), config.hidden_size

    def encode(self, waveform: Tensor) -> Tensor:
        return self._model.encode(waveform[None]).quantized_representation[0].T

    def decode(self, latents: Tensor) -> Tensor:
        return self._model.decode(latents.T[None]).audio_values


class Encodec(Pretrained):
    def model_class(self) -> Any:
        from transformers import EncodecModel

        return EncodecModel

    def take_sizes(self, config: Any) -> None:
        if config.normalize:
            raise ValueError(
                "it keeps each second's loudness beside its latents; use an EnCodec that does not normalize"
            )
        self.hop, self.channels, self.audio_channels = config.hop_length, config.hidden_size, config.audio_channels

    def encode(self, waveform: Tensor) -> Tensor:
        quantizer = self._model.quantizer
        return quantizer.decode(quantizer.encode(self._model.encoder(waveform[None])))[0].T

    def decode(self, latents: Tensor) -> Tensor:
        return self._model.decoder(latents.T[None])[0]


class Oobleck(Pretrained):
    """Encodes to the posterior's mean, so that prepared latents need no draw."""

    def model_class(self) -> Any:
        from diffusers import AutoencoderOobleck

        return AutoencoderOobleck

    def take_sizes(self, config: Any) -> None:
        self.hop, self.channels = self._model.hop_length, config.decoder_input_channels
        self.audio_channels = config.audio_channels

    def encode(self, waveform: Tensor) -> Tensor:
        return self._model.encode(waveform[None]).latent_dist.mode()[0].T

    def decode(self, latents: Tensor) -> Tensor:
        return self._model.decode(latents.T[None]).sample[0]


KINDS: dict[str, type[Pretrained]] = {"mimi": Mimi, "dac": Dac, "encodec": Encodec, "oobleck": Oobleck}
