"""The released AudioVAE. It is never trained here, and its tensors have the makers' names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, conv_transpose1d, pad

STEM_CHANNELS = 12
RESIDUAL_LAYERS = 6
LOOKAHEAD = 2  # frames, in the one convolution of each half that is not causal
TAPS = 12  # of the anti-aliasing filters


def _under(name: str, module: nn.Module) -> nn.Sequential:
    """Adds a level to a module's tensor names, and nothing else."""
    holder = nn.Sequential()
    holder.add_module(name, module)
    return holder


class NormedConv(nn.Module):
    """A weight-normed convolution of the encoder: causal, but for `ahead` steps."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, ahead: int = 0
    ) -> None:
        super().__init__()
        self.stride, self.dilation, self.padding = stride, dilation, (dilation * (kernel - 1) - ahead, ahead)
        self.weight_g = nn.Parameter(torch.empty(outputs, 1, 1))
        self.weight_v = nn.Parameter(torch.empty(outputs, inputs, kernel))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight_v * (self.weight_g / self.weight_v.norm(dim=(1, 2), keepdim=True))
        return conv1d(pad(x, self.padding), weight, self.bias, self.stride, dilation=self.dilation)


class ResidualStack(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()

        def half(dilation: int) -> tuple[nn.Module, ...]:  # the makers pad in the middle place
            return nn.LeakyReLU(0.01), nn.Identity(), NormedConv(channels, channels, 3, dilation=dilation)

        self.layers = nn.ModuleList(nn.Sequential(*half(2**n), *half(1)) for n in range(RESIDUAL_LAYERS))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(x)
        return x


def _encoder(rates: Sequence[int], channels: Sequence[int], latent_dim: int) -> nn.Sequential:
    layers: list[nn.Module] = [_under("layer", NormedConv(1, STEM_CHANNELS, 3)), nn.LeakyReLU(0.2)]
    for rate, inputs, outputs in zip(rates, channels, channels[1:], strict=False):
        down = NormedConv(inputs, outputs, 2 * rate, stride=rate)
        layers += [_under("layer", down), ResidualStack(outputs), nn.LeakyReLU(0.2)]
    last = NormedConv(channels[-1], latent_dim, 2 * LOOKAHEAD + 1, ahead=LOOKAHEAD)
    return nn.Sequential(*layers, _under("layer", last))


class ResidualLstm(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, depth, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.lstm(x)[0]


def _bottleneck(latent_dim: int, depth: int) -> nn.Sequential:  # over [batch, frames, latent]
    wide = 4 * latent_dim
    return nn.Sequential(nn.Linear(latent_dim, wide), ResidualLstm(wide, depth), nn.Linear(wide, latent_dim))


class CausalConv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(pad(x, (self.dilation[0] * (self.kernel_size[0] - 1), 0)))


class CausalUpsampling(nn.ConvTranspose1d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)[..., : -self.stride[0]]


class Filter(nn.Module):
    filter: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("filter", torch.empty(count, 1, TAPS))

    def forward(self, channels: int) -> Tensor:
        return self.filter.expand(channels, 1, TAPS)


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.empty(channels)), nn.Parameter(torch.empty(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + (x * self.alpha.exp()[:, None]).sin().square() / (self.beta.exp()[:, None] + 1e-9)


class Activation(nn.Module):
    """A snake at twice the rate, lest its harmonics alias. The filters are shared by the channels, or learned."""

    def __init__(self, channels: int, learned: bool = False) -> None:
        super().__init__()
        self.upsample = Filter(channels if learned else 1)
        self.act = Snake(channels)
        self.downsample = _under("lowpass", Filter(channels if learned else 1))

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        x = 2 * conv_transpose1d(x, self.upsample(channels), stride=2, groups=channels)[..., : 2 - TAPS]
        x = pad(self.act(x), (TAPS - 1, 0), "replicate")
        return conv1d(x, self.downsample(channels), stride=2, groups=channels)


class DecoderBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(CausalConv(channels, channels, kernel, dilation=step) for step in dilations)
        self.convs2 = nn.ModuleList(CausalConv(channels, channels, kernel) for _ in dilations)
        self.activations = nn.ModuleList(Activation(channels) for _ in range(2 * len(dilations)))

    def forward(self, x: Tensor) -> Tensor:
        for n, (first, second) in enumerate(zip(self.convs1, self.convs2, strict=True)):
            x = x + second(self.activations[2 * n + 1](first(self.activations[2 * n](x))))
        return x


class Decoder(nn.Module):
    def __init__(self, config: dict[str, Any], latent_dim: int) -> None:
        super().__init__()
        channels = config["upsample_initial_channel"]
        kinds = list(zip(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"], strict=True))
        self.conv_pre = nn.Conv1d(latent_dim, channels, 2 * LOOKAHEAD + 1, padding=LOOKAHEAD)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate in config["upsample_rates"]:
            self.ups.append(nn.Sequential(CausalUpsampling(channels, channels // 2, 2 * rate, rate)))
            channels //= 2
            self.resblocks.extend(DecoderBlock(channels, kernel, dilations) for kernel, dilations in kinds)
        self.activation_post = Activation(channels, learned=True)
        self.conv_post = CausalConv(channels, 1, 7, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x, each = self.conv_pre(x), len(self.resblocks) // len(self.ups)
        for stage, upsample in enumerate(self.ups):
            x = upsample(x)
            x = sum((self.resblocks[stage * each + n](x) for n in range(each)), torch.zeros_like(x)) / each
        return self.conv_post(self.activation_post(x)).clamp(-1, 1)


class AudioVae(nn.Module):
    def __init__(self, config: dict[str, Any], latent_dim: int) -> None:
        """`config` is the `vocoder` section of a release's."""
        super().__init__()
        depth = config.get("mi_num_layers", 4)
        encoder = _encoder(config["downsample_rates"], config["downsample_channels"], latent_dim)
        self.audio_encoder = _under("generator", encoder)
        self.enc_mi_layer, self.pre_proj = _bottleneck(latent_dim, depth), nn.Conv1d(latent_dim, 2 * latent_dim, 1)
        self.post_proj, self.dec_mi_layer = nn.Conv1d(latent_dim, latent_dim, 1), _bottleneck(latent_dim, depth)
        self.decoder = Decoder(config, latent_dim)

    def encode(self, waveform: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, samples] -> the mean and the log standard deviation, each [batch, frames, latent]."""
        features = self.enc_mi_layer(self.audio_encoder(waveform[:, None]).mT)
        mean, log_std = self.pre_proj(features.mT).mT.chunk(2, -1)
        return mean, log_std

    def decode(self, latents: Tensor) -> Tensor:  # [batch, frames, latent] -> [batch, samples]
        return self.decoder(self.dec_mi_layer(self.post_proj(latents.mT).mT).mT)[:, 0]
