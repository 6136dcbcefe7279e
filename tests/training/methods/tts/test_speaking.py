import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from dalsegno.cli.models import commands
from dalsegno.errors import DalSegnoError
from dalsegno.training.media.audio import write_audio
from dalsegno.training.methods.tts.synthetic import sing

SHORT = {"max_seconds": 0.3, "steps": 2, "stop_threshold": 1.0}


@pytest.fixture(scope="module")
def synthesizer(released):
    method, network = released
    return method.inference(network)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    path = tmp_path_factory.mktemp("voice") / "voice.flac"
    write_audio(path, np.stack([sing("aiu", 140, 44_100)] * 2, 1), 44_100)
    return path


def test_the_command_writes_speech_in_a_voice_and_warns_if_it_is_cut_off(release, synthesizer, voice, tmp_path):
    words = ["--text", "Hello, 世界", "--voice", voice, "--voice-text", "aiu", "--out", tmp_path / "said.wav"]
    words += ["--max-seconds", 0.3, "--steps", 2, "--stop-threshold", 1]
    result = CliRunner().invoke(commands, ["generate", str(release), *map(str, words)], catch_exceptions=False)
    assert "cut off" in result.stderr
    samples, rate = soundfile.read(tmp_path / "said.wav")
    expected = synthesizer.speak("Hello, 世界", voice, voice_text="aiu", **SHORT)
    assert rate == expected.sample_rate
    assert samples == pytest.approx(expected.samples, abs=1e-4)


def test_speech_repeats_exactly_and_every_option_changes_it(synthesizer, voice):
    before = {name: tensor.clone() for name, tensor in synthesizer.network.state_dict().items()}
    base = {"text": "the cat", "voice": voice, **SHORT}
    first = synthesizer.speak(**base).samples
    assert np.array_equal(synthesizer.speak(**base).samples, first)
    changes = {"text": "sat", "voice": None, "voice_text": "aiu", "language": "en", "layout": "interleave"}
    for name, value in (changes | {"steps": 3, "guidance": 0, "speaker_scale": 1, "seed": 1}).items():
        assert not np.array_equal(synthesizer.speak(**base | {name: value}).samples, first), name
    torch.testing.assert_close(synthesizer.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("voice_text", [None, "aiu"])
def test_the_patch_that_stops_is_spoken_and_is_the_last(synthesizer, voice, voice_text):
    model = synthesizer.network.options
    stopped = synthesizer.speak("a", voice, voice_text=voice_text, **SHORT | {"stop_threshold": 0.0})
    assert (stopped.stopped, len(stopped.samples)) == (True, model.patch_samples)
    endless = synthesizer.speak("a", voice, voice_text=voice_text, **SHORT)
    assert (endless.stopped, len(endless.samples)) == (False, model.patches(0.3) * model.patch_samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": " "}, "the text is empty"),
        ({"text": "<|audio_gen_span|>"}, "the model's own token"),
        ({"text": "a", "voice": "gone.wav"}, "the voice clip 'gone.wav': it cannot be opened"),
        ({"text": "a", "voice_text": "b"}, "give both"),
        ({"text": "a", "guidence": 1}, "did you mean 'guidance'"),
    ],
)
def test_a_bad_request_says_what_is_wrong(synthesizer, options, message):
    with pytest.raises(DalSegnoError, match=message):
        synthesizer.speak(**options)
