import json
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from dalsegno import load
from dalsegno.cli import app
from dalsegno.errors import DalSegnoError, DataError
from dalsegno.training.checkpoints.inference import export
from dalsegno.training.media.video import read_video
from dalsegno.training.methods.world_model.codecs import scaling_of
from dalsegno.training.methods.world_model.scores import perceptual_distance, psnr, ssim
from dalsegno.training.methods.world_model.spec import Generation, Spec
from support.encoders import save_encoder
from support.recordings import SMALLEST, fitted, hma_folder, mixture_file, video_folder
from support.training import resolved, train

EVALUATED = {"evaluation": {"when": "final"}}


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    """A run on two domains of videos, and those videos' folder."""
    folder = tmp_path_factory.mktemp("filmed")
    video_folder(folder / "arm", lengths=[9] * 3, rate=4)
    video_folder(folder / "cart", width=1)
    spec = {"data": {"train": mixture_file(folder, "arm, cart")}, "model": {"predict_actions": True}}
    spec["evaluation"] = {"perceptual_encoder": save_encoder("vit", folder)}
    return train(folder / "run", SMALLEST, EVALUATED, spec, {"samples": {"count": 3}, "train": {"steps": 5}}), folder


def test_psnr_and_ssim_have_their_known_values():
    truth = torch.full((1, 2, 9, 9, 3), 0.5, dtype=torch.float64)
    assert psnr(truth + 0.1, truth).item() == pytest.approx(20)
    assert psnr(truth, truth).item() == pytest.approx(58.92, abs=0.01)
    assert ssim(truth + 0.1, truth).item() == pytest.approx((2 * 0.5 * 0.6 + 1e-4) / (0.5**2 + 0.6**2 + 1e-4))
    x, y = np.random.default_rng(0).random((2, 49))
    (xx, xy), (_, yy) = np.cov(x, y)
    brightness = (2 * x.mean() * y.mean() + 1e-4) / (x.mean() ** 2 + y.mean() ** 2 + 1e-4)
    found = ssim(*(torch.tensor(values).view(1, 1, 7, 7, 1) for values in (x, y)))
    assert found.item() == pytest.approx(brightness * (2 * xy + 9e-4) / (xx + yy + 9e-4))


def test_every_score_is_given_overall_and_for_each_domain_and_the_mixture_is_shown(filmed):
    run, _ = filmed
    assert set(run.scores) == {score + part for score in Spec.scores for part in ("", "/arm", "/cart")}
    assert run.scores["psnr"]["n"] == run.scores["psnr/arm"]["n"] + run.scores["psnr/cart"]["n"]
    shown = {one["name"]: (one["examples"], one["share"]) for one in run.data["sources"] if one["split"] == "train"}
    share = 10 ** (1 / 3) / (10 ** (1 / 3) + 2)
    assert shown == {"arm": (10, pytest.approx(share)), "cart": (8, pytest.approx(1 - share))}


def test_the_baselines_copy_the_prompts_last_frame_or_the_true_frame_before(filmed):
    run, folder = filmed
    records = map(json.loads, (run.out / "evaluation" / "examples.jsonl").read_text().splitlines())
    first = {
        one["score"]: one for one in records if one["example"].startswith("cart") and one["example"].endswith("@0")
    }
    frames = read_video(folder / first["psnr"]["file"], (8, 8)).frames / 255
    for score, copied in (("copy_psnr", frames[:1]), ("copy_psnr_teacher_forced", frames[:2])):
        assert first[score]["value"] == pytest.approx(-10 * np.log10(np.square(frames[1:3] - copied).mean()), abs=0.01)
        assert first[f"raw_{score}"]["value"] == pytest.approx(first[score]["value"], abs=0.01)


def test_the_perceptual_distance_compares_the_same_places_and_needs_its_encoder(filmed):
    patches = torch.eye(2)[None]
    assert [perceptual_distance(other, patches) for other in (3 * patches, patches.flip(1), -patches)] == [0, 1, 2]
    scores = {name: one["value"] for name, one in filmed[0].scores.items() if "perceptual" in name and "/" not in name}
    assert len(set(scores.values())) == 4 and all(0 < value < 2 for value in scores.values())
    gated = {"data": {"train": "/arm"}, "evaluation": {"gate": [{"score": "perceptual_distance/arm", "max": 1}]}}
    with pytest.raises(
        DalSegnoError, match=r"gate\.0\.score: perceptual_distance needs evaluation\.perceptual_encoder"
    ):
        resolved(SMALLEST, gated)


def test_a_sample_has_the_truth_on_the_left_in_a_codec_that_browsers_play(filmed):
    run, _ = filmed
    samples = sorted(run.out.glob("evaluation/samples/*"))
    assert [path.name for path in samples] == ["arm-1.webm", "arm-2.webm", "cart-1.webm"]
    with av.open(samples[0]) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.format.name) == ("vp9", "yuv420p")
        frames = [frame.to_ndarray(format="rgb24").astype(float) for frame in container.decode(stream)]
    gaps = [np.abs(frame[:, :192] - frame[:, -192:]).mean() for frame in frames]
    assert len(gaps) == 3
    assert gaps[0] < 10 < min(gaps[1:])


def test_a_model_that_ignores_actions_has_no_control_and_latents_are_scored_without_a_vae(tmp_path, capsys):
    spec = {"data": {"train": hma_folder(tmp_path / "arm")}, "model": {"action_network": "none"}}
    scores = train(tmp_path / "run", SMALLEST, EVALUATED, spec).scores
    assert scores["delta_psnr"]["value"] == scores["delta_psnr_teacher_forced"]["value"] == 0
    assert not [name for name in scores if name.startswith(("raw", "codec"))]
    assert "scores and samples are of the latents" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".mkv"])
def test_generate_writes_the_prompt_and_as_many_frames_as_the_actions_lead_to(filmed, tmp_path, suffix):
    run, folder = filmed
    out = tmp_path / f"rollout{suffix}"
    flags = ["--prompt", folder / "arm/0.mkv", "--actions", folder / "arm/0.npy", "--prompt-frames", 2, "--out", out]
    result = CliRunner().invoke(app, ["generate", str(run.final), *map(str, flags)], catch_exceptions=False)
    assert result.exit_code == 0
    video = read_video(out, (8, 8))
    assert (len(video.frames), video.rate) == (5, 2)
    if suffix == ".mkv":
        np.testing.assert_array_equal(video.frames[:2], read_video(folder / "arm/0.mkv", (8, 8)).frames[:3:2])


def test_the_python_api_takes_frames_of_any_size_and_follows_its_seed(filmed):
    model, prompt, actions = load(filmed[0].final), np.zeros((1, 30, 40, 3), np.uint8), np.ones((8, 2))
    first, again, other = (model.generate_latents(model.encode(prompt), actions, seed=seed) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()
    assert model.generate(prompt, actions, frames=2, rounds=2).shape == (2, 8, 8, 3)
    assert model.next_actions(prompt.repeat(5, 0), actions).shape == (2, 2)
    assert model.next_actions(prompt, np.zeros((0, 2))).shape == (2, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain": "arms"}, "did you mean 'arm'"),
        ({"domain": "cart"}, "the actions are 2 wide, but cart takes 1"),
        ({"frames": 20}, "need 40 actions"),
        ({"prompt_frames": 9}, "has only 5"),
        ({"prompt": "nowhere.mp4"}, "--prompt: 'nowhere.mp4'"),
        ({"actions": "nowhere.csv"}, "cannot read 'nowhere.csv'"),
        ({"vae": "some/vae"}, "plain pixels, so they take no VAE"),
    ],
)
def test_generate_says_what_is_wrong(filmed, tmp_path, changes, message):
    run, folder = filmed
    options = Generation(**{"prompt": str(folder / "arm/0.mkv"), "actions": str(folder / "arm/0.npy")} | changes)
    with pytest.raises(DalSegnoError, match=message):
        load(run.final).write(options, tmp_path / "rollout.mp4")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "subfolder", "stated", "scale", "shift"),
    [
        ("AutoencoderKL", "", {"scaling_factor": 1.5, "shift_factor": 0.25}, 1.5, 0.25),
        ("AutoencoderKLTemporalDecoder", "vae", {}, 0.18215, 0),
    ],
)
def test_a_diffusers_vae_encodes_videos_and_decodes_rollouts(tmp_path, kind, subfolder, stated, scale, shift):
    import diffusers

    ups = {"up_block_types": ["UpDecoderBlock2D"] * 2} if kind == "AutoencoderKL" else {}
    sizes = {"down_block_types": ["DownEncoderBlock2D"] * 2, "block_out_channels": [32, 32]}
    vae = getattr(diffusers, kind)(**sizes, **ups, **stated)
    vae.eval().requires_grad_(False).save_pretrained(Path(tmp_path, "codec", subfolder))
    frames, actions = video_folder(tmp_path / "arm", lengths=[4])["0"]
    spec = {
        "data": dict.fromkeys(("train", "validation"), str(tmp_path / "arm")),
        "model": {"vae": str(tmp_path / "codec"), "prediction": "noise", "noise_scale": 1},
    }

    method, corpus = fitted(tmp_path, spec)
    [dataset] = method.datasets(corpus.train, training=True)
    means = vae.encode(torch.tensor(frames[:3]).movedim(-1, 1) / 127.5 - 1).latent_dist.mean
    latents = dataset.read([dataset.window(0)])[0][0]
    torch.testing.assert_close(latents, scale * (means.movedim(1, -1) - shift), atol=2e-3, rtol=0)

    run = train(tmp_path / "run", SMALLEST, EVALUATED, spec)
    model = load(run.final)
    assert model.generate(frames[:1], actions).shape == (4, 8, 8, 3)
    np.testing.assert_allclose(model.encode(frames[:3]), latents, atol=2e-3)
    decoded = torch.cat([vae.decode(mean[None], **({} if ups else {"num_frames": 1})).sample for mean in means])
    decoded = (decoded.movedim(1, -1).clamp(-1, 1).numpy() + 1) / 2
    np.testing.assert_allclose(model.decode(latents.numpy()), 255 * decoded, atol=1)

    scores, recorded = {name: one["value"] for name, one in run.scores.items()}, frames[:3] / 255
    for score, other in (("codec_psnr", decoded[1:]), ("raw_copy_psnr", recorded[:1])):
        assert scores[score] == pytest.approx(-10 * np.log10(np.square(other - recorded[1:]).mean()), abs=0.01)
    assert abs(scores["raw_psnr"] - scores["psnr"]) > 0.1

    export(run.final, tmp_path / "export")  # the makers' code knows only their own scale
    assert (tmp_path / "export" / "config.json").exists() == (not stated)
    if stated:
        check_that_an_earlier_model_keeps_the_makers_scale(run.final, spec, frames[:3], means.movedim(1, -1), tmp_path)


def check_that_an_earlier_model_keeps_the_makers_scale(checkpoint, spec, frames, means, folder):
    """0.1.0 stored no scale."""
    layout = checkpoint / "assets" / "layout.json"
    layout.write_text(
        json.dumps({key: value for key, value in json.loads(layout.read_text()).items() if key != "scaling"})
    )
    tuned = train(folder / "tuned", SMALLEST, spec, {"init_from": str(checkpoint)})
    for model in (checkpoint, tuned.final):
        np.testing.assert_allclose(load(model).encode(frames), 0.18215 * means, atol=1e-6)


def test_a_vaes_statistics_by_channel_count_and_senseless_ones_are_refused(tmp_path):
    def scaling(**stated):
        (tmp_path / "config.json").write_text(json.dumps({"_class_name": "AutoencoderKL", **stated}))
        return scaling_of(str(tmp_path), 2, None)

    by_channel = scaling(scaling_factor=0.5, shift_factor=None, latents_mean=[1, 2], latents_std=[2, 4])
    assert by_channel.apply(torch.tensor([5.0, 18])).tolist() == [1, 2]
    for stated in ({"scaling_factor": 0}, {"shift_factor": "a"}, {"latents_std": [1, 0]}, {"latents_mean": [1] * 3}):
        with pytest.raises(DataError, match="gives no usable scale for latents of 2 channels"):
            scaling(**stated)


@pytest.mark.slow
def test_a_vae_that_cannot_be_loaded_stops_the_run_before_its_first_step(tmp_path):
    (tmp_path / "empty").mkdir()
    spec = {"data": {"train": hma_folder(tmp_path / "arm")}, "model": {"vae": str(tmp_path / "empty")}}
    with pytest.raises(DataError, match="cannot load the VAE"):
        fitted(tmp_path, EVALUATED, spec)
