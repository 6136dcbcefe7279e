"""Positions, windows, gaps and augmenters: all that is done to tokens before the model sees them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.training.methods.composer import windows
from dalsegno.training.methods.composer.augmentation import augment
from dalsegno.training.methods.composer.midi import read_midi, to_score
from dalsegno.training.methods.composer.positions import BAR_NUMBER, STEP, TICK, Scanner
from dalsegno.training.methods.composer.sampling import allowed
from dalsegno.training.methods.composer.spec import FRAMING, Augment
from dalsegno.training.methods.composer.vocabulary import BAR, EOS, MASK, SEP, Kind
from support.midi import note, spell, tune, vocabulary, write_midi

USUAL = vocabulary()

OPENING = "BOS Bar TimeSig_4/4 Position_0 Tempo_120.0"


@pytest.fixture(scope="module")
def piece(tmp_path_factory):
    """It has changes of metre and tempo, empty bars, and a chord that is longer than a short window."""
    notes = [*tune(0, bars=5), *((30.5, pitch, 1) for pitch in range(40, 70)), (33, 60, 1), (40, 62, 1)]
    metres, tempos = [(0, 4, 4), (8, 6, 8), (14, 5, 16)], [(0, 90), (5, 140), (14, 60), (24.1, 200)]
    return read_midi(write_midi(tmp_path_factory.mktemp("piece") / "a.mid", notes, metres=metres, tempos=tempos), USUAL)


def heard(tokens):
    """Each note's pitch, step in the bar, length and tempo."""
    score, steps = to_score(tokens, USUAL), Scanner(USUAL).scan(tokens.tolist())[USUAL.is_note[tokens], STEP]
    return [
        (one.pitch, step, one.duration, [tempo.mspq for tempo in score.tempos if tempo.time <= one.time][-1])
        for one, step in zip((one for track in score.tracks for one in track.notes), steps, strict=True)
    ]


def points(piece, room):
    return windows.cut_points(USUAL.places(piece, Kind.BAR), len(piece), room)


def test_a_scan_gives_what_reading_token_by_token_does():
    tokens = np.random.default_rng(0).integers(len(USUAL.kinds), size=20_000).tolist()
    scanner, reader = Scanner(USUAL), Scanner(USUAL)
    scanned = np.concatenate([scanner.scan(tokens[:777]), scanner.scan(tokens[777:])])
    assert scanned.tolist() == [list(reader.read(token)) for token in tokens]


def test_positions_match_a_case_worked_by_hand():
    tokens = spell("BOS Bar TimeSig_3/4 Position_18 Program_0 Bar TimeSig_6/8 Position_12 Bar TimeSig_4/4 Position_3")
    scan = Scanner(USUAL).scan(tokens.tolist())
    assert scan[:, BAR_NUMBER].tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert scan[:, STEP].tolist() == [0, 0, 0, 18, 18, 0, 0, 12, 0, 0, 3]
    assert (scan[:, TICK] / 48).tolist() == [0, 0, 0, 1.5, 1.5, 3, 3, 3.5, 6, 6, 6.25]


def test_the_scanner_puts_notes_where_miditok_does(piece):
    score = to_score(piece, USUAL)
    beats = Scanner(USUAL).scan(piece.tolist())[USUAL.is_note[piece], TICK] / 48
    assert beats.tolist() == [one.time / score.tpq for one in score.tracks[0].notes]


@given(room=st.integers(16, 200))
def test_windows_hold_every_note_once_with_its_step_and_tempo(piece, room):
    examples = [windows.excerpt(piece, *span, USUAL) for span in windows.consecutive(points(piece, room), room)]
    assert [one for example in examples for one in heard(example[:-1])] == heard(piece)
    assert max(map(len, examples)) - 1 <= room + FRAMING
    assert [example[-1] == EOS for example in examples] == [False] * (len(examples) - 1) + [True]


@given(room=st.integers(16, 200), seed=st.integers(0, 1000))
def test_a_crop_fits_and_is_what_the_sampler_could_have_written(piece, room, seed):
    start, stop = windows.random_crop(points(piece, room), room, np.random.default_rng(seed))
    tokens, scanner = windows.excerpt(piece, start, stop, USUAL).tolist(), Scanner(USUAL)
    assert len(tokens) - 1 <= stop - start + FRAMING <= room + FRAMING
    for token, following in pairwise(tokens):
        scanner.read(token)
        assert allowed(token, scanner)[following]


def test_crops_start_at_bar_lines_and_reach_both_ends(piece):
    rng = np.random.default_rng(0)
    starts, stops = np.array([windows.random_crop(points(piece, 140), 140, rng) for _ in range(300)]).T
    assert set(piece[starts]) == {BAR}
    assert (starts.min(), stops.max()) == (0, len(piece))
    assert len(set(starts)) > 5


def test_a_window_shows_that_its_last_bar_ends(piece):
    first = windows.consecutive(points(piece, 60), 60)[0]
    assert windows.excerpt(piece, *first, USUAL)[-1] == BAR


def test_leading_silence_goes_and_the_tempo_stays(tmp_path):
    tokens = read_midi(write_midi(tmp_path / "a.mid", [(9, 60, 1)], tempos=[(0, 90), (4, 60)]), USUAL)
    expected = spell(f"Bar TimeSig_4/4 Position_0 Tempo_60.0 Position_12 {note(60)}")
    assert windows.without_leading_silence(tokens, USUAL).tolist() == expected.tolist()


@given(seed=st.integers(0, 1000))
def test_bars_that_are_cut_out_come_last_and_keep_their_time(piece, seed):
    def times(tokens):
        return sorted(
            zip(
                Scanner(USUAL).scan(tokens.tolist())[USUAL.is_note[tokens], TICK],
                tokens[USUAL.is_note[tokens]],
                strict=True,
            )
        )

    whole = windows.excerpt(piece, 0, len(piece), USUAL)
    cut = windows.cut_out(whole, 3, np.random.default_rng(seed))
    answer = cut[cut.tolist().index(SEP) :]
    assert 1 <= (cut == MASK).sum() == (answer == BAR).sum() <= 3
    assert len(cut) <= len(whole) + 3 * 3 + 2
    assert times(cut) == times(whole)


def test_a_gap_gets_the_neighbours_that_fit():
    assert windows.around(range(3, 4), np.array([10, 10, 10, 10, 10, 50, 10]), room=45) == range(1, 5)


EXAMPLE = spell(f"{OPENING} {note(60)} {note(36, program=-1)} {note(125)} EOS")


def changes(options, captioned=False):
    rng = np.random.default_rng(0)
    return np.array([augment(EXAMPLE, Augment(**options), captioned, rng, USUAL) - EXAMPLE for _ in range(200)])


@pytest.mark.parametrize(
    ("options", "kind", "amounts"),
    [
        ({"transpose": 6}, Kind.PITCH, range(-6, 3)),  # 125 has room for two semitones up
        ({"velocity_jitter": 2}, Kind.VELOCITY, range(-2, 3)),
        ({"tempo_stretch": 0.1}, Kind.TEMPO, range(-2, 3)),
    ],
)
def test_an_augmenter_moves_its_own_tokens_and_no_others(options, kind, amounts):
    moved = changes(options)
    assert set(moved[:, USUAL.kinds[EXAMPLE] == kind].ravel()) == set(amounts)
    assert not moved[:, USUAL.kinds[EXAMPLE] != kind].any()


def test_transposing_keeps_the_intervals():
    low, high = changes({"transpose": 6})[:, USUAL.places(EXAMPLE, Kind.PITCH)].T
    assert (low == high).all()


def test_a_captioned_example_keeps_its_key_and_tempo_unless_told_otherwise():
    options = {"transpose": 6, "tempo_stretch": 0.5}
    assert not changes(options, captioned=True).any()
    assert changes(options | {"captioned": True}, captioned=True).any()
