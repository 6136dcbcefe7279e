"""The codecs, the tokenizer and the semantic encoder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import dalsegno
from dalsegno.errors import DataError
from dalsegno.training.codecs.pretrained import Oobleck
from dalsegno.training.methods.audio_diffusion.options import Generation, Semantic
from dalsegno.training.methods.audio_diffusion.semantic import fit_centroids, nearest, read_centroids
from dalsegno.training.parallel.building import materialize
from support.audio_diffusion import (
    CHANNELS,
    HOP,
    PADDING,
    RATE,
    SMALL,
    open_codec,
    open_data,
    write_rows,
    write_sound,
)
from support.needs import missing
from support.training import train

SIZES = {"sample_rate": RATE, "hop": HOP, "channels": CHANNELS}


def test_the_mel_codec_gives_back_a_sound_with_the_same_mel(tmp_path):
    codec = open_codec(n_fft=512, channels=64)
    latents = codec.read(tmp_path / write_sound(tmp_path / "a.wav", noise=0.02))
    sound = codec.decode(latents)
    assert (latents.shape, sound.shape) == ((16, 64), (16 * HOP, 1))
    assert np.abs(codec.encode(sound) - latents).mean() < 0.25
    assert codec.encode(sound[:10]).shape == (1, 64)


def test_a_decode_that_fails_is_an_error():
    with pytest.raises(DataError, match="not finite"):
        open_codec().decode(np.full((8, CHANNELS), np.nan, np.float32))


def test_components_narrow_what_the_model_sees_and_a_tuned_model_keeps_them(manifests, tmp_path):
    narrow = {"model": {"codec": {"components": 5}}}
    data = open_data(tmp_path, manifests["clips"], narrow)
    clean = data.batch(range(16)).clean.flatten(0, 2).numpy()
    assert clean.shape[1] == 5
    assert (clean.mean(), clean.std()) == pytest.approx((0, 1), abs=0.1)
    assert (np.diff(clean.var(0)) < 0).all()
    assert "prepared" not in open_data(tmp_path, manifests["clips"]).method.prepared.counts  # the wide ones are cached

    first = train(tmp_path / "first", SMALL, narrow, {"data": {"train": manifests["clips"]}})
    tuned = train(tmp_path / "tuned", SMALL, {"init_from": str(first.final), "data": {"train": manifests["pairs"]}})
    assert len({(run.final / "assets/projection.safetensors").read_bytes() for run in (first, tuned)}) == 1
    generator, heard = dalsegno.load(tuned.final), manifests["clips"].replace("clips.jsonl", "good0.wav")
    generator.write(Generation(infill=heard, infill_end=0.02, steps=1), tmp_path / "made.npy")
    made, true = np.load(tmp_path / "made.npy")[1:], open_codec().read(Path(heard))[1:]
    assert 0 < np.square(made - true).mean() < 0.1 * true.var()


@pytest.fixture(scope="module")
def oobleck(tmp_path_factory):
    """The codec section for a stereo autoencoder with random weights, and the autoencoder."""
    from diffusers import AutoencoderOobleck

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("oobleck")
    autoencoder = AutoencoderOobleck(2 * CHANNELS, [4, 8, 5], [1, 1, 1], 4, CHANNELS, 2, RATE)
    autoencoder.save_pretrained(folder / "vae")
    return {**SIZES, "kind": "oobleck", "name": str(folder), "subfolder": "vae"}, autoencoder


@pytest.mark.slow
def test_oobleck_in_tiles_matches_diffusers_on_the_whole_stereo_file(oobleck, tmp_path, monkeypatch):
    section, autoencoder = oobleck
    monkeypatch.setattr(Oobleck, "tile_frames", 100)
    stereo = np.random.default_rng(0).uniform(-0.5, 0.5, (250 * HOP, 2)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", stereo, RATE, "FLOAT")
    codec = open_codec(**section)
    with torch.no_grad():
        latents = autoencoder.encode(torch.from_numpy(stereo).T[None]).latent_dist.mode()
        sound = autoencoder.decode(latents).sample[0].T
    np.testing.assert_allclose(codec.read(tmp_path / "a.wav"), latents[0].T, atol=1e-5)
    np.testing.assert_allclose(codec.decode(latents[0].T.numpy())[: len(sound)], sound, atol=1e-5)


@pytest.mark.slow
def test_a_run_with_oobleck_renders_stereo(oobleck, manifests, tmp_path):
    own = {"data": {"train": manifests["clips"]}, "model": {"codec": oobleck[0]}, "evaluation": {"when": "final"}}
    run = train(tmp_path, SMALL, own)
    assert soundfile.info(tmp_path / "evaluation/samples/sample-1.wav").channels == 2
    assert dalsegno.load(run.final).generate(seconds=0.3, steps=1).samples.shape == (2400, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": 4}, r"model\.codec\.channels: it is 4; '.*' has 8"),
        ({"subfolder": None}, r"model\.codec\.name: cannot load"),
        ({"name": None}, r"model\.codec\.name: audio needs an autoencoder"),
    ],
)
def test_an_autoencoder_that_does_not_fit_is_named(oobleck, change, message):
    with pytest.raises(DataError, match=message):
        open_codec(**oobleck[0] | change)


@pytest.mark.slow
def test_the_mimi_preset_trains_on_mimi_and_makes_its_sound(tmp_path):
    for number in range(2):
        write_sound(tmp_path / f"{number}.wav", 140, 300 + 200 * number)
    spec = {"method": "audio_diffusion", "preset": "mimi_tiny", "data": {"train": str(tmp_path)}}
    try:
        run = train(tmp_path / "run", spec, {"train": {"steps": 2}, "evaluation": {"when": "never"}})
    except DataError as error:
        if "cannot load" not in str(error):
            raise
        missing("cannot download kyutai/mimi")
    audio = dalsegno.load(run.final).generate(seconds=0.4, steps=2)
    assert (audio.rate, audio.samples.shape) == (24_000, (9600, 1))
    assert 0.01 < audio.samples.std() < 1


@pytest.mark.slow
def test_a_tokenizer_gives_the_ids_and_travels_with_the_model(manifests, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"?": 0, "tone": 1, "0": 2}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "words")
    text = {"tokenizer": str(tmp_path / "words"), "vocabulary": 4, "length": 3}
    with pytest.raises(DataError, match=r"model\.text\.vocabulary: .* need 4 or more"):
        open_data(tmp_path, manifests["clips"], {"model": {"text": text | {"vocabulary": 3}}})
    batch = open_data(tmp_path, manifests["clips"], {"model": {"text": text}}).batch()
    assert batch.conditions.text.tolist() == [[1, 2, 3]]

    run = train(tmp_path / "run", SMALL, {"data": {"train": manifests["clips"]}, "model": {"text": text}})
    shutil.rmtree(tmp_path / "words")
    known, unknown = (dalsegno.load(run.final).generate(prompt, steps=1).samples for prompt in ("tone 0", "tone x"))
    assert not np.array_equal(known, unknown)


def test_k_means_finds_clusters_that_stand_apart():
    points = np.random.default_rng(0).normal(0, 0.1, (200, 3)) + np.repeat([[5], [-5]], 100, 0)
    codes = nearest(points, fit_centroids(points, 2))
    assert set(codes[:100]) == {1 - codes[-1]}
    assert set(codes[100:]) == {codes[-1]}
    with pytest.raises(DataError, match="k-means needs 4 different frames, and the audio has 1"):
        fit_centroids(np.ones((50, 3)), 4)


def test_semantic_embeddings_start_from_a_centroid_file(manifests, tmp_path):
    centroids = np.random.default_rng(0).standard_normal((PADDING, 40))
    centroids[1] = centroids[0] + 0.01
    np.save(tmp_path / "c.npy", centroids)
    data = open_data(tmp_path, manifests["clips"], {"model": {"semantic": {"centroids": str(tmp_path / "c.npy")}}})
    table = materialize(data.method, None).policy.embedder.tables["semantic"].weight
    assert (table[0] - table[1]).norm() < 0.05 * (table[0] - table[2]).norm()
    with pytest.raises(DataError, match=r"model\.semantic\.centroids: .* \[4000, features\], not \[5, 40\]"):
        read_centroids(tmp_path / "c.npy", Semantic())


@pytest.mark.slow
def test_an_audio_ssl_model_gives_the_codes_that_the_data_lacks(tmp_path):
    (sounds := tmp_path / "sounds").mkdir()
    names = [write_sound(sounds / f"{n}.wav", 32, 200 + 400 * n) for n in range(4)]
    short = {"data": {"train": str(sounds)}, "train": {"steps": 1, "micro_batches": 1}, "evaluation": {"when": "never"}}
    encoder = train(tmp_path / "encoder", {"method": "audio_ssl"}, short)
    own = {"model": {"semantic": {"encoder": str(encoder.final)}}}

    rows = [{"audio": name} for name in names] + [{"audio": names[0], "semantic": [4, 4]}]
    data = open_data(tmp_path, write_rows(sounds / "rows.jsonl", rows), own)
    codes = data.batch(range(17)).conditions.semantic
    assert set(codes[:16].flatten().tolist()) == set(range(PADDING))
    assert codes[16].tolist() == [4, 4, PADDING, PADDING]

    generator = dalsegno.load(train(tmp_path / "run", SMALL, short, own, {"train": {"steps": 3}}).final)
    low, high = (generator.generate(semantic=sounds / name, steps=1).samples for name in (names[0], names[3]))
    assert len(low) == 32 * HOP
    assert not np.array_equal(low, high)
