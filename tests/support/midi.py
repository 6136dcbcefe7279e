"""MIDI files written and read with mido, which shares no code with the product's reader, and small composers."""

from itertools import accumulate

import mido
import numpy as np

from dalsegno.spec import resolve

QUARTER = 480


def write_midi(path, notes, *, metres=(), tempos=(), pedal=(), channel=0, program=0, quarter=QUARTER):
    """Times are in quarters: `notes` are (time, pitch, length), `metres` (time, 3, 4), and the rest (time, value)."""
    events = [(0, mido.Message("program_change", program=program, channel=channel))]
    events += [(time, mido.MetaMessage("time_signature", numerator=n, denominator=d)) for time, n, d in metres]
    events += [(time, mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm))) for time, bpm in tempos]
    events += [(time, mido.Message("control_change", control=64, value=to, channel=channel)) for time, to in pedal]
    for time, pitch, length in notes:
        events.append((time, mido.Message("note_on", note=pitch, velocity=79, channel=channel)))
        events.append((time + length, mido.Message("note_off", note=pitch, channel=channel)))
    file, before = mido.MidiFile(ticks_per_beat=quarter), 0
    track = file.add_track()
    for time, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=round(time * quarter) - before))
        before = round(time * quarter)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save(path)
    return path


def read_onsets(path):
    """The time in quarter notes and the pitch of each note."""
    file = mido.MidiFile(path)
    return sorted(
        (tick / file.ticks_per_beat, message.note)
        for track in file.tracks
        for tick, message in zip(accumulate(message.time for message in track), track, strict=True)
        if message.type == "note_on" and message.velocity
    )


def tune(seed, bars=4, per_bar=4):
    pitches = np.random.default_rng(seed).integers(48, 84, bars * per_bar)
    return [(4 * n / per_bar, int(pitch), 4 / per_bar) for n, pitch in enumerate(pitches)]


def vocabulary(**options):
    from dalsegno.training.methods.composer.spec import Tokens
    from dalsegno.training.methods.composer.vocabulary import vocabulary_of

    return vocabulary_of(Tokens(**options))


def spell(text, **options):
    """Token ids from their names, where `Bar` is short for `Bar_None`."""
    return np.array([vocabulary(**options).ids[name if "_" in name else f"{name}_None"] for name in text.split()])


def note(pitch, length="1.0.12", program=0):
    kind = "PitchDrum" if program < 0 else "Pitch"
    return f" Program_{program} {kind}_{pitch} Velocity_79 Duration_{length} "


def composer_spec(**sections):
    sizes = {"width": 16, "heads": 2, **sections.pop("model", {})}
    return resolve({"method": "composer", "data": {"train": "/pieces.jsonl"}, "model": sizes, **sections}).spec


def untrained_network(text_width=None, **model):
    import torch

    from dalsegno.training.methods.composer.model import Network, initialize

    torch.manual_seed(0)
    target = {"target": "text"} if text_width else {}
    network = Network(composer_spec(model=target | model).model, text_width)
    for name, module in network.named_modules():
        if list(module.parameters(recurse=False)):
            initialize(name, module, network.options)
    return network.eval()
