import math

import pytest
import torch

from dalsegno.training.methods.audio_diffusion import objective
from dalsegno.training.methods.audio_diffusion.model import Networks
from dalsegno.training.methods.audio_diffusion.options import Objective
from support.audio_diffusion import CHANNELS, FRAMES, full_conditions, model_options, random_network

PAIR = torch.tensor([[True, False]])


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def pair_batch(options, **changes):
    generator = torch.Generator().manual_seed(0)
    batch = objective.Batch(
        clean=torch.randn(2, 2, FRAMES, CHANNELS, generator=generator),
        good=PAIR.repeat(2, 1),
        noise=torch.randn(2, FRAMES, CHANNELS, generator=generator),
        t=torch.tensor([0.25, 0.5]),
        conditions=full_conditions(options, 2),
        valid=None,
        from_mean=torch.tensor([False, False]),
        weight=torch.ones(2),
    )
    return batch._replace(**changes)


class Echo:
    """Predicts its own input, so that an error can be worked out by hand."""

    def __init__(self, prediction):
        self.options = model_options(prediction=prediction)

    def __call__(self, noisy, t, conditions, valid):
        return noisy


def constant_batch(options, t, **changes):
    """The chosen latents are 2, the rejected 4, and the noise 1."""
    clean = torch.tensor([2.0, 4.0])[None, :, None, None].repeat(2, 1, FRAMES, CHANNELS)
    return pair_batch(options, clean=clean, noise=torch.ones(2, FRAMES, CHANNELS), t=torch.full((2,), t), **changes)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"loss": "dpo", "beta": 10}, 0.126928),  # -ln σ(2)
        ({"loss": "dpo", "beta": 10, "label_smoothing": 0.1}, 0.326928),  # 0.9 × 0.126928 + 0.1 × 2.126928
        ({"loss": "ipo", "beta": 1}, 0.09),  # (0.2 - 0.5)²
        ({"loss": "ipo", "beta": 5}, 0.01),  # (0.2 - 0.1)²
        ({"loss": "kto", "beta": 10}, 0.268941),  # z = 0.2, so both sides give 1 - σ(1)
        ({"loss": "kto", "beta": 10, "chosen_weight": 3, "rejected_weight": 2}, 2.5 * 0.268941),
    ],
)
def test_losses_match_cases_worked_by_hand(options, expected):
    losses = objective.preference_losses(Objective(**options), torch.tensor([[0.3, 0.1]]), PAIR)
    assert losses.tolist() == pytest.approx([expected], abs=1e-5)


def test_ktos_baseline_is_never_negative_and_takes_no_gradient():
    options, good = Objective(loss="kto", beta=10, rejected_weight=2), PAIR.T
    losses = objective.preference_losses(options, torch.tensor([[0.1], [-0.3]]), good)
    assert losses.tolist() == pytest.approx([1 - sigmoid(1), 2 * (1 - sigmoid(3))], abs=1e-6)
    reward = torch.tensor([[0.3], [0.1]], requires_grad=True)
    objective.preference_losses(options, reward, good)[0].backward()
    assert reward.grad.flatten().tolist() == pytest.approx([-10 * sigmoid(1) * sigmoid(-1), 0], abs=1e-5)


@pytest.mark.parametrize(
    ("prediction", "t", "expected"),
    [
        # a = √3/2, s = ½: the input is 2a + s and the target a - 2s; then 4a + s and a - 4s.
        ("v", 1 / 3, [(3**0.5 / 2 + 1.5) ** 2, (3 * 3**0.5 / 2 + 2.5) ** 2]),
        # The inputs are 1.75 and 3.25, and the targets -1 and -3.
        ("rectified_flow", 0.25, [2.75**2, 6.25**2]),
        ("rf_denoiser", 0.25, [2.75**2, 6.25**2]),
    ],
)
def test_errors_match_cases_worked_by_hand(prediction, t, expected):
    network = Echo(prediction)
    assert objective.errors(network, constant_batch(network.options, t))[0].tolist() == pytest.approx(expected)


def test_a_mean_input_is_common_to_both_sides_and_each_keeps_its_target():
    network = Echo("rectified_flow")
    batch = constant_batch(network.options, 0.25, from_mean=torch.tensor([True, False]))
    assert objective.errors(network, batch).tolist() == [[3.5**2, 5.5**2], [2.75**2, 6.25**2]]  # the input is 2.5


def test_an_error_is_the_mean_over_the_valid_frames_alone():
    network = Echo("rectified_flow")
    batch = constant_batch(network.options, 0.25, valid=torch.arange(FRAMES) < torch.tensor([[3], [FRAMES]]))
    batch.clean[0, :, 3:] = 100
    assert objective.errors(network, batch).tolist() == [[2.75**2, 6.25**2]] * 2


def test_both_sides_meet_the_same_time_noise_and_conditions():
    options = model_options()
    batch = pair_batch(options)
    batch.clean[:, 1] = batch.clean[:, 0]
    chosen, rejected = objective.errors(random_network(options), batch).T
    torch.testing.assert_close(chosen, rejected)


def test_a_reward_is_the_references_error_less_the_policys_and_rows_count_by_their_weight():
    model = Networks(model_options(), with_reference=False)
    del model.policy, model.reference
    model.policy, model.reference = Echo("rectified_flow"), Echo("v")
    batch = constant_batch(model.policy.options, 1.0, weight=torch.tensor([1.0, 2.0]))
    sums, counts = objective.sums(Objective(loss="ipo", beta=1), model, batch), objective.counts(batch)
    assert counts["preference"] == 3
    # At t = 1 both predict 1. The policy's targets are -1 and -3, and the reference's -2 and -4.
    assert {name: value.item() / counts[name] for name, value in sums.items()} == pytest.approx(
        {
            "chosen_error": 4,
            "rejected_error": 16,
            "chosen_reward": 5,
            "rejected_reward": 9,
            "margin": -4,
            "won": 0,
            "preference": 4.5**2,
        }
    )


@pytest.mark.parametrize("form", ["prefix", "cross_attention"])
def test_errors_keep_full_precision_under_bf16(form):
    options = model_options(form=form)
    network, batch = random_network(options), pair_batch(options)
    with torch.autocast("cpu", torch.bfloat16):
        predicted = network(batch.noise, batch.t, batch.conditions)
        errors = objective.errors(network, batch)
    assert errors.dtype == predicted.dtype == torch.float32
    assert (predicted != predicted.bfloat16()).float().mean() > 0.9
    torch.testing.assert_close(errors, objective.errors(network, batch), rtol=0.05, atol=0)
