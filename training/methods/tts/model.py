"""The trained part of dots.tts. Its tensors have the makers' names."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import Qwen2Config, Qwen2Model

from ...nn.norms import RMSNorm
from .flow_head import FlowHead
from .patch_encoder import PatchEncoder
from .release_config import llm_sizes
from .spec import Model, Part

PARTS: dict[Part, tuple[str, ...]] = {
    "llm": ("llm",),
    "embeddings": ("llm.model.embed_tokens",),
    "patch_encoder": ("patch_encoder",),
    "flow_head": ("velocity_field_predictor", "hidden_proj", "latent_proj", "coordinate_proj", "xvec_proj"),
    "stop_head": ("eos_proj",),
}


class Statistics(NamedTuple):
    """Of each channel of the raw latents."""

    mean: list[float]
    var: list[float]


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self, options: Model, llm_config: dict[str, Any], vocabulary: int, speaker_dim: int, statistics: Statistics
    ) -> None:
        super().__init__()
        self.options = options
        text, flow = options.llm.width, options.flow_head.width
        # Only the trunk: no token is ever scored, so there is no head to make logits of the vocabulary.
        config = Qwen2Config.from_dict(llm_config | llm_sizes(options.llm.model_dump()) | {"vocab_size": vocabulary})
        self.llm: Any = nn.ModuleDict({"model": Qwen2Model(config)})
        for name in [name for name, _ in self.llm.named_modules() if name.endswith("norm")]:
            self.llm.set_submodule(name, RMSNorm(text, config.rms_norm_eps))  # the same sums, in fewer kernels
        self.patch_encoder = PatchEncoder(options)
        self.hidden_proj = nn.Linear(text, flow)
        self.latent_proj = nn.Linear(options.latent_dim, flow)
        self.coordinate_proj = nn.Linear(options.latent_dim, flow)
        self.xvec_proj = nn.Sequential(nn.Linear(speaker_dim, flow), nn.LayerNorm(flow))
        self.eos_proj = nn.Sequential(nn.Linear(text, text), nn.SiLU(), nn.Linear(text, 2))
        self.velocity_field_predictor = FlowHead(options.flow_head, options.latent_dim)
        self.register_buffer("mean", torch.tensor(statistics.mean), persistent=False)
        self.register_buffer("std", torch.tensor(statistics.var).sqrt(), persistent=False)

    def normalize(self, latents: Tensor) -> Tensor:
        """The codec and the patch encoder take raw latents; the flow head works on normalised ones."""
        return (latents - self.mean) / self.std

    def denormalize(self, latents: Tensor) -> Tensor:
        return latents * self.std + self.mean

    def read(
        self,
        tokens: Tensor,  # [batch, tokens]
        is_audio: Tensor,  # [batch, tokens]
        patches: Tensor | None,  # [batch, patches, llm width]: the nth takes the place of the nth audio token
        cache: Any = None,  # of transformers
    ) -> Tensor:  # -> [batch, tokens, llm width]
        """Attention is causal and rows are padded at the end, so padding needs no mask."""
        inputs = self.llm.model.embed_tokens(tokens)
        if patches is not None:
            number = (is_audio.cumsum(1) - 1).clamp(min=0)
            inputs = torch.where(is_audio[..., None], patches.take_along_dim(number[..., None], 1), inputs)
        # Left to make its own masks, transformers waits for the GPU to learn whether the rows are packed.
        masks = {"full_attention": None} if cache is None and not self.llm.model.has_sliding_layers else None
        # By position, since the cache's keyword differs between versions of transformers.
        return self.llm.model(None, masks, None, cache, inputs, use_cache=cache is not None).last_hidden_state

    def clean_blocks(self, states: Tensor, patches: Tensor) -> Tensor:
        """[batch, patches, llm width] and [batch, patches, frames, latent] -> [batch, patches, 1 + frames, width]."""
        return torch.cat([self.hidden_proj(states)[:, :, None], self.latent_proj(patches)], 2)

    def noisy_blocks(self, states: Tensor, patches: Tensor) -> Tensor:
        return torch.cat([self.hidden_proj(states)[:, :, None], self.coordinate_proj(patches)], 2)


def part_of(name: str) -> Part:
    """The largest part that a parameter is in."""
    return next(part for part, modules in PARTS.items() if name.partition(".")[0] in modules)


def initialize(name: str, module: Any) -> None:
    """The flow head starts as the zero function, and the language model's text louder than its audio."""
    if isinstance(module, nn.Linear):
        if name.endswith(("adaLN_modulation.1", "output_layer.linear")):
            nn.init.zeros_(module.weight)
        elif ".time_embedder." in name:
            nn.init.normal_(module.weight, std=0.02)
        else:
            nn.init.xavier_uniform_(module.weight, gain=0.2 if name == "patch_encoder.out_proj" else 1)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    else:
        module.reset_parameters()
