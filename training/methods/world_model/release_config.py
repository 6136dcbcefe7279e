"""The `config.json` of HMA's releases, read as the `model` section of a spec."""

from __future__ import annotations

import json
import math
from typing import Any

from dalsegno.documents import decode, merge
from dalsegno.errors import DataError
from dalsegno.storage.store import Store

CONFIG, WEIGHTS = "config.json", "model.safetensors"
EXTRAS = "dalsegno.json"  # in our exports: what the makers' config has no key for
VAE_FACTOR = 8  # pixels along a cell's side, for the makers' VAE

# Their key to our field.
KEYS = {
    "T": "frames",
    "num_prompt_frames": "prompt_frames",
    "patch_size": "patch",
    "d_model": "width",
    "num_layers": "depth",
    "num_heads": "heads",
    "mlp_ratio": "mlp_ratio",
    "mlp_drop": "dropout",
    "qkv_bias": "qkv_bias",
    "proj_bias": "proj_bias",
    "mlp_bias": "mlp_bias",
    "qk_norm": "qk_norm",
    "use_mup": "mup",
    "action_token_size": "action_slots",
    "diffloss_w": "head_width",
    "diffloss_d": "head_depth",
}


def read_model(folder: Store) -> dict[str, Any] | None:
    config = _read_json(folder, CONFIG)
    if not {"d_model", "T", "S"} <= set(config):
        return None
    name = folder.uri(CONFIG)
    if not config.get("Diffusion"):
        raise DataError(f"{name}: this is HMA's discrete model; only the one with a diffusion head is supported")
    if not folder.exists(WEIGHTS):
        raise DataError(f"{folder.url} has {CONFIG} but no {WEIGHTS}")
    try:
        if not config["action_domains"]:
            raise ValueError("action_domains is empty, and only models that take actions are supported")
        side = math.isqrt(config["S"])
        if side * side != config["S"]:
            raise ValueError(f"S is {config['S']}, which is not a square")
        model = {field: config[key] for key, field in KEYS.items()} | {
            "action_network": _action_network(config["action_network"]),
            "prediction": "noise",
            "noise_scale": 1.0,
            "image_size": [side * VAE_FACTOR] * 2,
            "sampling": {
                "steps": int(config["num_sampling_steps"]),
                "rounds": config["maskgit_steps"],
                "keep_revealed": False,
            },
        }
    except KeyError as error:
        raise DataError(f"{name}: the key {error} is missing") from None
    except (ValueError, TypeError) as error:
        raise DataError(f"{name}: {error}") from None
    return merge(model, _read_json(folder, EXTRAS).get("model", {}))


def _read_json(folder: Store, key: str) -> dict[str, Any]:
    if not folder.exists(key):
        return {}
    try:
        document = json.loads(decode(folder.read(key), folder.uri(key)))
    except ValueError as error:
        raise DataError(f"{folder.uri(key)}: not valid JSON ({error})") from None
    return document if isinstance(document, dict) else {}


def _action_network(theirs: str) -> str:
    """The makers match by substring, and `mlp` wins over the other steps."""
    step = next((word for word in ("mlp", "cross_attention", "modulate") if word in theirs), None)
    if step == "cross_attention":
        raise ValueError("its cross-attention runs along another axis than ours, so the weights would not carry over")
    if step is None and "concat" not in theirs:
        raise ValueError(f"action_network is {theirs!r}, which is not known")
    return "+".join(word for word in ("concat", step) if word and word in theirs)
