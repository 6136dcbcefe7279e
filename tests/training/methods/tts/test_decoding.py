"""The parallel pass of training against sampling, and against itself in other batches."""

import numpy as np
import pytest
import torch

from dalsegno.training.methods.tts.data import Utterance, collate
from dalsegno.training.methods.tts.objective import predict
from dalsegno.training.methods.tts.sampling import Flow, Reader, draw_patches


def utterance(method, patches, layout="basic", text="the cat", **given):
    model, rng = method.spec.model, np.random.default_rng(patches)
    latents, noise = rng.standard_normal((2, patches, model.patch_size, model.latent_dim), np.float32)
    tokens = method.vocabulary.lay_out(layout, method.vocabulary.encode(text), patches)
    speaker = rng.standard_normal(method.codec.speaker_dim, np.float32)
    return Utterance(tokens, latents, speaker, rng.random(), noise, **given)


@pytest.mark.parametrize("layout", ["basic", "interleave"])
@pytest.mark.parametrize(("history", "guidance"), [(0, 0.0), (0, 1.2), (1, 1.2), (3, 2.0)])
@torch.no_grad()
def test_one_parallel_pass_equals_step_by_step_decoding(released, layout, history, guidance):
    method, network = released
    given, steps = utterance(method, 7, layout), 3
    known, noise = torch.from_numpy(given.latents[:history]), torch.from_numpy(given.noise)
    reader = Reader(network, given.tokens, method.vocabulary.audio)
    flow = Flow(network, torch.from_numpy(given.speaker), steps, guidance)
    drawn = list(draw_patches(reader, flow, network, known, noise[history:]))
    latents = torch.cat([known, torch.stack([patch.latents for patch in drawn])])

    # With the drawn patches as its data, the training pass must lead from the same noise to each of them at once.
    clean, x = network.normalize(latents), noise
    for t in np.arange(steps) / steps:
        seen = given._replace(latents=latents, t=t, noise=(x - t * clean) / (1 - t))  # the noise that is x at t
        rows = [seen, seen._replace(keeps_text=False, keeps_speaker=False)]
        (guided, plain), _, stop_logits = predict(network, collate(rows, method.vocabulary))
        x = x + (guided + guidance * (guided - plain)) / steps
    torch.testing.assert_close(x[history:], clean[history:], atol=1e-4, rtol=0)
    stops = [patch.stop_probability for patch in drawn]
    assert stop_logits[0, history:].softmax(-1)[:, 1].tolist() == pytest.approx(stops, abs=1e-5)


@pytest.mark.parametrize("groups", [[[0], [1], [2], [3], [4]], [[0, 4], [1, 2, 3]], [[3], [4, 2, 1, 0]]])
def test_gradients_do_not_depend_on_how_clips_fall_into_micro_batches(released, groups):
    method, network = released
    clips = [
        utterance(method, 1, text="A long text for so short a clip."),
        utterance(method, 2, keeps_text=False),
        utterance(method, 4, "interleave"),
        utterance(method, 7, keeps_speaker=False),
        utterance(method, 12, text="a"),
    ]

    def gradients(groups):
        batches = [collate([clips[number] for number in group], method.vocabulary) for group in groups]
        totals = {name: sum(method.counts(batch)[name] for batch in batches) for name in method.terms}
        loss = sum(value / totals[name] for batch in batches for name, value in method.sums(network, batch).items())
        parameters = dict(network.named_parameters())
        return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))

    torch.testing.assert_close(gradients(groups), gradients([range(len(clips))]), atol=2e-6, rtol=1e-4)


def test_the_stop_loss_trains_only_the_stop_head(released):
    method, network = released
    loss = method.sums(network, collate([utterance(method, 3)], method.vocabulary))["stop_loss"]
    names, parameters = zip(*network.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    assert {name.split(".")[0] for name, grad in zip(names, gradients, strict=True) if grad is not None} == {"eos_proj"}


def test_sigma_leaves_that_much_noise_at_the_end_of_the_flow(released, monkeypatch):
    method, network = released
    monkeypatch.setattr(network, "options", network.options.model_copy(update={"fm_sigma": 0.25}))
    batch, noisy = collate([utterance(method, 2)._replace(t=0.4)], method.vocabulary), []
    with network.coordinate_proj.register_forward_pre_hook(lambda _, given: noisy.extend(given)):
        target = predict(network, batch).target
    torch.testing.assert_close(noisy[0] - 0.4 * target, batch.noise)
    torch.testing.assert_close(noisy[0] + 0.6 * target, network.normalize(batch.latents) + 0.25 * batch.noise)
