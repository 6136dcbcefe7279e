import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from dalsegno.errors import DataError, SpecError
from support.audio_diffusion import SMALL
from support.training import resolved, train

EVALUATED = {"evaluation": {"when": "final"}}


def network(tensors, name):
    return {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")}


def assert_identical(tensors, others):
    assert tensors
    torch.testing.assert_close(tensors, others, rtol=0, atol=0)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("objective", "constant"),
    [
        ({"loss": "dpo"}, math.log(2)),
        ({"loss": "dpo", "label_smoothing": 0.2}, math.log(2)),
        ({"loss": "ipo"}, 1 / 4),
        ({"loss": "ipo", "beta": 5}, 1 / 100),
        ({"loss": "kto"}, 0.5),
    ],
)
def test_each_loss_starts_at_its_constant_and_one_step_raises_the_margin(
    tuning, objective, constant, swapped, tmp_path
):
    own = {"objective": {**objective, "swap_labels": swapped}, "train": {"steps": 1, "micro_batch_size": 16}}
    run = train(tmp_path, tuning, own, EVALUATED, {"samples": {"count": 0, "scored": 0}})
    assert [run.series("train/loss")[1], run.series("val/loss")[0]] == pytest.approx([constant] * 2, rel=1e-5)
    assert run.series("val/won")[0] == 0.5
    assert run.series("val/margin")[1] > run.series("val/margin")[0] == 0
    assert (run.scores["reward_margin"]["value"] < 0) == swapped  # scores go by the data's own labels


def test_kto_learns_from_clips_that_come_unpaired(tuning, manifests, tmp_path):
    own = {"data": {"train": manifests["labelled"]}, "objective": {"loss": "kto", "beta": 100}, "train": {"steps": 10}}
    run = train(tmp_path, tuning, own, EVALUATED)
    assert run.series("train/loss")[1] == 0.5
    assert run.series("val/chosen_reward")[10] > run.series("val/rejected_reward")[10]
    assert run.scores["preference_accuracy"]["value"] > 0.8
    assert not run.series("train/margin")


def test_the_anchor_adds_the_chosen_error_to_the_loss(tuning, tmp_path):
    run = train(tmp_path, tuning, {"objective": {"anchor": 2}})
    assert run.series("train/loss")[1] == pytest.approx(0.25 + 2 * run.series("train/chosen_error")[1])


def test_without_a_reference_a_reward_is_the_negative_error(tuning, tmp_path):
    run = train(tmp_path, tuning, {"objective": {"reference_free": True}}, EVALUATED)
    assert run.series("train/chosen_reward")[1] == -run.series("train/chosen_error")[1]
    assert not network(run.tensors(), "reference")
    assert "reference_error" not in run.scores


@pytest.fixture
def interrupted(tuning, tmp_path):
    """A spec, and its run as it stood after 2 of 4 steps."""
    spec = {**tuning, "train": {**tuning["train"], "steps": 4}, "checkpoint": {"every_steps": 2}}
    run = train(tmp_path / "interrupted", spec)
    shutil.rmtree(run.final)
    return spec, run


def test_the_reference_is_unchanged_after_a_resume(interrupted, denoised):
    spec, run = interrupted
    tensors = train(run.out, spec).tensors(4)
    assert_identical(network(tensors, "reference"), network(denoised.tensors(), "policy"))
    assert not torch.equal(tensors["policy.output.weight"], tensors["reference.output.weight"])
    assert not [name for name in tensors if "/reference." in name]  # no optimizer state


def test_a_resume_refuses_a_reference_that_has_changed(interrupted):
    spec, run = interrupted
    file = next(run.final.glob("tensors-*"))
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    tensors["reference.output.bias"][0] += 1e-6
    save_file(tensors, file)
    with pytest.raises(DataError, match="the checkpoint: its reference has the SHA-256"):
        train(run.out, spec)


def test_a_second_round_is_measured_from_the_first_ones_policy(interrupted, tuning, tmp_path):
    first = interrupted[1]
    second = train(tmp_path / "second", tuning, {"init_from": str(first.final)})
    assert_identical(network(second.tensors(), "reference"), network(first.tensors(), "policy"))


def test_a_tuned_model_can_be_denoised_further(interrupted, manifests, tmp_path):
    own = {"init_from": str(interrupted[1].final), "objective": {"loss": "denoise"}}
    run = train(tmp_path / "further", SMALL, own, {"data": {"train": manifests["clips"]}})
    assert not network(run.tensors(), "reference")
    assert not (run.final / "assets" / "reference.sha256").exists()


def test_tuning_can_start_from_an_ema_and_keep_several_of_its_own(tuning, denoised, tmp_path):
    emas = [{"name": "a", "decay": 0.5, "warmup": False}, {"name": "b", "decay": 0.9, "warmup": False}]
    tensors = train(tmp_path, tuning, {"init_weights": "slow", "emas": emas}).tensors()
    assert_identical(network(tensors, "reference"), network(denoised.tensors(), "ema/slow/policy"))
    moved = [
        (tensors[f"{prefix}policy.output.weight"] - tensors["reference.output.weight"]).norm()
        for prefix in ("", "ema/a/", "ema/b/")
    ]
    assert moved[0] > moved[1] > moved[2] > 0


@pytest.mark.slow
def test_sharding_splits_the_reference_too_also_in_bf16_and_the_prefix_form(manifests, tuning, tmp_path):
    form = {"model": {"form": "prefix", "freeze_pads": True}}
    start = train(tmp_path / "start", SMALL, form, {"data": {"train": manifests["clips"]}})
    own = {"init_from": str(start.final), "train": {"parallel": "fsdp", "precision": "bf16"}}
    run = train(tmp_path / "tuned", tuning, own, ranks=2)
    whole = network(start.tensors(), "policy")
    assert_identical(network(run.tensors(), "reference"), whole)
    assert run.series("train/loss")[1] == pytest.approx(0.25, abs=1e-6)
    shares = [network(load_file(file), "reference").values() for file in run.final.glob("tensors-*")]
    half = sum(map(torch.numel, whole.values())) / 2
    assert [sum(map(torch.numel, share)) for share in shares] == pytest.approx([half] * 2, rel=0.01)


def test_init_from_of_another_size_is_refused_by_field(tuning):
    with pytest.raises(SpecError, match=r"model\.width: 32 contradicts init_from, which has 16"):
        resolved(tuning, {"model": {"width": 32}})


@pytest.mark.slow
def test_the_starter_learns_its_tones_and_then_prefers_them_clean(starter, tmp_path):
    specs = starter("audio_diffusion")
    short = {"train": {"steps": 60, "micro_batches": 1}, "samples": {"scored": 0, "count": 0}}
    first = train(tmp_path / "run", specs["run.yaml"], short)
    assert first.scores["denoising_error"]["high"] < 0.6  # an untrained model has about 1
    tuned = train(tmp_path / "tune", specs["tune.yaml"], short, {"init_from": str(first.final)})
    assert tuned.scores["preference_accuracy"]["n"] >= 20
    assert tuned.scores["preference_accuracy"]["value"] > 0.8
