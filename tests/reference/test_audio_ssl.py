import shutil

import json5
import pytest
import torch
from safetensors.torch import load_file, save_file

import dalsegno
from dalsegno.training.checkpoints.inference import export, open_model
from dalsegno.training.methods.audio_ssl.data import Clips
from dalsegno.training.methods.audio_ssl.model import grid_angles
from dalsegno.training.methods.audio_ssl.objective import summed_loss
from dalsegno.training.parallel.building import materialize
from support.reference import assert_near, case_folder, rebuild_weights

FOLDER = case_folder("audio_ssl")


@pytest.fixture(scope="module")
def case():
    return load_file(FOLDER / "case.safetensors")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pupum2dV2_25hz_tiny")
    shutil.copyfile(FOLDER / "args.json", folder / "args.json")
    step = folder / "checkpoint" / "step-0500000_loss-0.125"
    step.mkdir(parents=True)
    save_file(rebuild_weights(FOLDER)["model.safetensors"], step / "model.safetensors")
    return folder


@pytest.fixture
def opened(release):
    return open_model(release)


@pytest.fixture
def network(opened):
    return materialize(opened.method, opened.weights).eval()


def indices(case):
    return case["in.visible_index"].long(), case["in.masked_index"].long()


def test_the_front_end_matches(network, case):
    filters = torch.zeros_like(network.front_end.filters)
    filters[tuple(case["debug.mel_filter_index"].long().T)] = case["debug.mel_filter_value"]
    assert_near(network.front_end.filters, filters, 1e-7)
    assert_near(network.mel(case["in.waveform"]), case["mel"][:, 0], 1e-4)


def test_patches_and_rotary_tables_match(network, case):
    tokens, grid = network.patch_embed(case["mel"][:, 0])
    assert_near(tokens, case["debug.patch_tokens"], 1e-4)
    for part, name in ((network.student, "debug.rope_encoder"), (network.predictor, "debug.rope_predictor")):
        angles = grid_angles(grid, part.head_size, tokens.device).repeat_interleave(2, -1)
        assert_near(torch.cat([angles.sin(), angles.cos()], -1), case[name], 2e-4)


def test_student_predictor_and_teacher_match(network, case):
    seen = {}
    for name, module in {
        "debug.student_block0_attention": network.student.blocks[0].attn,
        "debug.student_block0": network.student.blocks[0],
        "debug.predictor_block0": network.predictor.blocks[0],
        "student_output": network.student,
    }.items():
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    seen["prediction"], seen["target"] = network(case["mel"][:, 0], *indices(case))
    assert len(seen) == 6
    for name, value in seen.items():
        assert_near(value, case[name], 1e-3)


def test_losses_and_gradients_match(opened, network, case):
    batch = Clips(case["in.waveform"], *indices(case))
    count = opened.method.counts(batch)["loss"]
    loss = opened.method.sums(network, batch)["loss"] / count
    assert_near(loss, case["loss"].reshape(()), 1e-4)
    plain = summed_loss(*network(case["mel"][:, 0], *indices(case)), normalize=False) / count
    assert_near(plain, case["loss_unnormalised_target"].reshape(()), 1e-4)
    loss.backward()
    for name in ("patch_embed.proj.bias", "predictor.mask_token"):
        assert_near(network.get_parameter(name).grad, case[f"grad.{name}"], 2e-5)


def test_features_match_at_both_lengths(network, case):
    mel = case["mel"][:, 0]
    assert_near(network.features(mel).flatten(1, 2), case["teacher_features"], 1e-3)
    short = mel[:, : int(case["in.short_frames"])]
    assert_near(network.features(short).flatten(1, 2), case["teacher_features_short"], 1e-3)


def test_a_loaded_release_embeds_as_the_makers_do(release, case):
    embedding = dalsegno.load(release, device="cpu").embed(case["in.waveform"][0])
    expected = case["teacher_features"][0]
    assert_near(torch.from_numpy(embedding.clip), expected.mean(0), 1e-3)
    assert_near(torch.from_numpy(embedding.frames), expected.reshape(len(embedding.frames), -1), 1e-3)


def test_import_then_export_gives_the_same_tensors_and_config_keys(release, tmp_path):
    export(release, tmp_path)
    [weights] = tmp_path.glob("checkpoint/step-*_loss-*/model.safetensors")
    torch.testing.assert_close(load_file(weights), rebuild_weights(FOLDER)["model.safetensors"], rtol=0, atol=0)
    theirs, ours = (json5.loads((folder / "args.json").read_text()) for folder in (release, tmp_path))
    assert ours["preprocess"] == theirs["preprocess"]
    for key, value in theirs["model"].items():
        assert key.startswith("mask_") or key in ("image_size", "qk_norm") or ours["model"][key] == value, key
    assert set(ours["model"]) >= set(theirs["model"])
    assert set(ours["train"]) >= set(theirs["train"])
