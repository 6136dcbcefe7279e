"""Writes the folder layout of the makers' releases."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ...checkpoints.tensors import Shard, write_tensors
from .model import PUBLISHED_STATISTICS, MelStatistics
from .spec import RELEASE_CONFIG, RELEASE_KEYS, Spec


def for_published_statistics(weights: Mapping[str, Tensor], ours: MelStatistics) -> dict[str, Tensor]:
    """Weights that give the same features from a mel standardised the makers' way.

    Their statistics are constants in their code, not in the config. But the two standardisations differ
    by an affine map, which the patch embedding can absorb.
    """
    tensors = dict(weights)
    if ours != PUBLISHED_STATISTICS:
        kernel, bias = tensors["patch_embed.proj.weight"].double(), tensors["patch_embed.proj.bias"].double()
        scale, shift = PUBLISHED_STATISTICS.std / ours.std, (PUBLISHED_STATISTICS.mean - ours.mean) / ours.std
        tensors["patch_embed.proj.weight"] = (kernel * scale).float()
        tensors["patch_embed.proj.bias"] = (bias + shift * kernel.flatten(1).sum(1)).float()
    return tensors


def release_config(spec: Spec, step: int) -> dict[str, Any]:
    model, objective, optimizer = spec.model, spec.objective, spec.optimizer
    total_steps = spec.train.steps or step
    horizon = optimizer.decay_steps or total_steps
    sections = {
        name: {key: getattr(model, field) for key, field in keys.items()} for name, keys in RELEASE_KEYS.items()
    }
    sections["preprocess"] |= {"flip_ft": True, "fmax": model.fmax or model.sample_rate / 2}
    sections["model"] |= {
        "image_size": [model.clip_frames, model.mels],
        "patch_size": [model.patch_frames, model.patch_mels],
        "in_chans": 1,
        "frequency_first": False,
        "qk_norm": True,  # as in the releases; the makers' blocks discard it
        "mask_ratio": objective.mask_ratio,
        "mask_probs": [
            round(1 - objective.block_share - objective.stripe_share, 12),
            objective.block_share,
            objective.stripe_share,
        ],
        "mask_warmup_start": round(objective.curriculum_start * horizon),
        "mask_warmup_end": round(objective.curriculum_end * horizon),
    }
    warmup_from = 1 / max(optimizer.warmup_steps, 1) if optimizer.warmup_from is None else optimizer.warmup_from
    sections["train"] = {
        "total_steps": total_steps,
        "warmup_steps": optimizer.warmup_steps,
        "gradient_accumulation_step": spec.train.micro_batches,
        "clip_grad": optimizer.clip_norm,
        "norm_pix_loss": objective.normalize_targets,
        "save_checkpoint_stride": spec.checkpoint.every_steps or total_steps,
        "grad_checkpointing_step": None,
        "random_seed": spec.seed,
        "tracker": [],
        "optimizer": {
            "start_lr": optimizer.lr * warmup_from,
            "peak_lr": optimizer.lr,
            "final_lr": optimizer.lr * optimizer.floor,
            "adam_b1": optimizer.betas[0],
            "adam_b2": optimizer.betas[1],
            "start_wd": optimizer.weight_decay,
            "final_wd": optimizer.weight_decay
            if optimizer.final_weight_decay is None
            else optimizer.final_weight_decay,
            "start_ema": objective.momentum,
            "final_ema": objective.final_momentum,
        },
    }
    return {"exp_name": spec.name, "log_dir": "logs", **sections}


def write_release(
    spec: Spec,
    weights: Mapping[str, Tensor],
    statistics: MelStatistics,
    step: int,
    loss: float | None,
    folder: Path,
) -> None:
    tensors = for_published_statistics(weights, statistics) if spec.model.normalize else weights
    path = folder / "checkpoint" / f"step-{step:07d}_loss-{loss or 0:.6f}" / "model.safetensors"
    write_tensors(path, {name: Shard(tensor) for name, tensor in tensors.items()})
    (folder / RELEASE_CONFIG).write_text(json.dumps(release_config(spec, step), indent=4) + "\n")
