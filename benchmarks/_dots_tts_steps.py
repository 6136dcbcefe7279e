"""Runs in the makers' environment: takes a step with their code for each line of input, and prints its seconds."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file
from transformers import Qwen2Config, Qwen2ForCausalLM  # noqa: F401 - loaded before torchaudio seems to be there

# torchaudio has no build for this torch, and only their frozen encoders use it.
for absent in ("", ".compliance", ".compliance.kaldi", ".functional"):
    sys.modules[f"torchaudio{absent}"] = MagicMock()

from dots_tts.models.dots_tts.config import LossConfig, ModelConfig  # noqa: E402
from dots_tts.models.dots_tts.core import DotsTtsCore  # noqa: E402
from dots_tts.models.dots_tts.model import DotsTtsModel  # noqa: E402
from dots_tts.training.losses import collapse_loss_masks, compute_gradient_loss  # noqa: E402

KEYS = {"width": "hidden_size", "depth": "num_layers", "heads": "num_heads", "ffn_width": "ffn_hidden_size"}


class Tokens:
    """All that their model asks of a tokenizer."""

    def __init__(self, count: int, audio: int) -> None:
        self._count, self._audio = count, audio

    def __len__(self) -> int:
        return self._count

    def convert_tokens_to_ids(self, token: str) -> int:
        return self._audio if token == "<|audio_gen_span|>" else self._count  # which no batch holds


class Trained(DotsTtsModel):
    """Their model without its two frozen encoders."""

    def __init__(self, about: dict[str, Any], weights: dict[str, torch.Tensor]) -> None:
        torch.nn.Module.__init__(self)
        sizes, llm = about["model"], about["model"]["llm"]
        flags = {"norm_layer": "RMSNorm", "qk_norm": True, "input_dim": sizes["latent_dim"]}
        config = ModelConfig(
            **{key: sizes[key] for key in ("latent_dim", "patch_size", "cfg_droprate", "xvec_drop_rate")},
            PatchEncoder={key: sizes["patch_encoder"][field] for field, key in KEYS.items()} | flags,
            DiT={key: sizes["flow_head"][field] for field, key in KEYS.items()} | flags,
            vocoder={},
            campplus_embedding_size=weights["xvec_proj.0.weight"].shape[1],
        )
        llm_config = Qwen2Config(
            hidden_size=llm["width"],
            num_hidden_layers=llm["depth"],
            num_attention_heads=llm["heads"],
            num_key_value_heads=llm["kv_heads"],
            intermediate_size=llm["ffn_width"],
            tie_word_embeddings=True,
        )
        self.core = DotsTtsCore(config, llm_config, Tokens(about["vocabulary"], about["audio"]), latent_stats_path=None)
        self.core.load_state_dict(weights | {"llm.lm_head.weight": weights["llm.model.embed_tokens.weight"]})

    def prepare_training_inputs(self, data: dict[str, Any]) -> dict[str, Any]:
        return dict(data)


def in_their_terms(batch: SimpleNamespace) -> dict[str, torch.Tensor]:
    return {
        "input_ids": batch.tokens,
        "input_ids_lengths": batch.lengths,
        "labels": batch.tokens.roll(-1, 1),
        "loss_mask": batch.is_audio.roll(-1, 1).float(),
        "latents_sampled": batch.latents.flatten(1, 2),
        "latent_lengths": batch.patches * batch.latents.shape[2],
        "xvector": batch.speaker,
    }


def serve(folder: Path) -> None:
    torch.set_num_threads(1)
    about, stored = json.loads((folder / "about.json").read_text()), load_file(folder / "batches.safetensors")
    model = Trained(about, load_file(folder / "model.safetensors")).train()
    optimizer = torch.optim.AdamW(model.parameters(), about["optimizer"]["lr"])

    def batch(prefix: str) -> SimpleNamespace:
        return SimpleNamespace(**{key[len(prefix) :]: stored[key] for key in stored if key.startswith(prefix)})

    for step, _ in enumerate(sys.stdin):
        given = [in_their_terms(batch(f"{step}/{slot}/")) for slot in range(about["train"]["micro_batches"])]
        began = time.process_time()
        batches = [model.prepare_training_batch(one) for one in given]
        counts = [collapse_loss_masks(one["loss_masks"]) for one in batches]
        totals = {name: sum(float(one[name]) for one in counts) for name in counts[0]}
        for one in batches:
            compute_gradient_loss(
                model(one),
                global_normalizers=totals,
                loss_config=LossConfig(),
                ddp_world_size=1,
                gradient_accumulation_steps=1,
            ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        print(time.process_time() - began, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
