"""Sampling, on untrained networks: they try everything that the grammar lets them."""

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from dalsegno.errors import DalSegnoError
from dalsegno.training.methods.composer import rendering
from dalsegno.training.methods.composer.inference import Composer
from dalsegno.training.methods.composer.midi import to_score
from dalsegno.training.methods.composer.sampling import draw
from dalsegno.training.methods.composer.spec import Generation
from dalsegno.training.methods.composer.vocabulary import BAR, EOS, Kind
from support.midi import composer_spec, note, read_onsets, spell, tune, untrained_network, vocabulary, write_midi

USUAL = vocabulary()


def composer(target="unconditional", *, favours=None, text=None, **sections):
    model = {"target": target, "sequence_length": 96}
    network, bias = untrained_network(text and 8, **model), torch.zeros(774)
    for token, amount in ({BAR: 4.0} | (favours or {})).items():
        bias[token] = amount
    network.head.bias = torch.nn.Parameter(bias)
    return Composer(network, composer_spec(model=model, **sections), text)


def encode(text):
    return np.random.default_rng(len(text)).normal(size=(1 + len(text), 8))


def onsets(piece, folder):
    piece.save(folder / "out.mid")
    return read_onsets(folder / "out.mid")


@pytest.mark.parametrize("seed", range(12))
def test_every_sample_opens_in_another_reader_with_all_its_notes(tmp_path, seed):
    piece = composer().compose(seed=seed, top_p=1, temperature=1 + seed % 3, max_tokens=16 + 23 * seed)
    pitches = [int(token.partition("_")[2]) for token in piece.tokens if token.startswith("Pitch")]
    assert pitches
    assert sorted(pitch for _, pitch in onsets(piece, tmp_path)) == sorted(pitches)


def test_drums_are_sampled_as_drums():
    tokens = composer(favours={USUAL.ids_of(Kind.PROGRAM)[-1]: 20.0}).compose(max_tokens=40).tokens
    assert {token.partition("_")[0] for token in tokens if token.startswith("Pitch")} == {"PitchDrum"}


def test_the_seed_decides_the_piece():
    first, again, other = (composer().compose(seed=seed, max_tokens=40).tokens for seed in (1, 1, 2))
    assert first == again != other


def test_a_piece_has_the_bars_asked_for_though_it_outgrows_the_context_or_wants_to_end():
    model, seen = composer(favours={EOS: 4.0}), []
    model.network.register_forward_pre_hook(lambda _, arguments: seen.append(int(arguments[0].positions[0, -1, 0])))
    tokens = model.compose(bars=40).tokens
    assert tokens.count("Bar_None") == 40
    assert len(tokens) > 96
    assert max(seen) == 95
    assert model.compose().tokens.count("Bar_None") < 40


def test_a_model_that_would_rather_end_than_begin_a_bar_goes_on_to_the_next():
    tokens = composer(favours={EOS: 30.0, BAR: -30.0}).compose(bars=5, max_tokens=200).tokens
    assert tokens.count("Bar_None") == 5


def test_a_continuation_keeps_the_file_and_adds_bars_after_it(tmp_path):
    given = write_midi(tmp_path / "in.mid", [(time + 4, *rest) for time, *rest in tune(0, bars=9)])
    piece = composer().compose(midi=given, bars=2)
    assert piece.tokens.count("Bar_None") == 12
    assert [onset for onset in onsets(piece, tmp_path) if onset[0] < 40] == read_onsets(given)
    assert onsets(piece, tmp_path)[-1][0] >= 40


@pytest.mark.parametrize(("first", "last"), [(1, 1), (5, 6), (9, 9)])
def test_filling_rewrites_those_bars_and_nothing_else(tmp_path, first, last):
    def outside(notes):
        return [(time, pitch) for time, pitch in notes if not 4 * (first - 1) <= time < 4 * last]

    given = write_midi(tmp_path / "in.mid", tune(0, bars=9), tempos=[(0, 60), (18, 240)])
    piece = composer("infill", favours={BAR: 2.0}).infill(given, first, last)
    written = onsets(piece, tmp_path)
    assert outside(written) == outside(read_onsets(given))
    assert outside(written) != written != read_onsets(given)
    assert [round(tempo.qpm) for tempo in piece.score.tempos] == [60, 240]


def test_the_prompt_and_guidance_steer_the_piece():
    model = composer("text", text=encode)
    asked = (("slow", 1), ("slow", 5), ("", 1), ("slow", 0))
    plain, guided, free, unguided = (
        model.compose(p, guidance=g, temperature=0, max_tokens=60).tokens for p, g in asked
    )
    assert guided != plain != free == unguided


def shares(rows, choices=(True, True, True, True), **options):
    rng, asked = np.random.default_rng(0), Generation(**{"top_p": 1.0, **options})
    return np.bincount([draw(np.log(rows), np.array(choices), asked, rng) for _ in range(3000)], minlength=4) / 3000


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"top_p": 0.6}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"choices": (True, False, True, False)}, [1 / 3, 0, 2 / 3, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_the_options_say(options, expected):
    assert shares([[0.1, 0.4, 0.2, 0.3]], **options) == pytest.approx(expected, abs=0.03)


def test_guidance_of_2_draws_in_proportion_to_the_prompted_squared_over_the_unprompted():
    drawn = shares([[0.25, 0.25, 0.25, 0.25], [0.1, 0.1, 0.4, 0.4]], guidance=2)
    assert drawn == pytest.approx([0.4, 0.4, 0.1, 0.1], abs=0.03)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda midi: composer().compose("a waltz"), "reads no text"),
        (lambda midi: composer().compose(temprature=1), "did you mean 'temperature'"),
        (lambda midi: composer().compose(midi=midi.with_name("no.mid")), "no.mid': it cannot be opened"),
        (lambda midi: composer().infill(midi, 1), "cannot fill bars"),
        (lambda midi: composer("infill").infill(midi, 6, 7), "has the bars 1-6"),
        (lambda midi: composer("infill").infill(midi, 1, 5), "up to 4 bars"),
        (lambda midi: composer("infill").compose(fill="1"), "give the piece as midi"),
        (lambda midi: composer("infill", favours={BAR: -30.0, EOS: -30.0}).infill(midi, 1, max_tokens=16), "not end"),
        (lambda midi: composer("text", text=encode).compose(guidance=2), "no prompt"),
        (lambda midi: composer("text", text=encode, objective={"prompt_dropout": 0}).compose("a", guidance=2), "is 0"),
        (lambda midi: composer().write(Generation(), midi.with_suffix(".mp4")), "should end in one of .mid"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(tmp_path, ask, message):
    with pytest.raises(DalSegnoError, match=message):
        ask(write_midi(tmp_path / "in.mid", tune(0, bars=6)))


def test_the_synthesiser_plays_a_note_at_its_time_and_pitch():
    sound = rendering.synthesise(
        to_score(spell(f"Bar TimeSig_4/4 Position_0 Tempo_60.0 Position_12 {note(69)}"), USUAL)
    )
    assert not sound[: rendering.RATE].any()
    assert np.abs(np.fft.rfft(sound[rendering.RATE : 2 * rendering.RATE])).argmax() == 440


def test_a_piece_is_saved_as_audio_or_as_a_picture(tmp_path):
    piece = composer().compose(max_tokens=30)
    piece.save(tmp_path / "a.wav")
    piece.save(tmp_path / "a.png")
    assert 0.05 < np.abs(soundfile.read(tmp_path / "a.wav")[0]).max() < 1
    assert np.ptp(np.array(Image.open(tmp_path / "a.png")), axis=2).any()  # only notes have colour
