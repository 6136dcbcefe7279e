import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles

import dalsegno
from dalsegno.errors import DataError, SpecError
from dalsegno.spec.codecs import MIMI, MIMI_CHANNELS, MIMI_HOP, MIMI_RATE
from dalsegno.training.codecs.coder import Coder
from dalsegno.training.codecs.opening import Choice, check_class, open_coder
from dalsegno.training.codecs.projection import Projection
from support.codecs import small_model
from support.needs import missing

CPU = torch.device("cpu")
FIELDS = {name: f"codec.{name}" for name in ("kind", "name", "sample_rate", "hop", "channels")}


def opened(kind, name, rate=8000, hop=48, channels=16):
    return open_coder(Choice(kind, name and str(name), None, rate, hop, channels, None, FIELDS), CPU)


def chirp(samples):
    return (0.5 * np.sin(np.arange(samples) ** 2 / (8 * samples))).astype(np.float32)[:, None]


def assert_same_round_trip(coder, model, sound, **options):
    latents = coder.encode(sound)
    assert latents.shape == (len(sound) // coder.codec.hop, coder.codec.channels)
    assert latents.std(0).mean() > 1e-4
    with torch.no_grad():
        theirs = model(torch.from_numpy(sound.T)[None], **options).audio_values.flatten().numpy()[: len(sound)]
    assert coder.decode(latents)[: len(theirs), 0] == pytest.approx(theirs, abs=1e-5)
    assert not np.allclose(coder.decode(1.01 * latents), coder.decode(latents))  # they are not moved to codes


@pytest.mark.parametrize("kind", ["dac", "encodec"])
def test_a_round_trip_is_that_of_the_librarys_own_forward_pass(kind, tmp_path):
    (model := small_model(kind)).save_pretrained(tmp_path)
    assert_same_round_trip(opened(kind, tmp_path), model, chirp(48 * 40))


@pytest.mark.slow
def test_mimis_round_trip_is_that_of_all_its_codebooks():
    from transformers import MimiModel

    try:
        coder = opened("mimi", MIMI, MIMI_RATE, MIMI_HOP, MIMI_CHANNELS)
    except DataError as error:
        if "cannot load" not in str(error):
            raise
        missing(f"cannot download {MIMI}")
    assert_same_round_trip(coder, MimiModel.from_pretrained(MIMI), chirp(MIMI_HOP * 6))


def test_a_codec_that_does_not_fit_the_spec_is_refused_by_field(tmp_path):
    small_model("dac").save_pretrained(tmp_path / "dac")
    small_model("encodec", normalize=True).save_pretrained(tmp_path / "loud")
    for arguments, message in [
        (("dac", tmp_path / "dac", 8000, 50), "codec.hop: it is 50; .* has 48"),
        (("encodec", tmp_path / "dac"), "codec.name: cannot load .* is dac, not encodec"),
        (("encodec", tmp_path / "loud"), "codec.name: .* does not normalize"),
        (("dac", tmp_path / "gone"), "codec.name: cannot load"),
        (("dac", None), "codec.name: audio needs an autoencoder"),
    ]:
        with pytest.raises(DataError, match=message):
            opened(*arguments)


class Smoothing(dalsegno.Codec):
    """Each frame depends on the one before it."""

    sample_rate, hop, channels, tile_frames = 8000, 4, 4, 100

    def encode(self, waveform):
        assert waveform.shape[1] <= 4 * (100 + 2 * 64)
        frames = waveform.view(-1, 4)
        return frames + torch.cat([0 * frames[:1], frames[:-1]])

    def decode(self, latents):
        return (latents + torch.cat([latents[1:], 0 * latents[:1]])).reshape(1, -1)


def test_long_sound_goes_through_in_pieces_with_no_seams():
    sound, coder = chirp(4 * 1001), Coder(Smoothing(None, CPU), CPU)
    frames = sound.reshape(-1, 4)
    latents = coder.encode(sound)
    assert np.array_equal(latents, frames + np.pad(frames, ((1, 0), (0, 0)))[:-1])
    assert np.array_equal(coder.decode(latents).reshape(-1, 4), latents + np.pad(latents, ((0, 1), (0, 0)))[1:])


@pytest.mark.parametrize(
    ("call", "wrong", "message"),
    [
        ("encode", lambda x: x.view(-1, 4).T, r"\[50 frames, 4 channels\], and gave \[4, 50\]"),
        ("encode", lambda x: x.view(-1, 4).repeat(2, 1), r"\[50 frames, 4 channels\], and gave \[100, 4\]"),
        ("encode", lambda x: x.numpy(), "and gave a ndarray"),
        ("decode", lambda x: x.reshape(-1), r"\[1 audio channels, 200 samples\], and gave \[200\]"),
        ("decode", lambda x: x.reshape(1, -1)[:, ::2], r"and gave \[1, 100\]"),
        ("decode", lambda x: x.reshape(1, -1) / 0, "not finite"),
    ],
)
def test_what_a_users_codec_gives_is_checked(call, wrong, message):
    coder = Coder(Smoothing(None, CPU), CPU)
    setattr(coder.codec, call, wrong)
    with pytest.raises(DataError, match=message):
        coder.decode(coder.encode(chirp(200)))


def test_a_users_class_must_be_a_whole_codec():
    with pytest.raises(SpecError, match=r"codec: 'a:B' should be a subclass of dalsegno\.Codec"):
        check_class(torch.nn.Linear, "a:B", "codec")
    with pytest.raises(SpecError, match="needs the method decode"):
        check_class(type("B", (dalsegno.Codec,), {"encode": None}), "a:B", "codec")


def test_a_projection_keeps_the_directions_that_a_singular_value_decomposition_finds(tmp_path):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(600, 12)) * 2.0 ** -np.arange(12) @ np.linalg.qr(rng.normal(size=(12, 12)))[0] + 50
    Projection.fitted(np.array_split(frames, 7), 3, "width").write(tmp_path / "kept")
    projection, (_, values, axes) = Projection.read(tmp_path / "kept"), np.linalg.svd(frames - frames.mean(0))
    assert subspace_angles(projection.axes, axes[:3].T).max() < 1e-5
    narrow = projection.apply(frames)
    assert (np.abs(narrow.mean(0)).max(), np.square(narrow).mean()) == pytest.approx((0, 1), abs=1e-4)
    assert np.square(projection.undo(narrow) - frames).sum() == pytest.approx(np.square(values[3:]).sum(), rel=1e-3)
    with pytest.raises(DataError, match="width: 3 components cannot be fitted to 2 frames"):
        Projection.fitted([frames[:2]], 3, "width")


def test_an_own_codec_that_cannot_decode_is_refused_when_it_is_opened(monkeypatch):
    class Misstated(dalsegno.Codec):
        sample_rate, hop, channels, audio_channels = 8000, 48, 16, 2
        encode = None  # as for memory maps, where it is never called

        def decode(self, latents):
            return latents.flatten().repeat(3)[None]

    monkeypatch.setattr("dalsegno.training.codecs.opening.import_from", lambda *_: Misstated)
    with pytest.raises(DataError, match=r"Misstated\.decode should give a tensor of \[2 audio channels"):
        opened("mine:Misstated", None)
    Misstated.audio_channels = 1
    assert opened("mine:Misstated", None).audio_channels == 1
