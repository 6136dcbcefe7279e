import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from dalsegno import load
from dalsegno.documents import merge
from dalsegno.errors import DataError, SpecError
from dalsegno.spec import resolve
from dalsegno.storage.model_folders import read_origin
from dalsegno.training.checkpoints.inference import export, open_model
from dalsegno.training.methods.tts.codecs import ReleasedCodec
from dalsegno.training.methods.tts.release import read_statistics
from support.training import resolved, train


@pytest.fixture
def own(release, tmp_path):
    return shutil.copytree(release, tmp_path / "checkpoint-00000500" / "model")


def edit(path, changes):
    path.write_text(json.dumps(merge(json.loads(path.read_text()), changes)))


@pytest.mark.slow
def test_a_release_is_fine_tuned_and_exported_in_its_own_format(spec, own, tmp_path, monkeypatch):
    edit(own / "config.json", {"streaming": {"warmup_ta": 1}})
    weights = {name: tensor.bfloat16() for name, tensor in load_file(own / "model.safetensors").items()}
    save_file(weights, own / "model.safetensors")
    original = {file.name: file.read_bytes() for file in own.iterdir()}
    encoded, encode = [], ReleasedCodec.encode
    monkeypatch.setattr(ReleasedCodec, "encode", lambda *given: encoded.append(1) or encode(*given))
    changes = {"preset": "dots_tts", "init_from": str(own.parent), "model": {"cfg_droprate": 0.5}}
    changes |= {"checkpoint": {"every_steps": 1}, "samples": {"count": 1}}
    run = train(tmp_path / "run", spec, changes, {"evaluation": {"when": "final", "utterances": 1, "recognizer": None}})
    assert len(encoded) == 6
    assert {"flow_loss", "speaker_similarity", "stop_rate"} <= set(run.scores)
    first, second = (next(folder.rglob("vocoder.safetensors")) for folder in run.checkpoints.values())
    assert first.samefile(second)

    shutil.rmtree(own)
    export(run.final, tmp_path / "export")
    exported = {file.name: file.read_bytes() for file in (tmp_path / "export").iterdir()}
    assert {name for name in original if exported[name] != original[name]} == {"config.json", "model.safetensors"}
    assert json.loads(exported["config.json"]) == json.loads(original["config.json"]) | {"cfg_droprate": 0.5}
    tuned = load_file(tmp_path / "export" / "model.safetensors")
    assert set(tuned) == set(weights)
    assert 0 < max((tuned[name] - weights[name].float()).abs().max() for name in weights) < 1e-4
    ours, theirs = (load(model).speak("a", max_seconds=0.3).samples for model in (run.final, tmp_path / "export"))
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(("field", "value"), [("sample_rate", 24_000), ("patch_size", 2), ("codec", "mel")])
def test_a_spec_that_contradicts_the_release_is_refused(spec, release, field, value):
    with pytest.raises(SpecError, match=f"model.{field}: .* contradicts init_from"):
        resolved(spec, {"init_from": str(release), "model": {field: value}})


def test_the_rate_of_a_from_scratch_preset_gets_a_warning_on_a_release(spec, release):
    for preset, is_warned in (("tiny", True), ("dots_tts", False)):
        document = merge(spec, {"init_from": str(release), "preset": preset})
        assert ("optimizer.lr" in dict(resolve(document, read_origin(str(release))).warnings)) == is_warned


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"meanflow": {"enabled": True}}, "distilled"),
        ("config.json", {"sampling": {"solver": "scm"}}, "distilled"),
        ("config.json", {"vocoder": {"causal": False}}, "vocoder.causal is false; only true"),
        ("config.json", {"DiT": {"norm_layer": "LayerNorm"}}, "DiT.norm_layer"),
        ("llm_config.json", {"tie_word_embeddings": False}, "tie_word_embeddings"),
    ],
)
def test_a_variant_that_is_not_built_here_is_refused_by_its_config(own, file, changes, message):
    edit(own / file, changes)
    with pytest.raises(DataError, match=f"{file}: .*{message}"):
        read_origin(str(own))


@pytest.mark.parametrize("name", ["config.json", "vocoder.safetensors", "latent_stats.pt", "tokenizer.json"])
def test_a_missing_file_is_named(own, name):
    (own / name).unlink()
    with pytest.raises(DataError, match=f"lacks {name}"):
        read_origin(str(own))


def test_a_missing_frozen_tensor_is_named(own):
    tensors = load_file(own / "vocoder.safetensors")
    del tensors["pre_proj.bias"]
    save_file(tensors, own / "vocoder.safetensors")
    method = open_model(own).method
    with pytest.raises(DataError, match=r"vocoder.safetensors lacks tensor 'pre_proj.bias'"):
        method.codec.encode(np.zeros(method.spec.model.patch_samples, np.float32))


def test_statistics_may_be_numpy_arrays_of_any_shape_that_broadcasts(tmp_path):
    torch.save({"mean": np.array([[[1.0, 2.0]]]), "var": np.array([4], np.float32)}, tmp_path / "latent_stats.pt")
    assert read_statistics(tmp_path, 2) == ([1, 2], [4, 4])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"mean": torch.zeros(2), "var": torch.ones(2), "source": Path("corpus")}, "more than tensors and arrays"),
        ({"mean": torch.zeros(3), "var": torch.ones(3)}, "each of 2 values"),
        ({"mean": torch.zeros(2)}, "should hold 'mean' and 'var'"),
        ({"mean": torch.zeros(2), "var": torch.zeros(2)}, "not positive"),
    ],
)
def test_other_statistics_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "latent_stats.pt")
    with pytest.raises(DataError, match=message):
        read_statistics(tmp_path, 2)
