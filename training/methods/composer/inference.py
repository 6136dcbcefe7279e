"""The trained model, as `dalsegno.load` returns it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from symusic.core import ScoreTick

from dalsegno.errors import DalSegnoError
from dalsegno.spec.options import validate

from ...media.audio import write_audio
from . import rendering, windows
from .midi import MidiError, read_midi, to_score
from .model import Network
from .sampling import Sampler
from .spec import Generation, Spec
from .text import TextEncoder
from .vocabulary import Kind

FORMATS = (".mid", ".midi", ".wav", ".flac", ".png")


@dataclass(frozen=True)
class Piece:
    score: ScoreTick  # symusic's: tracks of notes, tempos and metres
    tokens: list[str]

    def save(self, path: str | Path) -> None:
        """As MIDI, as audio from the built-in synthesiser, or as a piano roll, by the suffix."""
        path = Path(path)
        match _format(path):
            case ".mid" | ".midi":
                path.write_bytes(self.score.dumps_midi())
            case ".png":
                rendering.piano_roll(self.score).save(path)
            case _:
                write_audio(path, rendering.synthesise(self.score), rendering.RATE)


class Composer:
    """Its methods take the options of `dalsegno generate`, such as `bars`, `temperature` and `seed`."""

    def __init__(self, network: Network, spec: Spec, text: TextEncoder | None) -> None:
        self.network = network
        self._spec, self._text, self._vocabulary = spec, text, network.vocabulary

    def compose(self, prompt: str = "", *, midi: str | Path | None = None, **options: Any) -> Piece:
        """A new piece, or the piece in `midi` with new bars after its last."""
        return self._generate(validate(Generation, {"prompt": prompt, "midi": midi and str(midi), **options}))

    def infill(self, midi: str | Path, first: int, last: int | None = None, **options: Any) -> Piece:
        """The piece in `midi`, with its bars from `first` to `last` written anew. Bars count from 1."""
        fill = f"{first}-{first if last is None else last}"
        return self._generate(validate(Generation, {"midi": str(midi), "fill": fill, **options}))

    def write(self, options: Generation, path: Path) -> None:
        _format(path)
        self._generate(options).save(path)

    def _generate(self, options: Generation) -> Piece:
        sampler = Sampler(self.network, self._captions(options), options)
        try:
            given = read_midi(Path(options.midi), self._vocabulary) if options.midi else np.array([], int)
        except MidiError as error:
            raise DalSegnoError(f"'{options.midi}': {error}") from None
        if options.fill:
            return self._fill(sampler, given, self._gap(options, len(self._vocabulary.places(given, Kind.BAR))))
        tokens = sampler.extend(given.tolist(), self._spec.example_tokens)
        return Piece(to_score(tokens, self._vocabulary), [self._vocabulary.names[token] for token in tokens])

    def _captions(self, options: Generation) -> list[np.ndarray | None]:
        if options.guidance != 1 and not options.prompt.strip():
            raise DalSegnoError("guidance: there is no prompt to be guided by")
        if self._text is None:
            if options.prompt:
                raise DalSegnoError(f"prompt: this model reads no text; its model.target is {self._spec.model.target}")
            return [None]
        if options.guidance != 1 and not self._spec.objective.prompt_dropout:
            raise DalSegnoError("guidance: this model never met the empty prompt; its objective.prompt_dropout is 0")
        return [self._text(text) for text in ([options.prompt] if options.guidance == 1 else [options.prompt, ""])]

    def _gap(self, options: Generation, bars: int) -> range:
        if self._spec.model.target != "infill":
            raise DalSegnoError(f"fill: this model cannot fill bars; its model.target is {self._spec.model.target}")
        if not options.midi or options.bars:
            raise DalSegnoError("fill: give the piece as midi, and leave out bars")
        first, _, last = str(options.fill).partition("-")
        gap = range(int(first) - 1, int(last or first))
        if not 0 <= gap.start < gap.stop <= bars:
            raise DalSegnoError(f"fill: '{options.midi}' has the bars 1-{bars}, so not {options.fill}")
        if len(gap) > (most := self._spec.objective.infill_bars):
            raise DalSegnoError(f"fill: this model has learnt to fill up to {most} bars at a time, not {len(gap)}")
        return gap

    def _fill(self, sampler: Sampler, piece: np.ndarray, gap: range) -> Piece:
        edges = np.append(self._vocabulary.places(piece, Kind.BAR), len(piece))
        shown = windows.around(gap, np.diff(edges), self._spec.music_tokens)
        bars = windows.whole_bars(windows.excerpt(piece, edges[shown.start], edges[shown.stop], self._vocabulary))
        asked = windows.question(bars, range(gap.start - shown.start, gap.stop - shown.start))
        answer = sampler.answer(asked, piece[edges[gap.start : gap.stop] + 1].tolist())
        if answer is None:
            raise DalSegnoError("max_tokens: the new bars did not end within that many; raise it or try another seed")
        tokens = list(chain(piece[: edges[gap.start]], answer, piece[edges[gap.stop] :]))
        score = to_score(tokens, self._vocabulary)
        score.tempos = to_score(
            piece, self._vocabulary
        ).tempos  # or a change in the gap would be lost to the bars after it
        return Piece(score, [self._vocabulary.names[token] for token in tokens])


def _format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise DalSegnoError(f"'{path}' should end in one of {', '.join(FORMATS)}")
    return path.suffix.lower()
