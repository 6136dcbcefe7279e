"""Which samples of two models may be set against each other: those of one example, and no others."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from dalsegno.errors import Problem, SpecError
from dalsegno.schemas import Sample

from .sources import Source

# Beside a model's own sounds, audio_diffusion renders its frozen reference's, and tts a recording through its codec.
_NOT_ITS_OWN = re.compile(r"(sample-\d+-reference|codec-\d+)\.\w+")
_TRANSCRIPT = re.compile(r'; heard as ".*"\Z', re.DOTALL)  # tts adds it, and it would tell the two apart


class Match(NamedTuple):
    name: str
    media_type: str
    caption: str | None
    prompt: str | None


class Pairing(NamedTuple):
    a: Source
    b: Source
    matches: list[Match]
    unmatched: int  # sounds of either side


def choose(of_a: Sequence[Source], of_b: Sequence[Source]) -> Pairing:
    """The two sets that share the most examples; among equals, the first."""
    options = [_pair(a, b) for a, b in product(of_a, of_b) if a.folder != b.folder]
    if not options or [one.folder for one in of_a] == [one.folder for one in of_b]:
        raise SpecError(Problem("b", "it stands for the same samples as a"))
    if (best := max(options, key=lambda one: len(one.matches))).matches:
        return best
    for field, sources in (("a", of_a), ("b", of_b)):
        if not any(map(_sounds, sources)):
            raise SpecError(Problem(field, "none of its samples is a sound that the model made"))
    raise SpecError(Problem("b", "it has no sample of the same example as a; evaluate both with the same --data"))


def _pair(a: Source, b: Source) -> Pairing:
    ours, theirs = _sounds(a), _sounds(b)
    same_data = a.test_set == b.test_set if a.test_set and b.test_set else a.data == b.data
    may_share = same_data or not (a.test_set and b.test_set)
    matches = [
        Match(name, one.media_type, caption, one.prompt or other.prompt)
        for name, one in ours.items()
        if may_share and (other := theirs.get(name)) and (caption := _example(one)) == _example(other)
        if caption or same_data  # with no caption, only its place in the same data says what it is of
        if len({one.prompt, other.prompt} - {None}) < 2
    ]
    return Pairing(a, b, matches, len(ours) + len(theirs) - 2 * len(matches))


def _sounds(source: Source) -> dict[str, Sample]:
    audible = (one for one in source.samples if one.media_type.startswith("audio/") and one.media_type != "audio/midi")
    return {one.name: one for one in audible if not _NOT_ITS_OWN.fullmatch(one.name)}


def _example(sample: Sample) -> str | None:
    return _TRANSCRIPT.sub("", sample.caption or "") or None
