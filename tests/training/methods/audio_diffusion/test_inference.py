import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import dalsegno
from dalsegno.cli.models import commands
from dalsegno.errors import DalSegnoError
from dalsegno.training.methods.audio_diffusion import inference
from dalsegno.training.methods.audio_diffusion.options import Generation
from support.audio_diffusion import FRAMES, HOP, PADDING, RATE, SMALL, write_sound
from support.training import train


@pytest.fixture(scope="module")
def generator(denoised):
    return dalsegno.load(denoised.final)


@pytest.fixture
def sound(tmp_path):
    return tmp_path / write_sound(tmp_path / "sound.wav", frames=12)


def test_the_command_writes_what_the_python_call_returns(denoised, generator, tmp_path):
    words = ["--prompt", "tone 1", "--semantic", "1,2,3", "--seconds", "0.5", "--steps", "2", "--seed", "4"]
    result = CliRunner().invoke(commands, ["generate", str(denoised.final), "--out", str(tmp_path / "a.flac"), *words])
    assert result.exit_code == 0, result.output
    written, rate = soundfile.read(tmp_path / "a.flac", always_2d=True)
    audio = generator.generate("tone 1", semantic=[1, 2, 3], seconds=0.5, steps=2, seed=np.int64(4))
    assert (rate, len(written)) == (RATE, RATE // 2)
    np.testing.assert_allclose(written, audio.samples.clip(-1, 1), atol=1e-4)


def test_every_option_changes_the_sound_and_the_same_options_repeat_it(generator, sound):
    base = {"prompt": "tone 1", "seconds": 0.16, "steps": 2}
    plain = generator.generate(**base).samples
    assert np.array_equal(generator.generate(**base).samples, plain)
    changes = {
        "prompt": "tone 2",
        "semantic": [1],
        "context": sound,
        "stem": sound,
        "steps": 3,
        "guidance": 3,
        "seed": 1,
    }
    for name, value in changes.items():
        assert not np.array_equal(generator.generate(**base | {name: value}).samples, plain), name


def test_each_chunk_is_the_next_ones_context_and_gets_its_own_codes(generator, monkeypatch):
    seen, sample_clips = [], inference.sample_clips

    def watched(network, clips, *rest):
        seen.append((clips[0], sample_clips(network, clips, *rest)))
        return seen[-1][1]

    monkeypatch.setattr(inference, "sample_clips", watched)
    assert len(generator.generate(semantic=[0, 1, 2, 3, 4, 3], steps=1).samples) == 12 * HOP
    (first, made), (second, _) = seen
    assert not first.known["context"].any()
    assert np.array_equal(second.latents["context"], made[0, -6:])
    assert second.semantic.tolist() == [4, 3, PADDING, PADDING]


def test_infill_changes_the_gap_alone(generator, sound, tmp_path):
    results = []
    for seed in (0, 1):
        request = Generation(infill=str(sound), infill_start=0.12, infill_end=0.2, steps=1, seed=seed)
        generator.write(request, tmp_path / "latents.npy")
        results.append(np.load(tmp_path / "latents.npy"))
    assert len(results[0]) == 12 > FRAMES
    assert np.flatnonzero((results[0] != results[1]).any(1)).tolist() == [6, 7, 8, 9]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"prompt": "much too long"}, "prompt: it has 13 tokens, and this model reads 8"),
        ({"semantic": [1, 9]}, "semantic id 9"),
        ({"semantic": "codes.wav"}, r"no model\.semantic\.encoder"),
        ({"semantic": "gone.npy"}, r"semantic: 'gone\.npy': it cannot be opened"),
        ({"context": "gone.wav"}, r"context: 'gone\.wav': it cannot be opened"),
        ({"infill": "a.wav"}, "give the gap to fill"),
        ({"infill_end": 1}, "name the audio"),
        ({"steps": 0}, "steps: should be greater"),
    ],
)
def test_a_bad_request_is_explained(generator, request_, message):
    with pytest.raises(DalSegnoError, match=message):
        generator.generate(**request_)


def test_a_gpu_can_be_named_by_its_number(denoised):
    with pytest.raises(DalSegnoError, match="GPU 99 is needed"):
        dalsegno.load(denoised.final, device="cuda:99")


def test_a_condition_that_the_model_lacks_is_refused(manifests, tmp_path):
    run = train(tmp_path, SMALL, {"data": {"train": manifests["clips"]}, "model": {"text": {"length": 0}}})
    with pytest.raises(DalSegnoError, match=r"prompt: this model was trained without it \(model\.text\.length is 0\)"):
        dalsegno.load(run.final).generate("a tone")
