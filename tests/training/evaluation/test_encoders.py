import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from dalsegno.errors import DataError
from dalsegno.spec.encoders import Encoder
from dalsegno.storage.encoders import encoder_problems
from dalsegno.training.encoders.audio import AudioEncoder, cosine
from dalsegno.training.encoders.loading import load_model, load_processor
from dalsegno.training.encoders.pictures import PictureEncoder
from support.needs import missing

CPU, FIELD = torch.device("cpu"), "evaluation.scorers.0.encoder"
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")  # of AST's own settings


def named(name, use="audio"):
    return Encoder(FIELD, str(name), use)


def tone(hertz, seconds, rate=16000):
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * hertz * time) * np.sin(7 * time)).astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("whisper", (3, 16)), ("wav2vec2", (3, 16)), ("xvector", (3, 6)), ("ast", (1, 16)), ("clap", (1, 16))],
)
def test_an_audio_encoder_gives_a_vector_for_each_window_of_any_clip(encoder, kind, shape):
    ears, clip = AudioEncoder(named(encoder(kind)), CPU), tone(440, 3)
    vectors = ears.vectors(clip, 16000)
    assert vectors.shape == shape
    assert not np.allclose(ears.vectors(tone(3000, 3), 16000), vectors)
    np.testing.assert_allclose(ears.vectors(np.stack([2 * clip, 0 * clip], kind == "clap"), 16000), vectors)
    assert np.isfinite(ears.vector(clip[:3], 8000)).all()


def test_whisper_is_run_as_its_makers_run_it_but_on_no_padding(encoder):
    whisper, clip = named(encoder("whisper")), tone(440, 30)
    mels = load_processor(whisper, "AutoFeatureExtractor")(clip, sampling_rate=16000, return_tensors="pt")
    frames = load_model(whisper, CPU).encoder(mels.input_features).last_hidden_state[0].numpy()
    ears = AudioEncoder(whisper, CPU)
    np.testing.assert_allclose(ears.vectors(clip, 16000), frames.reshape(30, 50, -1).mean(1), atol=1e-5)
    assert len(ears.vectors(clip[:32000], 16000, seconds=0.02)) == 100
    assert len(ears.vectors(tone(440, 31), 16000)) == 31


def test_clap_hears_all_of_a_long_clip_and_agrees_with_its_own_logits(encoder):
    clap = named(encoder("clap"), "text_audio")
    ears, first, second = AudioEncoder(clap, CPU), tone(440, 6, 48000), tone(3000, 6, 48000)
    halves = [ears.vector(half, 48000) for half in (first, second)]
    np.testing.assert_allclose(ears.vector(np.concatenate([first, second]), 48000), np.mean(halves, 0))

    model = load_model(clap, CPU)
    sound = load_processor(clap, "AutoFeatureExtractor")(first, sampling_rate=48000, return_tensors="pt")
    logit = model(**sound, input_ids=torch.tensor([[2, 3]])).logits_per_audio / model.logit_scale_a.exp()
    assert cosine(halves[0], ears.text_vector("a bell")) == pytest.approx(logit.item(), abs=1e-5)
    assert np.isfinite(ears.text_vector("a drum " * 50)).all()


@pytest.mark.parametrize("kind", ["videomae", "timesformer", "vit", "resnet"])
def test_a_video_encoder_sees_motion_in_frames_of_any_size(encoder, kind):
    eyes = PictureEncoder(named(encoder(kind), "video"), CPU)
    stills = np.random.default_rng(0).integers(256, size=(2, 9, 13, 1), dtype=np.uint8)
    calm, flickering = stills[[0, 0, 1, 1]], stills[[0, 1, 0, 1]]
    vector = eyes.vector(calm)
    np.testing.assert_allclose(eyes.vector(calm.repeat(3, -1) / 255), vector, atol=1e-5)
    assert not np.allclose(eyes.vector(flickering), vector, rtol=0, atol=1e-6)
    assert np.isfinite(eyes.vector(calm[:1])).all()


def test_a_model_is_loaded_once_and_draws_nothing(encoder, tmp_path):
    folder = shutil.copytree(encoder("vit"), tmp_path / "vit")  # whose pooler is made anew
    before = torch.get_rng_state()
    assert load_model(named(folder, "image"), CPU) is load_model(Encoder("another", str(folder), "video"), CPU)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_model_that_is_unfit_or_incomplete_is_refused_by_name(encoder, tmp_path):
    with pytest.raises(DataError, match=rf"{FIELD}: '.*vit' is a vit model, and this takes one of clap, "):
        AudioEncoder(named(encoder("vit")), CPU)
    folder = shutil.copytree(encoder("wav2vec2"), tmp_path / "part")
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: tensor for name, tensor in weights.items() if "q_proj" not in name}, file)
    with pytest.raises(DataError, match=rf"{FIELD}: cannot load '.*part': it lacks 2 of its weights"):
        AudioEncoder(named(folder), CPU)
    file.write_bytes(b"cut short")
    with pytest.raises(DataError, match=rf"{FIELD}: cannot load '.*part'"):
        AudioEncoder(named(folder), CPU)


def problem(name, use="audio"):
    return "; ".join(map(str, encoder_problems([named(name, use)])))


def test_the_check_of_a_folder_says_what_it_lacks(encoder, tmp_path):
    assert problem(encoder("whisper")) == ""
    assert problem(encoder("whisper"), "text_audio").endswith("is a whisper model, and this takes one of clap")
    assert problem(tmp_path) == f"{FIELD}: cannot load '{tmp_path}': it is no folder with a config.json"
    (tmp_path / "config.json").write_text("[]")
    assert problem(tmp_path).endswith("with a model.safetensors")
    (tmp_path / "model.safetensors").touch()
    assert "has no model_type" in problem(tmp_path)
    (tmp_path / "config.json").write_text("{")
    assert "is no JSON" in problem(tmp_path)


def test_the_check_of_a_hub_id_goes_by_the_cache_when_the_hub_is_out_of_reach(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "cannot load 'lab/ears': it is not in this node's cache" in problem("lab/ears")
    assert "write a hub id as ORG/NAME" in problem("lab/ears/more")
    shutil.copytree(encoder("whisper"), tmp_path / "models--lab--ears" / "snapshots" / ("a" * 40))
    (refs := tmp_path / "models--lab--ears" / "refs").mkdir()
    (refs / "main").write_text("a" * 40)
    assert problem("lab/ears") == ""


@pytest.mark.slow
def test_by_a_published_whisper_a_sound_is_closest_to_itself_at_another_rate():
    if reason := problem("openai/whisper-tiny"):
        missing(reason)
    ears = AudioEncoder(named("openai/whisper-tiny"), CPU)
    noise = np.random.default_rng(0).normal(0, 0.1, 16000)
    ours, resampled, higher, hiss = (
        ears.vector(*clip)
        for clip in ((tone(440, 1), 16000), (tone(440, 1, 44100), 44100), (tone(3000, 1), 16000), (noise, 16000))
    )
    assert 5 * np.linalg.norm(ours - resampled) < min(np.linalg.norm(ours - other) for other in (higher, hiss))
