"""The configuration files of a dots.tts model folder, checked and put in the terms of our spec."""

from __future__ import annotations

import json
import math
from typing import Any

from dalsegno.documents import decode
from dalsegno.errors import DataError
from dalsegno.storage.store import Store, open_store

CONFIG, LLM_CONFIG, WEIGHTS = "config.json", "llm_config.json", "model.safetensors"
VOCODER, SPEAKER_ENCODER, STATISTICS = "vocoder.safetensors", "speaker_encoder.safetensors", "latent_stats.pt"

# Our field, and their key for it.
_STACK = {"width": "hidden_size", "depth": "num_layers", "heads": "num_heads", "ffn_width": "ffn_hidden_size"}
_LLM = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "ffn_width": "intermediate_size",
}
_VOCODER_SIZES = (
    *("downsample_rates", "downsample_channels", "upsample_rates", "upsample_kernel_sizes"),
    *("upsample_initial_channel", "resblock_kernel_sizes", "resblock_dilation_sizes"),
)
# By section and key: the one value that is built here, and what the makers' code takes an absent key for.
_FLAGS: dict[str, dict[str, tuple[Any, Any]]] = {
    "PatchEncoder": {"norm_layer": ("RMSNorm", "LayerNorm"), "causal": (True, True)},
    "DiT": {
        "norm_layer": ("RMSNorm", "LayerNorm"),
        "qk_norm": (True, False),
        "qkv_bias": (False, False),
        "modulation": (True, True),
        "rotary_bias": (True, True),
        "alibi_bias": (False, False),
        "dropout": (0, 0),
        "attn_dropout": (0, 0),
    },
    "vocoder": {
        "resblock": ("1", "1"),
        "activation": ("snakebeta", "snakebeta"),
        "snake_logscale": (True, True),
        "causal": (True, False),
        "causal_encoder": (True, False),
        "use_bias_at_final": (False, True),
        "use_tanh_at_final": (False, True),
        "num_encoder_lookahead": (2, 2),
        "num_decoder_lookahead": (2, 2),
    },
}


def llm_sizes(section: dict[str, int]) -> dict[str, int]:
    """Our `model.llm`, under the keys of a Qwen2 config."""
    return {key: section[field] for field, key in _LLM.items()}


def model_root(folder: Store) -> Store:
    """A checkpoint of the makers' trainer keeps the model in a subfolder."""
    return open_store(folder.uri("model")) if folder.exists(f"model/{LLM_CONFIG}") else folder


def read_json(folder: Store, name: str) -> dict[str, Any]:
    try:
        document = json.loads(decode(folder.read(name), folder.uri(name)))
    except json.JSONDecodeError as error:
        raise DataError(f"{folder.uri(name)}, line {error.lineno}: not valid JSON ({error.msg})") from None
    if not isinstance(document, dict):
        raise DataError(f"{folder.uri(name)}: expected a JSON object")
    return document


def model_section(folder: Store) -> dict[str, Any] | None:
    """None if the folder is not a dots.tts model's."""
    folder = model_root(folder)
    if not (folder.exists(LLM_CONFIG) or folder.exists(VOCODER)):
        return None
    needed = [CONFIG, LLM_CONFIG, WEIGHTS, VOCODER, SPEAKER_ENCODER, STATISTICS, "tokenizer_config.json"]
    needed += (
        ["merges.txt"] if folder.exists("vocab.json") and not folder.exists("tokenizer.json") else ["tokenizer.json"]
    )
    if missing := [name for name in needed if not folder.exists(name)]:
        raise DataError(f"{folder.url} lacks {', '.join(missing)}; a dots.tts model needs its whole folder")

    config, llm = read_json(folder, CONFIG), read_json(folder, LLM_CONFIG)
    if absent := [key for key in _LLM.values() if key not in llm]:
        raise DataError(f"{folder.uri(LLM_CONFIG)}: the key '{absent[0]}' is missing")
    if not llm.get("tie_word_embeddings"):
        raise DataError(f"{folder.uri(LLM_CONFIG)}: only a model with tie_word_embeddings is supported")
    try:
        _check(config)
        return {
            "codec": "audio_vae",
            "sample_rate": config["vocoder"]["sample_rate"],
            "hop": math.prod(config["vocoder"]["downsample_rates"]),
            "latent_dim": config["latent_dim"],
            "patch_size": config["patch_size"],
            "llm": {field: llm[key] for field, key in _LLM.items()},
            "patch_encoder": {field: config["PatchEncoder"][key] for field, key in _STACK.items()},
            "flow_head": {field: config["DiT"][key] for field, key in _STACK.items()}
            | {"rope_base": config["DiT"].get("rotary_theta", 10_000.0)},
            "cfg_droprate": config.get("cfg_droprate", 0.2),
            "xvec_drop_rate": config.get("xvec_drop_rate", 0.2),
            "fm_sigma": config.get("fm_sigma", 0.0),
        }
    except KeyError as error:
        raise DataError(f"{folder.uri(CONFIG)}: the key {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise DataError(f"{folder.uri(CONFIG)}: {error}") from None


def _check(config: dict[str, Any]) -> None:
    if (config.get("meanflow") or {}).get("enabled") or config.get("sampling"):
        raise ValueError("this model is distilled (it has 'meanflow' or 'sampling'); use one that is not")
    for section, flags in _FLAGS.items():
        for key, (supported, default) in flags.items():
            if (value := config[section].get(key, default)) != supported:
                raise ValueError(f"{section}.{key} is {json.dumps(value)}; only {json.dumps(supported)} is supported")
    vocoder = config["vocoder"]
    if absent := [key for key in _VOCODER_SIZES if key not in vocoder]:
        raise KeyError(f"vocoder.{absent[0]}")
    if vocoder["upsample_kernel_sizes"] != [2 * rate for rate in vocoder["upsample_rates"]]:
        raise ValueError("vocoder.upsample_kernel_sizes must be twice vocoder.upsample_rates")
