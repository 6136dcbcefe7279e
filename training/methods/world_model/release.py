"""Reads and writes HMA's checkpoints, whose tensors have other names and keep each domain inside the layers."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno.documents import decode
from dalsegno.errors import DataError

from ...checkpoints.tensors import Renamed, Shard, TensorFiles, write_tensors
from .head import Head
from .layout import Domain, Layout, Scaling, Shape
from .model import Network
from .release_config import CONFIG, EXTRAS, KEYS, WEIGHTS
from .spec import Model as Options
from .spec import Spec

# Our names to theirs. Every rule is applied, in this order, once the domain's number has become its name.
RENAMES = (
    (r"^domains\.([^.]+)\.stem\.", r"action_mlp.\1.model."),
    (r"^domains\.([^.]+)\.steps\.(\d+)\.shift_and_scale\.", r"layers.\2.action_projectors.\1.adaLN_modulation."),
    (r"^domains\.([^.]+)\.steps\.(\d+)\.output\.", r"layers.\2.action_projectors.\1.linear_out."),
    (r"^(layers\.\d+\.(spatial|temporal))\.", r"\1_attn."),
    (r"^layers\.", "decoder.layers."),
    (r"^embedding\.", "token_embed."),
    (r"^positions$", "pos_embed_TSC"),
    (r"^input_norm\.", "z_proj_ln."),
    (r"^readout\.", "out_x_proj."),
    (r"^output_norm\.", "decoder_norm."),
    (r"^head_positions$", "diffusion_pos_embed_learned"),
    (r"^head\.time\.", "head.time_embed."),
    (r"^head\.condition\.", "head.cond_embed."),
    (r"^head\.input\.", "head.input_proj."),
    (r"^(head\.blocks\.\d+)\.norm\.", r"\1.in_ln."),
    (r"^(head\.blocks\.\d+)\.modulation\.", r"\1.adaLN_modulation.1."),
    (r"^head\.blocks\.", "head.res_blocks."),
    (r"^head\.modulation\.", "head.final_layer.adaLN_modulation.1."),
    (r"^head\.output\.", "head.final_layer.linear."),
    (r"^head\.", "diffloss.net."),
)
IDLE = ("action_mask_tokens", "action_diff_losses.")  # always saved, and unused by a model that predicts only video


def their_name(name: str, domains: list[str]) -> str:
    name = re.sub(r"^domains\.(\d+)\.", lambda found: f"domains.{domains[int(found[1])]}.", name)
    for ours, theirs in RENAMES:
        name = re.sub(ours, theirs, name)
    return name


def _statistics_names(domain: str) -> list[str]:
    return [f"action_preprocessor.{domain}.{part}" for part in ("mean", "std")]


def read_layout(folder: Path) -> Layout:
    """The action statistics are in both files, and those among the tensors count."""
    config, tensors = json.loads(decode((folder / CONFIG).read_bytes(), CONFIG)), TensorFiles([folder / WEIGHTS])
    extras = json.loads((folder / EXTRAS).read_bytes()) if (folder / EXTRAS).exists() else {}
    try:
        domains = []
        for name, width in zip(config["action_domains"], config["d_actions"], strict=True):
            mean, std = (tensors[key].flatten().tolist() for key in _statistics_names(name))
            if width % len(mean):
                raise ValueError(f"d_actions gives '{name}' {width} values a frame, and one action has {len(mean)}")
            known = extras.get("domains", {}).get(name, {"hz": None})
            domains.append(Domain(name=name, stride=width // len(mean), mean=mean, std=std, **known))
        side = math.isqrt(config["S"])
        return Layout(
            shape=Shape(side, side, config["vae_embed_dim"]),
            pixels=extras.get("pixels"),
            encoder=extras.get("encoder"),
            origin="this model",
            domains=domains,
        )
    except KeyError as error:
        raise DataError(f"'{folder}': {error} is missing from {CONFIG} or {WEIGHTS}") from None
    except (ValueError, TypeError) as error:
        raise DataError(f"'{folder / CONFIG}': {error}") from None


def read_weights(folder: Path, options: Options) -> Mapping[str, Tensor]:
    layout, tensors = read_layout(folder), TensorFiles([folder / WEIGHTS])
    with torch.device("meta"):
        network = Network(options.model_copy(update={"predict_actions": False}), layout)
    names = {name: their_name(name, layout.names) for name in network.state_dict()}
    expected = {*names.values(), *(key for domain in layout.names for key in _statistics_names(domain))}
    stored = {name for name in tensors if not name.startswith(IDLE)}
    for verb, odd in (("lacks", expected - stored), ("has the unknown", stored - expected)):
        if odd:
            more = f" and {len(odd) - 1} more" if len(odd) > 1 else ""
            raise DataError(f"'{folder / WEIGHTS}' {verb} tensor '{min(odd)}'{more}; it does not go with its {CONFIG}")
    return Renamed(tensors, names)


def is_expressible(options: Options, layout: Layout) -> bool:
    """Whether the makers' code would compute the same from these weights."""
    return (
        (options.prediction, options.noise_scale) == ("noise", 1)
        and not options.predict_actions
        and options.action_network.removeprefix("concat+") not in ("cross_attention", "none")
        and layout.shape.height == layout.shape.width
        and layout.scaling == Scaling()
    )


def write_release(spec: Spec, layout: Layout, weights: Mapping[str, Tensor], folder: Path) -> None:
    options = spec.model
    tensors = {their_name(name, layout.names): tensor for name, tensor in weights.items()}
    # Their loader is strict, so it needs the idle tensors too.
    tensors["action_mask_tokens"] = torch.zeros(1, options.frames, 1, options.width)
    for domain in layout.domains:
        tensors |= zip(_statistics_names(domain.name), map(torch.tensor, (domain.mean, domain.std)), strict=True)
        with torch.device("meta"):
            idle = Head(domain.chunk_width, options)
        for name, tensor in idle.state_dict(prefix="head.").items():
            theirs = their_name(name, []).replace("diffloss", f"action_diff_losses.{domain.name}")
            tensors[theirs] = torch.zeros(tensor.shape)
    write_tensors(folder / WEIGHTS, {name: Shard(tensor) for name, tensor in tensors.items()})

    extras = {
        "model": options.model_dump(include={"vae", "image_size", "pixel_block", "sampling"}),
        "pixels": layout.pixels,
        "encoder": layout.encoder,
        "domains": {domain.name: domain.model_dump(include={"hz", "columns"}) for domain in layout.domains},
    }
    for name, document in ((CONFIG, _config(spec, layout)), (EXTRAS, extras)):
        (folder / name).write_text(json.dumps(document, indent=2, sort_keys=True) + "\n")


def _config(spec: Spec, layout: Layout) -> dict[str, Any]:
    options, objective = spec.model, spec.objective
    return {key: getattr(options, field) for key, field in KEYS.items()} | {
        "Diffusion": True,
        "S": layout.shape.height * layout.shape.width,
        "vae_embed_dim": layout.shape.channels,
        "vae_stride": 1,
        "image_vocab_size": None,
        "action_network": options.action_network,
        "action_domains": layout.names,
        "d_actions": [domain.chunk_width for domain in layout.domains],
        "action_stats": [[domain.mean, domain.std] for domain in layout.domains],
        "use_actions": True,
        "init_actions": True,
        "jointly_predict_actions": False,
        "jointly_predict_states": True,
        "num_sampling_steps": str(options.sampling.steps),
        "maskgit_steps": options.sampling.rounds,
        "non_mlm_ratio": objective.clean_prompt_share,
        "dataloader_apply_corruption": False,
        "dataloader_apply_mask": True,
        "dataloader_mask_ratio_min": objective.mask_floor,
        "diffusion_batch_mul": objective.noise_draws,
    }
