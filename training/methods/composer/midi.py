"""MIDI files to tokens and back. What MidiTok would silently misread is put right first, or refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import IO

import numpy as np
from miditok import TokSequence
from symusic import ControlChange, Note, Pedal, Score, Tempo, TimeSignature, Track
from symusic.core import ScoreTick, TempoTick, TimeSignatureTick

from ...media.errors import MidiError
from ...media.midi_events import META, METRE, TEMPO, read_events
from ...media.midi_playing import Sounded, play
from . import pedal
from .spec import NUMERATORS, Tokens
from .vocabulary import Kind, Vocabulary

MIDI_SUFFIXES = (".mid", ".midi", ".kar", ".smf", ".rmi")
STEP_TICKS = 64  # in a step of a quarter note: a power of two, so that MidiTok's floats keep bar lines exact
MAX_QUARTERS = 50_000  # seven hours at 120 a minute; a damaged delta time would become millions of empty bars
DEFAULT_TEMPO = 500_000  # microseconds a quarter


def read_midi(source: Path | IO[bytes], vocabulary: Vocabulary) -> np.ndarray:
    """A file's tokens, from its first bar line on and without BOS or EOS."""
    quarter, tokenizer = STEP_TICKS * vocabulary.options.steps_per_beat, vocabulary.tokenizer
    score = _parse(source, vocabulary.options).resample(quarter, min_dur=1)
    onsets = (events.numpy()["time"] for track in score.tracks for events in (track.notes, track.pedals) if len(events))
    last_onset = max(int(times.max()) for times in onsets)
    score.time_signatures = _metres([sign for sign in score.time_signatures if sign.time <= last_onset], quarter // 4)
    tempos = [tempo for tempo in score.tempos if tempo.time <= last_onset and tempo.mspq > 0]
    score.tempos = _tempos(tempos, quarter, np.sort(60e6 / tokenizer.tempos))
    try:
        return np.array(tokenizer.encode(score).ids, np.uint16)
    except (ValueError, KeyError, IndexError) as error:
        raise MidiError(f"it cannot be tokenised: {error!r}") from None


def to_score(tokens: Sequence[int] | np.ndarray, vocabulary: Vocabulary) -> ScoreTick:
    names = [vocabulary.names[token] for token in tokens if vocabulary.kinds[token] >= Kind.BAR]
    score = vocabulary.tokenizer.decode(TokSequence(tokens=names))
    for track in (track for track in score.tracks if len(track.pedals)):
        presses = pedal.apart(((press.time, press.end) for press in track.pedals), 0)  # or one's end would end the next
        track.pedals = [Pedal(down, up - down) for down, up in presses]
        track.controls = [
            ControlChange(at, pedal.SUSTAIN, to) for one in presses for at, to in zip(one, (127, 0), strict=True)
        ]
    return score


def _parse(source: Path | IO[bytes], options: Tokens) -> ScoreTick:
    try:
        content = source.read_bytes() if isinstance(source, Path) else source.read()
    except OSError as error:
        raise MidiError(f"it cannot be opened: {error.strerror}") from None
    division, events = read_events(content, () if options.pedal == "ignore" else pedal.CONTROLLERS)
    if not (notes := play(events, division)):
        raise MidiError("it has no notes")
    if (end := max(note.end for note in notes)) > MAX_QUARTERS * division:
        raise MidiError(f"it lasts more than {MAX_QUARTERS:,} quarter notes, so its times are probably damaged")
    score = Score(division)
    for tick, _, _, _, data in (event for event in events if event.kind == META and event.time <= end):
        if data[0] == TEMPO and len(data) >= 4:
            score.tempos.append(Tempo(tick, mspq=int.from_bytes(data[1:4])))
        elif data[0] == METRE and len(data) >= 3:
            score.time_signatures.append(TimeSignature(tick, data[1], 1 << data[2] & 0xFF))
    presses = pedal.presses_by_channel(events, end + options.longest_beats * division)
    score.tracks = _tracks(notes, presses, options, division)
    return score


def _tracks(notes: list[Sounded], presses: dict[int, list[pedal.Press]], options: Tokens, quarter: int) -> list[Track]:
    tracks, voice = [], attrgetter("track", "channel", "program", "is_drum")
    by_program: dict[int, set[pedal.Press]] = defaultdict(set)
    for (_, channel, program, is_drum), played in groupby(sorted(notes, key=voice), voice):
        time, end, pitch, velocity = np.array([(n.time, n.end, n.pitch, n.velocity) for n in played]).T
        own = [] if is_drum else presses.get(channel, [])
        if options.pedal == "lengthen":
            end = pedal.held_ends(time, end, pitch, own)
        elif own:
            by_program[program].update(pedal.heard_presses(time, end, own))
        columns = time.astype(np.int32), (end - time).astype(np.int32), pitch.astype(np.int8), velocity.astype(np.int8)
        tracks.append(Track(program=program, is_drum=is_drum))
        tracks[-1].notes = Note.from_numpy(*columns)
    gap = -(-2 * quarter // options.steps_per_beat)  # MidiTok joins presses that touch on its grid, and so blurs chords
    for track in (track for track in tracks if not track.is_drum):
        track.pedals = [Pedal(down, up - down) for down, up in pedal.apart(by_program.pop(track.program, ()), gap)]
    return tracks


def _metres(signs: list[TimeSignatureTick], sixteenth: int) -> list[TimeSignatureTick]:
    """Metres that the vocabulary has, each on a bar line.

    Sequencers start a new bar where the metre changes, so a bar that is cut short gets a metre of its own.
    MidiTok would delay the change instead, and every later bar line would be wrong.
    """
    written = {0: (4, 4)}  # by sixteenth; of several at one time the last holds
    for sign in sorted(signs, key=lambda sign: sign.time):
        written[round(sign.time / sixteenth)] = sign.numerator, sign.denominator
    metres: dict[int, tuple[int, int]] = {}
    for time, metre in written.items():
        if metres:
            since, (count, beat) = next(reversed(metres.items()))
            if left_over := (time - since) % (16 * count // beat):
                short = next(beat for beat in NUMERATORS if left_over * beat % 16 == 0)
                metres[time - left_over] = _supported(left_over * short // 16, short)
        metres[time] = _supported(*metre)
    return [TimeSignature(time * sixteenth, *metre) for time, metre in metres.items()]


def _supported(count: int, beat: int) -> tuple[int, int]:
    """The metre itself, or else one with bars of the same length: 2/2 is read as 4/4, and 16/16 as well."""
    for other in (beat, *NUMERATORS):
        if beat > 0 and count * other % beat == 0 and count * other // beat in NUMERATORS.get(other, ()):
            return count * other // beat, other
    raise MidiError(f"it has a bar of {count}/{beat}; the longest that can be used are 12/4, 15/8 and 15/16")


def _tempos(tempos: list[TempoTick], quarter: int, known: np.ndarray) -> list[TempoTick]:
    """About one change a quarter note at most, so that a recorded rubato does not drown the notes in tempo tokens.

    Changes within one quarter give way to their mean, which keeps the time that the passage takes.
    """
    written = {0: DEFAULT_TEMPO} | {tempo.time: tempo.mspq for tempo in sorted(tempos, key=lambda tempo: tempo.time)}
    times, values = np.array(list(written)), np.array(list(written.values()), float)
    quarters, firsts, counts = np.unique(times // quarter, return_index=True, return_counts=True)
    starts = np.union1d(times[firsts], (quarters[counts > 1] + 1) * quarter)
    end = starts[-1] + quarter
    elapsed = np.r_[0, np.cumsum(np.diff(times, append=end) * values)]
    means = np.diff(np.interp(np.r_[starts, end], np.r_[times, end], elapsed)) / np.diff(starts, append=end)
    nearest = known[np.searchsorted(np.sqrt(known[1:] * known[:-1]), means)]
    return [Tempo(int(starts[n]), mspq=round(nearest[n])) for n in np.flatnonzero(np.diff(nearest, prepend=0))]
