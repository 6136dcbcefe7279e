import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from dalsegno.training.checkpoints.inference import export, open_model
from dalsegno.training.methods.tts import campplus, waveforms
from dalsegno.training.methods.tts.codecs import Posterior
from dalsegno.training.methods.tts.data import Utterance, collate
from dalsegno.training.methods.tts.objective import predict, stop_losses
from dalsegno.training.methods.tts.spec import Generation
from dalsegno.training.parallel.building import materialize
from support.reference import assert_near, case_folder, rebuild_weights
from support.tts import write_release

FOLDER = case_folder("tts")
LAYOUTS = ("basic", "interleave")  # of the training rows
FBANK, RESAMPLED = 5e-4, 1e-4


class Given:
    """In place of a generator: the case's own draws, in order."""

    def __init__(self, *draws):
        self._draws = iter(draws)

    def standard_normal(self, shape, dtype):
        return next(self._draws).numpy().reshape(shape)


@pytest.fixture(scope="module")
def case():
    with safe_open(FOLDER / "case.safetensors", "pt") as file:
        return load_file(FOLDER / "case.safetensors") | file.metadata()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("dots.tts"))


@pytest.fixture(scope="module")
def opened(release):
    return open_model(release)


@pytest.fixture
def network(opened):
    return materialize(opened.method, opened.weights).eval()


@pytest.fixture
def watch():
    """`watch(name=module)` gives a dict that gathers each module's outputs, or with `inputs` its first inputs."""
    hooks = []

    def start(inputs=False, **modules):
        seen = {name: [] for name in modules}
        for name, module in modules.items():

            def keep(_, arguments, output, name=name):
                seen[name].append(arguments[0] if inputs else output)

            hooks.append(module.register_forward_hook(keep))
        return seen

    yield start
    for hook in hooks:
        hook.remove()


def assert_matches(actual, expected, tolerance=2e-5):
    assert_near(torch.as_tensor(actual), expected, tolerance * max(1, expected.abs().max().item()))


def assert_starts_match(seen, case, prefix):
    """Of long signals the case holds only the first row and the first steps."""
    for name, [value] in seen.items():
        expected = case[f"out.{prefix}.{name}"]
        assert_matches(value[: len(expected), ..., : expected.shape[-1]], expected)


def clips(case):
    return [
        wave[0, :length].numpy() for wave, length in zip(case["in.audio.wave"], case["in.audio.lengths"], strict=True)
    ]


def training_batch(method, case, drops):
    model, utterances = method.spec.model, []
    for row, (layout, clip) in enumerate(zip(LAYOUTS, clips(case), strict=True)):
        patches = len(clip) // model.patch_samples
        posterior = Posterior(*(case[f"out.enc.{name}"][row].T.numpy() for name in Posterior._fields))
        latents, noise = (
            frames.reshape(-1, model.patch_size, model.latent_dim)[:patches]
            for frames in (posterior.draw(Given(case["in.train.latent_noise"][row])), case["in.train.flow_noise"][row])
        )
        tokens = method.vocabulary.lay_out(layout, method.vocabulary.encode(case[f"train.text{row}"]), patches)
        keeps = (not case[f"in.{drops}.drop_{what}"][row] for what in ("hidden", "speaker"))
        utterances.append(
            Utterance(tokens, latents, case["out.spk.xvector"][row], case["in.train.t"][row].item(), noise, *keeps)
        )
    return collate(utterances, method.vocabulary)


def real(values, lengths):
    return torch.cat([row[:length] for row, length in zip(values, lengths, strict=True)])


def test_resampling_and_the_edge_rule_match(case):
    resampled = waveforms.resample(case["in.resample.wave"][0].numpy(), *case["in.resample.rates"].tolist())
    assert_matches(resampled, case["out.resample.out"][0], RESAMPLED)
    edged = waveforms.even_edges(case["in.edges.wave"][0].numpy(), case["in.edges.rate"].item())
    assert_matches(edged, case["out.edges.out"][0], 0)


def test_the_vae_encoder_matches(opened, case, watch):
    vae = opened.method.codec.vae
    stages = vae.audio_encoder.generator
    seen = watch(
        first_conv=stages[0],
        stage0_down=stages[2],
        stage0_residual=stages[3],
        convs_out=stages,
        bottleneck_out=vae.enc_mi_layer,
    )
    mean, log_std = vae.encode(case["in.audio.wave"][:, 0])
    assert_starts_match(seen, case, "enc")
    assert_matches(mean.mT, case["out.enc.mean"])
    assert_matches(log_std.mT, case["out.enc.log_std"])


def test_the_vae_decoder_matches(opened, case, watch):
    codec = opened.method.codec
    decoder = codec.vae.decoder
    seen = watch(
        bottleneck_out=codec.vae.dec_mi_layer,
        conv_pre=decoder.conv_pre,
        up0=decoder.ups[0],
        first_activation=decoder.resblocks[0].activations[0],
        resblock0=decoder.resblocks[0],
        activation_post=decoder.activation_post,
    ) | watch(inputs=True, last_stage=decoder.activation_post)
    wave = codec.decode(case["in.dec.latents"][0].numpy())
    assert_starts_match(seen, case, "dec")
    assert_matches(wave, case["out.dec.wave"][0, 0])


def test_filter_banks_match_by_both_routes(opened, case):
    rate = opened.method.spec.model.sample_rate
    narrow = [waveforms.resample(clip, rate, campplus.RATE) for clip in clips(case)]
    assert_matches(narrow[0], case["out.spk.wave16k"][0], RESAMPLED)
    expected = real(case["out.spk.fbank"], case["out.spk.fbank_lengths"])
    assert_matches(np.concatenate([campplus.fbank(clip) for clip in narrow]), expected, FBANK)
    prompt = campplus.fbank(waveforms.resample(clips(case)[0], rate, campplus.RATE, waveforms.HANN))
    assert_matches(prompt, case["out.spk.prompt_fbank"][0], FBANK)


def test_the_speaker_encoder_matches(opened, case, watch):
    encoder = opened.method.codec.speaker_encoder
    assert_matches(encoder(case["out.spk.fbank"], case["out.spk.fbank_lengths"]), case["out.spk.xvector"])
    seen = watch(head=encoder.head, **{name: encoder.xvector[name] for name in ("tdnn", "block1", "transit3")})
    pooled = watch(inputs=True, stats=encoder.xvector["dense"])
    assert_matches(encoder(case["in.cam.fbank"]), case["out.cam.xvector"])
    assert_starts_match(seen, case, "cam")
    assert_matches(pooled["stats"][0][..., 0], case["out.cam.stats"])


def test_speaker_vectors_match_from_the_waveform(opened, case):
    codec = opened.method.codec
    assert_matches(
        np.concatenate([codec.training_speakers(clip) for clip in clips(case)]), case["out.spk.xvector_alone"]
    )
    assert_matches(codec.speaker(clips(case)[0]), case["out.spk.prompt_xvector"][0])


def test_token_layouts_and_stop_weights_match(opened, case):
    batch = training_batch(opened.method, case, "train")
    assert batch.lengths.tolist() == case["out.train.lengths"].tolist()
    assert real(batch.tokens, batch.lengths).tolist() == real(case["out.train.input_ids"], batch.lengths).tolist()
    scored = case["out.train.loss_mask"].bool()
    assert real(batch.before_audio, batch.patches).tolist() == scored.nonzero()[:, 1].tolist()
    # At even odds, the loss moves with a logit at half of that position's weight.
    logits = torch.zeros(*batch.before_audio.shape, 2, requires_grad=True)
    stop_losses(logits, batch.patches).sum().backward()
    assert_matches(real(2 * logits.grad[..., 1].abs(), batch.patches), case["out.train.eos_weights"][scored])


def test_the_patch_encoder_and_language_model_match(opened, network, case, watch):
    batch = training_batch(opened.method, case, "train")
    seen = watch(conv=network.patch_encoder.ds_proj, patches=network.patch_encoder, llm=network.llm.model)
    stop_logits = predict(network, batch).stop_logits
    frames = batch.patches * opened.method.spec.model.patch_size
    for name, value, lengths in (
        ("latents", batch.latents.flatten(1, 2), frames),
        ("patch_conv", seen["conv"][0].mT, frames // 2),
        ("patch_embeddings", seen["patches"][0], batch.patches),
        ("llm_hidden", seen["llm"][0].last_hidden_state, batch.lengths),
    ):
        assert_matches(real(value, lengths), real(case[f"out.train.{name}"], lengths))
    assert_matches(real(stop_logits, batch.patches), case["out.train.eos_logits"][case["out.train.loss_mask"].bool()])


def test_the_flow_head_sees_the_same_sequence(opened, network, case, watch):
    batch, head = training_batch(opened.method, case, "train"), network.velocity_field_predictor
    arguments = []
    head.register_forward_pre_hook(lambda _, given: arguments.extend(given))
    seen = watch(speaker_condition=network.xvec_proj, time_embedding=head.time_embedder)
    rows = watch(inputs=True, dit_input=head.input_layer) | watch(dit_block0=head.blocks[0])
    noisy = watch(inputs=True, x_t=network.coordinate_proj)
    target = predict(network, batch).target
    assert_starts_match(seen, case, "train")
    assert_matches(real(target, batch.patches), case["out.train.target"])
    x_t = noisy["x_t"][0]
    assert_matches(real(x_t, batch.patches), real(case["out.train.x_t"].view_as(x_t), batch.patches))

    # The makers pad a row after its two halves, and we pad each half.
    positions, mask = arguments[-1]
    for row, patches in enumerate(batch.patches):
        ours = positions < patches * (1 + opened.method.spec.model.patch_size)
        theirs = slice(ours.sum())
        assert positions[ours].tolist() == case["out.train.dit_positions"][row, theirs].tolist()
        assert mask[ours][:, ours].tolist() == case["out.train.dit_mask"][row, theirs, theirs].bool().tolist()
        assert not mask[ours][:, ~ours].any()
        for name, [value] in rows.items():
            assert_matches(value[row, ours], case[f"out.train.{name}"][row, theirs])


def loss_of(method, network, batch):
    sums, counts = method.sums(network, batch), method.counts(batch)
    return sum(weight * sums[name] / counts[name] for name, weight in method.terms.items())


@pytest.mark.parametrize("drops", ["train", "drop"])
def test_velocities_and_losses_match_with_and_without_dropout(opened, network, case, drops):
    method, batch = opened.method, training_batch(opened.method, case, drops)
    assert_matches(real(predict(network, batch).velocity, batch.patches), case[f"out.{drops}.velocity"])
    sums, counts = method.sums(network, batch), method.counts(batch)
    for ours, theirs in (("flow_loss", "fm"), ("stop_loss", "eos")):
        assert_matches(sums[ours], case[f"out.{drops}.{theirs}_sum"])
        assert counts[ours] == pytest.approx(case[f"out.{drops}.{theirs}_denominator"].item())
    assert_matches(loss_of(method, network, batch), case[f"out.{drops}.loss"])


def test_gradients_match(opened, network, case):
    loss_of(opened.method, network, training_batch(opened.method, case, "train")).backward()
    names = [name for name in case if name.startswith("out.grad.")]
    assert names
    for name in names:
        assert_matches(network.get_parameter(name.removeprefix("out.grad.")).grad, case[name])
    norm = torch.cat([parameter.grad.flatten() for parameter in network.parameters()]).double().norm()
    assert_matches(norm.float(), case["out.train.grad_norm"])


@pytest.mark.parametrize("kind", ["gen", "clone"])
def test_generation_matches_with_and_without_a_voice(opened, network, case, watch, kind):
    model, expected = opened.method.spec.model, case[f"out.{kind}.latents"][0]
    patches = len(expected) // model.patch_size
    options = Generation(
        text=case[f"{kind}.text"],
        steps=case[f"in.{kind}.steps"].item(),
        guidance=case[f"in.{kind}.guidance"].item(),
        max_seconds=model.seconds(patches),
    )
    voice, draws = None, list(case[f"in.{kind}.noise"])
    if kind == "clone":
        given = {"voice_text": case["train.text0"], "speaker_scale": case["in.clone.speaker_scale"].item()}
        options, voice, draws = (
            options.model_copy(update=given),
            clips(case)[0],
            [case["in.clone.latent_noise"], *draws],
        )
    seen = watch(inputs=True, tokens=network.llm.model.embed_tokens, hidden=network.eos_proj)
    seen |= watch(logits=network.eos_proj)

    latents, _ = opened.method.inference(network).generate(options, voice, Given(*draws))
    assert_matches(latents, expected)
    assert_matches(torch.stack(seen["hidden"][-patches:]), case[f"out.{kind}.hidden"])
    assert_matches(torch.stack(seen["logits"][-patches:]).softmax(-1)[:, 1], case[f"out.{kind}.stop_probability"])
    assert torch.cat(seen["tokens"], 1).tolist() == case[f"out.{kind}.schedule"][:, :-1].tolist()


def test_import_then_export_gives_the_same_folder(release, tmp_path):
    export(release, tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in release.iterdir()}
    for name, tensors in rebuild_weights(FOLDER).items():
        torch.testing.assert_close(load_file(tmp_path / name), tensors, rtol=0, atol=0)
    assert json.loads((tmp_path / "config.json").read_text()) == json.loads((FOLDER / "config.json").read_text())
    for name in ("llm_config.json", "tokenizer.json", "tokenizer_config.json", "latent_stats.pt"):
        assert (tmp_path / name).read_bytes() == (release / name).read_bytes()
