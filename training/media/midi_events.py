"""The events of a standard MIDI file, read as forgivingly as sequencers read them."""

from __future__ import annotations

from typing import NamedTuple

from .errors import MidiError

NOTE_OFF, NOTE_ON, CONTROL, PROGRAM, SYSEX, META = 0x80, 0x90, 0xB0, 0xC0, 0xF0, 0xFF
PORT, END_OF_TRACK, TEMPO, METRE = 0x21, 0x2F, 0x51, 0x58  # kinds of META
BANK, SILENCING = 0, (120, 123, 124, 125, 126, 127)  # controllers
_HEEDED = (BANK, *SILENCING)
_ESCAPE = 0xF7
_DATA_BYTES = {PROGRAM: 1, 0xD0: 1}  # other messages to a channel have two
_SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}  # messages for a cable, which some recorders leave in a file


class Event(NamedTuple):
    time: int  # in ticks
    track: int
    kind: int  # a note-on of velocity 0 is a NOTE_OFF
    channel: int  # from 0, and 16 more for each port
    data: bytes  # of META, its kind comes first


def read_events(content: bytes, controllers: tuple[int, ...] = ()) -> tuple[int, list[Event]]:
    """The ticks in a quarter note, and the events of one track after another. Of expression, only `controllers`."""
    if content.startswith(b"RIFF") and content[8:16] == b"RMIDdata":  # Windows' wrapper around a standard file
        content = content[20 : 20 + int.from_bytes(content[16:20], "little")]
    if len(content) < 14 or not content.startswith(b"MThd"):
        raise MidiError("it is not a standard MIDI file" if content else "it is empty")
    layout, tracks, division = (int.from_bytes(content[start : start + 2]) for start in (8, 10, 12))
    if division >= 0x8000:
        raise MidiError("it is timed in SMPTE frames, so it has no bars or beats")
    if division == 0:
        raise MidiError("it is damaged: its header gives 0 ticks a quarter note")
    if layout == 2 and tracks > 1:
        raise MidiError("it is of format 2, whose tracks are separate pieces; save each as a file")
    events: list[Event] = []
    at = 14
    for track in range(tracks):
        if (at := content.find(b"MTrk", at)) < 0:
            break
        try:
            at = _read_track(content, at, track, events, _HEEDED + controllers)
        except IndexError:
            raise MidiError(f"it is damaged: track {track + 1} is cut short") from None
    return division, events


def _read_track(content: bytes, at: int, track: int, events: list[Event], heeded: tuple[int, ...]) -> int:
    """Returns where it ends. That is at its last event, since editors leave wrong sizes."""
    stated_end = at + 8 + int.from_bytes(content[at + 4 : at + 8])
    at, time, running, port = at + 8, 0, 0, 0
    while not (at == stated_end and content[at : at + 4] in (b"MTrk", b"")):
        delta, at = (content[at], at + 1) if content[at] < 0x80 else _quantity(content, at)
        time += delta
        if (status := content[at]) >= 0x80:
            at += 1
        elif not (status := running):
            raise MidiError(f"it is damaged: track {track + 1} has an event of no kind at byte {at}")
        if status < SYSEX:
            running, kind = status, status & 0xF0  # the standard ends this at SYSEX and META, and players do not
            data = _take(content, at, size := _DATA_BYTES.get(kind, 2))
            kind = NOTE_OFF if kind == NOTE_ON and not data[1] else kind
            if kind in (NOTE_ON, NOTE_OFF, PROGRAM) or (kind == CONTROL and data[0] in heeded):
                events.append(Event(time, track, kind, port + (status & 0x0F), data))
        elif status == META:
            meta = content[at]
            if meta == END_OF_TRACK:
                events.append(Event(time, track, META, port, bytes([meta])))
                break
            size, at = _quantity(content, at + 1)
            data = _take(content, at, size)
            port = 16 * data[0] if meta == PORT and data else port
            events.append(Event(time, track, META, port, bytes([meta]) + data))
        elif status in (SYSEX, _ESCAPE):
            size, at = _quantity(content, at)
            events.append(Event(time, track, SYSEX, port, _take(content, at, size).removeprefix(b"\xf0")))
        else:
            size = _SYSTEM_DATA_BYTES.get(status, 0)
        at += size
    return at


def _quantity(content: bytes, at: int) -> tuple[int, int]:
    """A number of seven bits a byte, and the place after it."""
    value = 0
    for place in range(at, at + 5):
        value = value << 7 | content[place] & 0x7F
        if content[place] < 0x80:
            return value, place + 1
    raise MidiError(f"it is damaged: the number at byte {at} has no end")


def _take(content: bytes, at: int, size: int) -> bytes:
    if at + size > len(content):
        raise IndexError
    return content[at : at + size]
