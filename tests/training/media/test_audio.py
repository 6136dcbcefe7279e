import numpy as np
import pytest
import soundfile

from dalsegno.training.media.audio import AudioError, open_audio


def tone(rate, seconds=2):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "tolerance"),
    [
        ("a.wav", "PCM_U8", 8000, 0.03),
        ("a.wav", "PCM_24", 44_100, 1e-3),
        ("a.wav", "FLOAT", 16_000, 1e-6),
        ("a.flac", "PCM_16", 96_000, 1e-3),
        ("a.ogg", "VORBIS", 48_000, 0.03),
        ("a.mp3", "MPEG_LAYER_III", 44_100, 0.03),
    ],
)
def test_a_crop_of_any_format_is_the_right_stretch_in_mono(tmp_path, name, subtype, rate, tolerance):
    soundfile.write(tmp_path / name, np.stack([1.5 * tone(rate), 0.5 * tone(rate)], 1), rate, subtype)
    with open_audio(tmp_path / name) as audio:
        audio.check()
        np.testing.assert_allclose(audio.read(16_000, 12_345, 4000), tone(16_000)[12_345:16_345], atol=tolerance)
        assert not audio.read(16_000, 31_000, 4000)[1100:].any()


@pytest.mark.parametrize("damage", ["text", "empty", "no samples", "cut short", "not finite"])
def test_a_damaged_file_is_found_out(tmp_path, damage):
    path = tmp_path / ("a.flac" if damage == "cut short" else "a.wav")
    samples = {"no samples": np.zeros(0), "not finite": tone(8000) * np.nan}.get(damage, tone(8000, 10))
    soundfile.write(path, samples, 8000, "FLOAT" if damage == "not finite" else None)
    whole = path.read_bytes()
    path.write_bytes({"text": b"hello", "empty": b"", "cut short": whole[: len(whole) // 3]}.get(damage, whole))
    with pytest.raises(AudioError), open_audio(path) as audio:
        audio.check()
