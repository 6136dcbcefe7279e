import numpy as np
import pytest
import torch

from dalsegno.training.methods.audio_diffusion.diffusion import mixing_weights, target
from dalsegno.training.methods.audio_diffusion.sampling import guided, sample, sample_clips
from support.audio_diffusion import full_given, model_options, random_network

PREDICTIONS = ["v", "rectified_flow", "rf_denoiser"]


def noise(*shape):
    generator = torch.Generator().manual_seed(0)
    return lambda: torch.randn(*shape, generator=generator)


def exact(prediction, mean, spread=0.0):
    """The best possible model of data that is normal around `mean`."""

    def predict(x, t):
        a, s = mixing_weights(prediction, t)
        clean = mean + a * spread**2 / (a**2 * spread**2 + s**2) * (x - a * mean)
        return target(prediction, clean, (x - a * clean) / s, t)

    return predict


@pytest.mark.parametrize("steps", [1, 8])
@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_each_sampler_recovers_a_known_target_from_an_exact_model(prediction, steps):
    known = torch.linspace(-2, 3, 20)
    torch.testing.assert_close(sample(prediction, exact(prediction, known), noise(20), steps), known)


@pytest.mark.parametrize("prediction", ["v", "rectified_flow"])
def test_deterministic_samplers_carry_noise_onto_a_known_distribution(prediction):
    made = sample(prediction, exact(prediction, 2.0, 0.5), noise(100), 400)
    torch.testing.assert_close(made, 2 + 0.5 * noise(100)(), atol=0.02, rtol=0)


def test_the_denoiser_noises_its_estimate_afresh():
    draws, seen = iter(torch.tensor([8.0, 2.0, 99.0])), []

    def predict(x, t):
        seen.append((x.item(), t.item()))
        return torch.tensor(4.0)

    # 8 - 4 = 4 is mixed half and half with the new noise 2; from there, 3 - 0.5 × 4 = 1.
    assert sample("rf_denoiser", predict, lambda: next(draws), 2) == 1
    assert seen == [(8, 1), (3, 0.5)]


@pytest.mark.parametrize(("guidance", "expected"), [(0, 1), (1, 3), (2.5, 6)])
def test_guidance_pushes_away_from_the_unconditional_prediction(guidance, expected):
    predict = guided(lambda x, t: 3 * x, lambda x, t: x, guidance)
    assert predict(torch.tensor(1.0), torch.tensor(0.5)) == expected


def test_a_clip_is_the_same_alone_and_in_a_batch():
    options = model_options(prediction="rf_denoiser")
    network, clips = random_network(options), [full_given(options, seed) for seed in range(3)]
    together = sample_clips(network, clips, [np.random.default_rng(n) for n in range(3)], 3, 2.0)
    alone = sample_clips(network, clips[2:], [np.random.default_rng(2)], 3, 2.0)
    np.testing.assert_allclose(together[2:], alone, rtol=1e-3, atol=1e-3)
