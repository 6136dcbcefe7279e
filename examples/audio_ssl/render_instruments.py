"""Makes a labelled data set: parts of real MIDI pieces, played by sixteen instruments of a sound font.

The pieces are the music of OpenTTD (OpenMSX, GPL-2.0) and of Simutrans (Artistic-1.0), and the sound font is Tim
Brechbill's TimGM6mb (GPL-2.0). Needs Debian's apt-get and fluidsynth. A piece lies in one split.
"""

import csv
import random
import subprocess
from itertools import chain, cycle, repeat
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from symusic import ControlChange, Note, Score, Track

DATA = Path(__file__).parent / "data" / "instruments"
PACKAGES = ["openttd-openmsx", "simutrans-data", "timgm6mb-soundfont"]
RATE, SECONDS, PHRASES_EACH = 16_000, 2, 3
HELD_OUT = ["test"] * 24 + ["validation"] * 16
ALL_SOUND_OFF = 120
PROGRAMS = {
    "piano": 0, "electric-piano": 4, "harpsichord": 6, "vibraphone": 11, "marimba": 12, "organ": 19, "accordion": 21,
    "guitar": 24, "violin": 40, "harp": 46, "choir": 52, "trumpet": 56, "saxophone": 65, "clarinet": 71, "flute": 73,
    "banjo": 105,
}  # fmt: skip


def fetch() -> Path:
    DATA.mkdir(parents=True, exist_ok=True)
    subprocess.run(["apt-get", "download", *PACKAGES], cwd=DATA, check=True)
    for package in DATA.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, DATA], check=True)
    return DATA / "usr" / "share"


def phrases_of(piece: Path) -> list[list[Note]]:
    """Each stretch of one part that has four notes or more, moved by octaves to lie around middle C."""
    found = []
    for part in (part for part in Score(piece, ttype="second").tracks if not part.is_drum):
        played = list(part.notes.sort())
        for start in range(0, int(part.end()), SECONDS):
            notes = [note for note in played if start <= note.time < start + SECONDS and note.duration > 0.01]
            if len({note.time for note in notes}) >= 4:
                shift = 12 * round((64 - median(note.pitch for note in notes)) / 12)
                found.append([_moved(note, notes[0].time, shift) for note in notes if 0 <= note.pitch + shift < 128])
    return found


def _moved(note: Note, origin: float, semitones: int) -> Note:
    time = note.time - origin
    return Note(time, min(note.duration, SECONDS - time), note.pitch + semitones, note.velocity, "second")


def play(phrases: list[list[Note]], program: int, font: Path) -> np.ndarray:  # -> [phrases, samples]
    """All at one peak level, so that loudness does not give the instrument away."""
    score, part, slot = Score(480, ttype="second"), Track(program=program, ttype="second"), SECONDS + 1
    for n, notes in enumerate(phrases):
        part.notes.extend([Note(n * slot + x.time, x.duration, x.pitch, x.velocity, "second") for x in notes])
        part.controls.append(ControlChange((n + 1) * slot - 0.1, ALL_SOUND_OFF, 0, "second"))
    score.tracks.append(part)
    with TemporaryDirectory() as folder:
        midi, wav = Path(folder, "part.mid"), Path(folder, "part.wav")
        score.dump_midi(midi)
        options = ["-qni", "--reverb=0", "--chorus=0", f"--sample-rate={RATE}", "--audio-file-format=float"]
        subprocess.run(["fluidsynth", *options, f"--fast-render={wav}", font, midi], check=True)
        sound = soundfile.read(wav, dtype="float32")[0].mean(1)
    sounds = np.stack([sound[n * slot * RATE :][: SECONDS * RATE] for n in range(len(phrases))])
    return 0.5 * sounds / np.abs(sounds).max(1, keepdims=True).clip(min=1e-6)


def main() -> None:
    share, rng = fetch(), random.Random(0)
    pieces = sorted((share / "games").rglob("*.mid"))
    rng.shuffle(pieces)
    # Phrases are dealt to the instruments blindly, so the notes say nothing of the label.
    dealt = [rng.choices(phrases_of(piece), k=len(PROGRAMS) * PHRASES_EACH) for piece in pieces]
    sounds = np.zeros((len(pieces), len(PROGRAMS) * PHRASES_EACH, SECONDS * RATE), np.float32)
    for n, program in enumerate(PROGRAMS.values()):
        own = [notes for phrases in dealt for notes in phrases[n :: len(PROGRAMS)]]
        played = play(own, program, share / "sounds" / "sf2" / "TimGM6mb.sf2")
        sounds[:, n :: len(PROGRAMS)] = played.reshape(len(pieces), PHRASES_EACH, -1)

    rows = [["path", "start", "end", "split", "instrument", "pitch"]]
    for piece, phrases, sound, split in zip(pieces, dealt, sounds, chain(HELD_OUT, repeat("train")), strict=False):
        soundfile.write(DATA / f"{piece.stem}.wav", sound.ravel(), RATE)
        for n, (notes, instrument) in enumerate(zip(phrases, cycle(PROGRAMS))):
            pitch = median(note.pitch for note in notes)
            rows.append([f"{piece.stem}.wav", n * SECONDS, (n + 1) * SECONDS, split, instrument, pitch])
    with (DATA / "phrases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


if __name__ == "__main__" and not (DATA / "phrases.csv").exists():
    main()
