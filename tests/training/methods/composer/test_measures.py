"""The scores' arithmetic, on cases small enough to work by hand."""

import numpy as np
import pytest

from dalsegno.training.methods.composer.baselines import Bigram, CopyFinder
from dalsegno.training.methods.composer.measures import Key, measure, named_key, named_tempo
from support.midi import note, spell, vocabulary

USUAL = vocabulary()

OPENING = "Bar TimeSig_4/4 Position_0 Tempo_120.0"


def melody(*pitches, program=0):
    bars = (f"Bar TimeSig_1/4 Position_0 {note(pitch, program=program)}" for pitch in pitches)
    return spell(" ".join(bars))


def test_the_measures_of_a_two_bar_piece():
    # C and E together for a beat, then C sharp; in the second bar a C, and a drum half a beat after the third beat.
    first = f"{OPENING} {note(60)} {note(64)} Position_12 {note(61)}"
    second = f"Bar TimeSig_4/4 Position_0 {note(72)} Position_30 {note(42, program=-1)}"
    assert measure(spell(f"{first} {second}"), USUAL) == pytest.approx(
        {
            "pitch_class_entropy": 1.5,
            "scale_consistency": 3 / 4,
            "groove_consistency": 1 - 2 / 48,
            "empty_beat_rate": 4 / 8,
            "polyphony": 4 / 3,
        }
    )


def test_drums_alone_have_a_rhythm_and_no_scale_or_key():
    assert measure(melody(36, 38, program=-1), USUAL, "in C major") == {
        "empty_beat_rate": 0,
        "groove_consistency": 1,
        "key_match": False,
    }


@pytest.mark.parametrize(
    ("caption", "matches"),
    [("A fast jig in D minor", (1, 1)), ("in F major at 125 bpm", (0, 1)), ("D major, Adagio", (0, 0))],
)
def test_key_and_tempo_are_held_against_the_caption(caption, matches):
    values = measure(melody(62, 65, 69, 62, 64, 65, 67, 69, 70, 62), USUAL, caption)
    assert (values["key_match"], values["tempo_match"]) == matches


@pytest.mark.parametrize(
    ("caption", "key"),
    [
        ("Set in the key of F# minor", Key(6, "minor")),
        ("a march in Bb Major", Key(10, "major")),
        ("in E-flat major", Key(3, "major")),
        ("in C♯ minor", Key(1, "minor")),
        ("A waltz in A minor", Key(9, "minor")),
        ("A minor key and a major mood", None),
    ],
)
def test_a_key_is_read_from_a_caption(caption, key):
    assert named_key(caption) == key


def test_a_tempo_in_figures_goes_before_one_in_words():
    assert named_tempo("A slow song at 100 beats per minute") == pytest.approx((92, 108))
    assert named_tempo("Breakfast music") is None


def test_the_longest_copy_is_found_whatever_its_instrument_but_never_across_two_files():
    finder = CopyFinder([melody(60, 61, 62, 63, 64, 65), melody(90, 91)], USUAL)
    for known in (melody(50, 60, 61), melody(62, 63, 64, 70, program=40), melody(65)):
        finder.search(known)
    assert finder.longest == [3, 0]


def test_the_bigram_model_is_a_distribution_that_follows_its_counts():
    bigram = Bigram(len(USUAL))
    bigram.count(np.array([1, 2, 1, 2, 1, 3]))
    odds = np.exp(-bigram.nll())
    assert odds.sum(1) == pytest.approx(1)
    # Token 1 was followed three times, by two kinds; with one added to each, token 2 has 3 of 779 unigram counts.
    assert odds[1, 2] == pytest.approx((2 + 2 * 3 / 779) / (3 + 2))
