import pytest
import torch

from dalsegno.training.media.griffin_lim import _overlap_add, griffin_lim
from dalsegno.training.media.mel import LogMel

RATE = 16_000


def tone(hertz, samples=6400):
    return 0.3 * torch.sin(2 * torch.pi * hertz * torch.arange(samples) / RATE)


@pytest.mark.parametrize(("n_fft", "hop", "window"), [(1024, 320, None), (512, 160, 400), (512, 125, None)])
def test_overlap_add_undoes_the_spectrum(n_fft, hop, window):
    front_end = LogMel(RATE, n_fft, hop, 64, window=window)
    noise = torch.randn(2, 20 * hop, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(_overlap_add(front_end, front_end.spectrum(noise)), noise, atol=1e-4, rtol=0)


def test_a_tone_comes_back_at_its_pitch_level_and_length():
    front_end, tones = LogMel(RATE, 1024, 320, 64), torch.stack([tone(440), tone(880)])
    rebuilt = griffin_lim(front_end, front_end(tones))
    assert rebuilt.shape == tones.shape
    assert (torch.fft.rfft(rebuilt).abs().argmax(1) * RATE / 6400).tolist() == pytest.approx([440, 880], abs=25)
    assert rebuilt.std(1).tolist() == pytest.approx(tones.std(1).tolist(), rel=0.35)


def test_rounds_bring_the_sound_closer_to_its_mel():
    front_end = LogMel(RATE, 1024, 320, 64)
    mel = front_end(tone(440)[None])
    rough, fine = ((front_end(griffin_lim(front_end, mel, rounds)).exp() - mel.exp()).norm() for rounds in (0, 32))
    assert fine < rough / 2


def test_a_clip_sounds_the_same_alone_and_in_a_batch():
    front_end = LogMel(RATE, 1024, 320, 64)
    mels = front_end(torch.stack([tone(440), tone(880)]))
    torch.testing.assert_close(
        griffin_lim(front_end, mels, 4)[1:], griffin_lim(front_end, mels[1:], 4), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("frames", [1, 2])
def test_a_mel_shorter_than_the_window_still_decodes(frames):
    front_end = LogMel(RATE, 1024, 160, 64)
    rebuilt = griffin_lim(front_end, front_end(tone(440)[None])[:, 10 : 10 + frames])
    assert rebuilt.shape == (1, 160 * frames)
    assert 0.02 < rebuilt.std() < 1
