import numpy as np
import pytest

from dalsegno.training.methods.audio_ssl.scores import average_precisions, clips_of, effective_rank, probe_hits

TRACKS = np.repeat(np.arange(40), 5)
LABELS, FILES = [str(track % 4) for track in TRACKS], list(map(str, TRACKS))


def scores(vectors):
    return (
        np.mean(list(average_precisions(vectors, TRACKS))),
        probe_hits(vectors, LABELS, FILES).mean(),
        effective_rank(vectors),
    )


def test_a_collapsed_encoder_scores_chance_and_a_good_one_does_not():
    rng = np.random.default_rng(0)
    good = (
        rng.normal(size=(40, 32))[TRACKS] + 2 * rng.normal(size=(4, 32))[TRACKS % 4] + 0.1 * rng.normal(size=(200, 32))
    )
    retrieval, accuracy, rank = scores(good)
    assert (retrieval, accuracy, rank > 15) == (pytest.approx(1), pytest.approx(1), True)
    retrieval, accuracy, rank = scores(np.tile(good[0], (200, 1)))
    assert (retrieval < 0.07, accuracy, rank) == (True, pytest.approx(0.25), pytest.approx(1))


def test_the_probe_cannot_win_by_recognising_files():
    assert scores(np.random.default_rng(0).normal(size=(40, 64))[TRACKS])[1] < 0.45


def test_average_precision_matches_a_hand_worked_case():
    angles = np.radians([0, 30, 100, 180, 210, 280])  # these sum to zero, so centring leaves them
    vectors = np.stack([np.cos(angles), np.sin(angles)], 1)
    # From 0°, the order is 30°, 280°, 100°, 210°, 180°: its own track comes second and fourth.
    assert next(average_precisions(vectors, np.array([0, 1, 1, 1, 0, 0]))) == pytest.approx((1 / 2 + 2 / 4) / 2)


@pytest.mark.parametrize("samples", [10, 150, 1000, 99_999])
def test_a_tracks_clips_never_overlap(samples):
    clips = clips_of(None, "a", samples, 100)
    ends = [0, *(edge for clip in clips for edge in (clip.start, clip.start + clip.length)), samples]
    assert (len(clips) >= 2, ends) == (True, sorted(ends))
