"""MIDI files, written byte by byte, give the notes that a sequencer and a synthesizer would sound."""

import io

import pytest

from dalsegno.training.media.errors import MidiError
from dalsegno.training.media.midi_events import read_events
from dalsegno.training.media.midi_playing import play
from dalsegno.training.methods.composer.midi import read_midi, to_score
from support.midi import vocabulary

USUAL = vocabulary()

GS, XG, GM2 = "00 f0 0a 41 10 42 12 40 00 7f 00 41 f7", "00 f0 08 43 10 4c 00 00 7e 00 f7", "00 f0 05 7e 7f 09 03 f7"
DRUMS = -1


def midi(*tracks, end="00 ff 2f 00"):
    """From each track's events in hexadecimal. A quarter note is 0x60 ticks."""
    bodies = [bytes.fromhex(f"{track} {end}") for track in tracks]
    chunks = b"".join(b"MTrk" + len(body).to_bytes(4) + body for body in bodies)
    return b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + b"\0\x60" + chunks


def scale(channel=0, pitches=range(60, 68)):
    return " ".join(f"00 9{channel:x} {pitch:x} 50 60 8{channel:x} {pitch:x} 00" for pitch in pitches)


def running(pitches):
    return " ".join(f"00 {pitch:x} 50 60 {pitch:x} 00" for pitch in pitches)


def heard(content):
    """Pitch and program of each note, in order, after a round trip through the tokens."""
    tracks = to_score(read_midi(io.BytesIO(content), USUAL), USUAL).tracks
    notes = [(n.time, n.pitch, DRUMS if track.is_drum else track.program) for track in tracks for n in track.notes]
    return [note[1:] for note in sorted(notes)]


@pytest.mark.parametrize(
    ("tracks", "program"),
    [
        (["00 c0 28", scale()], 40),
        ([scale(), "00 c0 28"], 40),
        ([f"00 c0 05 01 b0 07 40 {scale()}", "01 c0 28"], 40),
        ([f"00 c0 05 {scale()}", "00 c0 28"], 5),  # two programs at once: each track keeps its own
        (["00 ff 21 01 01 00 c0 28", scale()], 0),  # another port
        ([f"{GS} 00 f0 0a 41 10 42 12 40 1a 15 02 0f f7 00 ca 00 {scale(10)}"], DRUMS),
        ([f"00 f0 0a 41 10 42 12 40 19 15 01 11 f7 {scale(8)}", GS], DRUMS),
        ([f"{GS} 00 f0 0a 41 10 42 12 40 10 15 00 1b f7 00 c9 28 {scale(9)}"], 40),
        ([f"{GS} 00 b0 00 7f 00 c0 28 {scale()}"], 40),
        ([f"{XG} 00 ba 00 7f 00 ba 20 00 00 ca 00 {scale(10)}"], DRUMS),
        ([XG, f"00 f0 08 43 10 4c 08 03 07 02 f7 {scale(3)}"], DRUMS),
        ([f"{XG} 00 b1 00 7f 00 c1 00 00 b1 00 00 00 c1 28 {scale(1)}"], 40),
        ([f"{XG} 00 b9 00 00 00 c9 10 {scale(9)}"], DRUMS),
        ([f"{GM2} 00 b2 00 78 00 c2 00 {scale(2)}"], DRUMS),
        ([f"{GM2} 00 b9 00 79 00 c9 28 {scale(9)}"], 40),
        ([f"{scale(0, [60])} 00 90 00 00 {running(range(61, 64))} {GM2} {running(range(64, 68))}"], 0),
        ([f"00 90 00 00 {running(range(60, 64))} 00 ff 01 02 e9 ff {running(range(64, 68))}"], 0),
        ([f"00 b0 07 ff 00 e0 ff ff 00 d0 80 00 f8 00 f2 01 02 {scale()}"], 0),
        ([scale().replace(" 50 ", " c8 ")], 0),
    ],
)
def test_eight_notes_are_heard_on_the_right_instrument(tracks, program):
    assert heard(midi(*tracks)) == [(pitch, program) for pitch in range(60, 68)]


def test_a_program_change_holds_from_its_place_on():
    assert heard(midi("00 90 3c 50 00 c0 28 60 80 3c 00 " + scale(0, [61, 62]), "81 40 c0 29")) == [
        (60, 0),
        (61, 40),
        (62, 41),
    ]


@pytest.mark.parametrize(
    ("tracks", "spans"),
    [
        (["00 90 3c 50", "30 80 3c 00"], [(0, 48)]),  # released by another track
        (["00 90 3c 50 30 90 3c 50 30 80 3c 00 30 80 3c 00"], [(0, 96), (48, 144)]),
        (["00 90 3c 50 30 90 3c 50 30 80 3c 00 30 90 3c 50 10 80 3c 00"], [(0, 96), (48, 96), (144, 160)]),
        (["00 90 3c 50 30 b0 7b 00 60 ff 01 00"], [(0, 48)]),  # all notes off
        (["00 90 3c 50 30 90 3c 50 7f ff 01 00"], [(0, 48), (48, 175)]),  # never released
        (["00 99 24 50 60 99 24 50"], [(0, 24), (96, 120)]),
        (["00 90 3c 50 00 80 3c 00"], [(0, 0)]),
    ],
)
def test_no_note_is_lost_for_want_of_its_release(tracks, spans):
    quarter, events = read_events(content := midi(*tracks))
    assert [(note.time, note.end) for note in play(events, quarter)] == spans
    assert len(heard(content)) == len(spans)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content + b"\x1a\0\0",
        lambda content: content.replace(b"MTrk", b"XFIH\0\0\0\2abMTrk", 1),
        lambda content: content[:21] + b"\x08" + content[22:],  # the first track's size
        lambda content: content[:20] + b"\x08" + content[21:],
        lambda content: midi(scale(), scale(1), end=""),
    ],
)
def test_sloppy_chunks_lose_nothing(spoil):
    content = midi(scale(), scale(1))
    assert heard(spoil(content)) == heard(content) and len(heard(content)) == 16


def test_a_track_that_is_cut_short_is_named():
    with pytest.raises(MidiError, match="track 2 is cut short"):
        read_events(midi(scale(), scale(1))[:-12])
