"""Vocabularies other than the usual one, and the sustain pedal."""

import json
from itertools import accumulate, pairwise

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno import load
from dalsegno.errors import SpecError
from dalsegno.training.methods.composer import rendering, windows
from dalsegno.training.methods.composer.inference import Composer
from dalsegno.training.methods.composer.midi import read_midi, to_score
from dalsegno.training.methods.composer.positions import TICK, Scanner
from dalsegno.training.methods.composer.sampling import allowed
from dalsegno.training.methods.composer.spec import FRAMING
from dalsegno.training.methods.composer.vocabulary import BAR, Kind
from support.midi import composer_spec, note, read_onsets, spell, tune, untrained_network, vocabulary, write_midi
from support.training import resolved, train

PEDALLED = vocabulary(pedal="tokens")
# A chord a bar, with the pedal changed just after each, by a foot that passes through half way.
CHORDS = [(4 * bar + beat, 60 + bar + 4 * beat, 0.5) for bar in range(4) for beat in range(3)]
CHANGES = [(4 * bar + late, to) for bar in range(4) for late, to in ((0, 0), (0.01, 63), (0.02, 70), (0.03, 127))]


def saved(score, path):
    path.write_bytes(score.dumps_midi())
    return path


def read_pedal(path):
    file = mido.MidiFile(path)
    return [
        (tick / file.ticks_per_beat, message.value)
        for track in file.tracks
        for tick, message in zip(accumulate(message.time for message in track), track, strict=True)
        if message.is_cc(64)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"steps_per_beat": 4, "longest_beats": 8, "velocities": 1, "tempos_per_octave": 1},
        {"steps_per_beat": 16, "longest_beats": 32, "pedal": "tokens"},
        {"steps_per_beat": 48, "longest_beats": 64, "velocities": 127, "tempos_per_octave": 64},
    ],
    ids=str,
)
def test_a_vocabulary_has_the_stated_size_and_keeps_what_lies_on_its_grid(tmp_path, options):
    own, steps, longest = vocabulary(**options), options["steps_per_beat"], options["longest_beats"]
    assert (len(own), len(own.positions), own.ids["Bar_None"]) == (own.options.size, own.options.bar_steps, BAR)
    notes = [(0, 60, 100), (1 / steps, 61, 1), (4 + 0.5 / steps, 62, 1), (700 + 0.25 / steps, 63, 1)]
    path = write_midi(tmp_path / "a.mid", notes, metres=[(0, 4, 4), (4, 6, 8), (7, 5, 16)], quarter=1920)
    score = to_score(tokens := read_midi(path, own), own)
    assert read_onsets(saved(score, tmp_path / "b.mid")) == read_onsets(path)
    assert score.tracks[0].notes[0].duration == longest * score.tpq
    assert Scanner(own).scan(tokens)[own.is_note[tokens], TICK] == pytest.approx([4 * steps * one[0] for one in notes])
    network, spec = untrained_network(vocabulary=options), composer_spec(model={"vocabulary": options})
    assert sum(one.numel() for one in network.parameters()) == spec.parameter_count()


@pytest.mark.parametrize(
    ("pedal", "channel", "lengths"),
    [("ignore", 0, [1, 1, 1, 3, 1]), ("lengthen", 0, [1, 1, 2, 3, 1]), ("lengthen", 9, [1, 1, 1, 3, 1])],
)
def test_the_pedal_lengthens_only_the_notes_that_are_let_go_under_it(tmp_path, pedal, channel, lengths):
    """In turn: let go as it goes down, struck again, held, outlasting it, and after it."""
    notes, own = [(0, 50, 1), (1, 60, 1), (2, 60, 1), (3, 70, 3), (5, 80, 1)], vocabulary(pedal=pedal)
    path = write_midi(tmp_path / "a.mid", notes, pedal=[(1, 64), (4, 63)], channel=channel)
    score = to_score(read_midi(path, own), own)
    assert [one.duration / score.tpq for one in score.tracks[0].notes] == lengths


def test_each_change_of_the_pedal_survives_as_tokens_and_is_written_back(tmp_path):
    path = write_midi(tmp_path / "a.mid", CHORDS, pedal=[*CHANGES, (15, 0), (40, 127), (44, 0)])
    tokens = read_midi(path, PEDALLED)
    opening = f"Bar TimeSig_4/4 Position_0 Tempo_120.0 Pedal_0 Duration_3.10.12 {note(60, '0.6.12')}"
    assert tokens[:10].tolist() == spell(opening, pedal="tokens").tolist()
    times, values = zip(*read_pedal(saved(to_score(tokens, PEDALLED), tmp_path / "b.mid")), strict=True)
    assert values == (127, 0) * 4 and times == pytest.approx([0, 3.83, 4, 7.83, 8, 11.83, 12, 15], abs=0.01)
    plain = write_midi(tmp_path / "c.mid", CHORDS)
    assert read_midi(path, vocabulary()).tolist() == read_midi(plain, vocabulary()).tolist()


@given(room=st.integers(16, 60))
def test_windows_hold_each_press_once_and_are_what_the_sampler_could_write(tmp_path_factory, room):
    pedal = [(n / 2, 127 * (n % 2)) for n in range(32)]
    path = write_midi(tmp_path_factory.getbasetemp() / "pedal.mid", tune(0), pedal=pedal, tempos=[(2.5, 60)])
    piece, presses = read_midi(path, PEDALLED), 0
    points = windows.cut_points(PEDALLED.places(piece, Kind.BAR), len(piece), room)
    for span in windows.consecutive(points, room):
        example, scanner = windows.excerpt(piece, *span, PEDALLED), Scanner(PEDALLED)
        presses += len(PEDALLED.places(example[:-1], Kind.PEDAL))
        assert len(example) - 1 <= room + FRAMING
        for token, following in pairwise(example.tolist()):
            scanner.read(token)
            assert allowed(token, scanner)[following]
    assert presses == 16


def test_a_sampled_pedal_goes_down_and_up_in_turn_and_is_heard(tmp_path):
    model = {"vocabulary": {"pedal": "tokens"}}
    piece = Composer(untrained_network(**model), composer_spec(model=model), None).compose(max_tokens=400, top_p=1)
    values = [value for _, value in read_pedal(saved(piece.score, tmp_path / "a.mid"))]
    assert values and values == [127, 0] * (len(values) // 2)

    def is_heard_later(press):
        tokens = spell(f"Bar TimeSig_4/4 Position_0 Tempo_60.0 {press} {note(69)}", pedal="tokens")
        return np.any(rendering.synthesise(to_score(tokens, PEDALLED))[3 * rendering.RATE // 2 :])

    assert is_heard_later("Pedal_0 Duration_2.0.12") and not is_heard_later("Pedal_1 Duration_2.0.12")


def test_a_model_keeps_its_vocabulary(tmp_path):
    for n in range(3):
        write_midi(tmp_path / "midi" / f"{n}.mid", tune(n), pedal=CHANGES)
    options = {"steps_per_beat": 8, "velocities": 4, "pedal": "tokens"}
    spec = {
        "method": "composer",
        "data": {"train": str(tmp_path / "midi"), "augment": {"transpose": 2, "tempo_stretch": 0.2}},
        "train": {"steps": 1, "micro_batches": 1, "validate_every": None},
        "samples": {"count": 1, "scored": 0},
    }
    model = {"width": 16, "heads": 2, "layers": 1, "sequence_length": 48, "target": "infill", "vocabulary": options}
    run = train(tmp_path / "run", spec, {"model": model})
    assert np.isfinite(run.scores["nll_per_note"]["value"])
    assert json.loads((run.final / "assets" / "vocabulary.json").read_text()) == vocabulary(**options).names
    assert "Pedal_0" in load(run.final).compose(midi=tmp_path / "midi" / "0.mid", max_tokens=16).tokens
    tuned = {"init_from": str(run.final)}
    assert resolved(spec, tuned).model.vocabulary == vocabulary(**options).options
    with pytest.raises(SpecError, match=r"model\.vocabulary\.pedal"):
        resolved(spec, tuned, {"model": {"vocabulary": {"pedal": "lengthen"}}})
