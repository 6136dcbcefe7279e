"""A dots.tts model folder with the reference case's made-up weights."""

import json
import shutil

import torch
from safetensors.torch import save_file

from .reference import case_folder, rebuild_weights


def write_release(folder):
    case = case_folder("tts")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "llm_config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(case / name, folder / name)
    statistics = json.loads((case / "latent_stats.json").read_text())
    torch.save({key: torch.tensor(values) for key, values in statistics.items()}, folder / "latent_stats.pt")
    for name, tensors in rebuild_weights(case).items():
        save_file(tensors, folder / name)
    return folder
