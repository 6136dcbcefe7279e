"""Files are read correctly, or refused with the reason."""

import json

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.training.methods.composer.midi import MidiError, read_midi, to_score
from dalsegno.training.methods.composer.vocabulary import PAD, Kind
from support.midi import note, read_onsets, spell, tune, vocabulary, write_midi

USUAL = vocabulary()


def named(tokens, kind):
    return [USUAL.names[token].partition("_")[2] for token in tokens[USUAL.places(tokens, kind)]]


def round_trip(path):
    again = path.with_name("again.mid")
    again.write_bytes(to_score(read_midi(path, USUAL), USUAL).dumps_midi())
    return again


def test_the_spec_states_the_tokenizers_sizes():
    assert (
        (len(USUAL.names), len(USUAL.ids_of(Kind.POSITION)), PAD)
        == (USUAL.options.size, USUAL.options.bar_steps, 0)
        == (774, 180, 0)
    )


def test_the_ids_that_are_counted_with_rise_with_their_values():
    for kind in (Kind.PITCH, Kind.VELOCITY, Kind.TEMPO, Kind.POSITION):
        values = [json.loads(USUAL.names[token].partition("_")[2]) for token in USUAL.ids_of(kind)]
        assert values == sorted(values), kind


def test_a_file_becomes_remi(tmp_path):
    path = write_midi(tmp_path / "a.mid", [(0, 60, 1), (3.5, 64, 0.5)], metres=[(0, 3, 4)], tempos=[(0, 60)], program=5)
    expected = (
        f"Bar TimeSig_3/4 Position_0 Tempo_60.0 {note(60, program=5)} "
        f"Bar TimeSig_3/4 Position_6 {note(64, '0.6.12', program=5)}"
    )
    tokens = read_midi(path, USUAL)
    assert tokens.dtype == np.uint16
    assert tokens.tolist() == spell(expected).tolist()


@pytest.mark.parametrize("quarter", [24, 96, 120, 480, 15360])
def test_sixteenths_triplets_and_extreme_pitches_keep_their_places(tmp_path, quarter):
    notes = [(0, 0, 0.25), (0.25, 127, 0.25), (4 / 3, 60, 1 / 3), (9.75, 61, 2)]
    path = write_midi(tmp_path / "a.mid", notes, quarter=quarter)
    assert read_onsets(round_trip(path)) == read_onsets(path)


def test_a_file_of_drums_alone_keeps_every_hit(tmp_path):
    path = write_midi(tmp_path / "a.mid", [(0, 36, 0.25), (1, 38, 0.25), (2, 100, 0.25)], channel=9)
    assert named(read_midi(path, USUAL), Kind.PITCHDRUM) == ["36", "38", "100"]
    assert {message.channel for message in mido.MidiFile(round_trip(path)) if message.type == "note_on"} == {9}


@pytest.mark.parametrize(
    ("metres", "bars"),
    [
        ([(0, 7, 8)], ["7/8", "7/8", "7/8"]),
        ([(0, 13, 16)], ["13/16", "13/16", "13/16"]),
        ([(0, 2, 2)], ["4/4", "4/4"]),
        ([(0, 1, 4), (1, 6, 8)], ["1/4", "6/8", "6/8", "6/8"]),
        ([(0, 4, 4), (5.5, 3, 4)], ["4/4", "3/8", "3/4"]),  # a change in the middle of a bar starts a new one
        ([(0.01, 3, 4)], ["3/4", "3/4", "3/4"]),
        ([(0, 4, 4), (400, 31, 32)], ["4/4", "4/4"]),  # after the last note it does not matter
    ],
)
def test_bar_lines_fall_where_the_file_has_them(tmp_path, metres, bars):
    path = write_midi(tmp_path / "a.mid", tune(0, bars=2, per_bar=16), metres=metres)
    assert named(read_midi(path, USUAL), Kind.TIMESIG) == bars
    assert read_onsets(round_trip(path)) == read_onsets(path)


def test_thousands_of_tempo_changes_are_thinned_and_the_piece_keeps_its_length(tmp_path):
    tempos = [(n / 120, 60 + n % 7 * 20 + n / 50) for n in range(5000)]
    path = write_midi(tmp_path / "a.mid", tune(0, bars=12), tempos=tempos)
    assert 5 < len(USUAL.places(read_midi(path, USUAL), Kind.TEMPO)) <= 48
    assert mido.MidiFile(round_trip(path)).length == pytest.approx(mido.MidiFile(path).length, rel=0.02)


def test_a_tempo_starts_where_the_file_says_and_is_120_before(tmp_path):
    score = to_score(
        read_midi(write_midi(tmp_path / "a.mid", tune(0), tempos=[(2.5, 60), (6, 60), (8, 240)]), USUAL), USUAL
    )
    assert [(tempo.time / score.tpq, round(tempo.qpm)) for tempo in score.tempos] == [(0, 120), (2.5, 60), (8, 240)]


def patched(path, start, content):
    data = write_midi(path, tune(0)).read_bytes()
    path.write_bytes(data[:start] + content + data[start + len(content) :])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "cannot be opened"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("<html>404 Not Found</html>"), "not a standard MIDI file"),
        (lambda path: path.write_bytes(write_midi(path, tune(0)).read_bytes()[:-20]), "damaged"),
        (lambda path: write_midi(path, []), "no notes"),
        (lambda path: patched(path, 12, bytes([256 - 25, 40])), "SMPTE"),
        (lambda path: patched(path, 12, bytes(2)), "0 ticks"),
        (lambda path: patched(path, 8, bytes([0, 2, 0, 2])), "format 2"),
        (lambda path: write_midi(path, tune(0), metres=[(0, 31, 32)]), "a bar of 31/32"),
        (lambda path: write_midi(path, tune(0), metres=[(0, 0, 4)]), "a bar of 0/4"),
        (lambda path: write_midi(path, [(0, 60, 1), (500_000, 60, 1)]), "times are probably damaged"),
    ],
)
def test_an_unusable_file_is_refused_with_the_reason(tmp_path, make, reason):
    make(tmp_path / "a.mid")
    with pytest.raises(MidiError, match=reason):
        read_midi(tmp_path / "a.mid", USUAL)


@given(damage=st.lists(st.tuples(st.integers(4, 120), st.integers(0, 255)), min_size=1, max_size=3))
def test_damage_anywhere_gives_a_piece_or_a_reason(tmp_path_factory, damage):
    path = write_midi(tmp_path_factory.getbasetemp() / "a.mid", tune(0), metres=[(0, 3, 4)], tempos=[(1, 90)])
    data = bytearray(path.read_bytes())
    for place, value in damage:
        data[place] = value
    path.write_bytes(data)
    try:
        assert read_midi(path, USUAL)[0] == USUAL.ids["Bar_None"]
    except MidiError as error:
        assert str(error).startswith("it ")
