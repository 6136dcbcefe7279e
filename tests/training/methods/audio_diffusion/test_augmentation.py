from collections import Counter

import numpy as np
import pytest

from dalsegno.training.methods.audio_diffusion.augmentation import augment
from dalsegno.training.methods.audio_diffusion.options import Augmentation
from support.audio_diffusion import PADDING, full_given, model_options

OFF = dict.fromkeys(("condition_dropout", "context_noise", "context_blank", "context_drop", "semantic_tail"), 0)
OPTIONS = model_options(context_frames=30, semantic={"length": 16, "rate": 100})
BEFORE = full_given(OPTIONS)


def augmented(count=300, **chances):
    options, rng = Augmentation(**OFF | chances), np.random.default_rng(0)
    clips = [full_given(OPTIONS) for _ in range(count)]
    for clip in clips:
        augment(clip, options, rng)
    return clips


def test_dropout_takes_all_conditions_together_at_its_rate():
    masked = np.array(
        [
            [(clip.text == 256).all(), (clip.semantic == PADDING).all(), *(~k.any() for k in clip.known.values())]
            for clip in augmented(condition_dropout=0.3)
        ]
    )
    assert (masked == masked[:, :1]).all()
    assert masked.mean() == pytest.approx(0.3, abs=0.07)


def test_context_noise_has_an_even_amplitude_and_spares_an_empty_context():
    clips = augmented(context_noise=1, context_noise_amplitude=2, context_drop=0.5)
    spreads = np.array([(clip.latents["context"] - BEFORE.latents["context"]).std() for clip in clips])
    empty = np.array([not clip.known["context"].any() for clip in clips])
    assert empty.mean() == pytest.approx(0.5, abs=0.07)
    assert not spreads[empty].any()
    assert np.quantile(spreads[~empty], [0.25, 0.5, 0.75]) == pytest.approx([0.5, 1, 1.5], abs=0.2)


def test_blanking_masks_a_sixth_or_more_from_the_start():
    known = np.array([clip.known["context"] for clip in augmented(context_blank=1)])
    assert (np.diff(known.astype(int)) >= 0).all()
    assert (~known).sum(1).min() == 5


def test_the_tail_of_the_codes_is_padded():
    for clip in augmented(30, semantic_tail=1):
        kept = (clip.semantic != PADDING).sum()
        assert kept < 16
        assert (clip.semantic[:kept] == BEFORE.semantic[:kept]).all()


def test_thinning_keeps_every_nth_code():
    (clip,) = augmented(1, semantic_thin=1, semantic_thin_to=5)
    assert np.flatnonzero(clip.semantic != PADDING).tolist() == [0, 5, 10, 15]


def test_each_clip_draws_its_skip_factor_from_a_list():
    clips = augmented(semantic_thin=1, semantic_thin_to=[1, 4, 4, 8])
    kept = Counter(tuple(np.flatnonzero(clip.semantic != PADDING)) for clip in clips)
    shares = {tuple(range(16)): 0.25, (0, 4, 8, 12): 0.5, (0, 8): 0.25}
    assert {places: count / len(clips) for places, count in kept.items()} == pytest.approx(shares, abs=0.07)


def test_replaced_codes_are_real_ones():
    codes = np.array([clip.semantic for clip in augmented(semantic_replace=0.5)])
    assert (codes != BEFORE.semantic).mean() == pytest.approx(0.5 * 4 / 5, abs=0.03)
    assert codes.max() == PADDING - 1
