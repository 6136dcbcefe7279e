"""What an evaluation has the model say: each held-out text, in the voice of a clip that says something else."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ...data.corpus import BY_CONTENT, Example
from ...data.files import Files
from ...data.sounds import place_of
from ...media.audio import open_audio
from ...seeds import seed_of
from .data import Clips, text_of
from .inference import Synthesizer
from .spec import Generation

LONGEST_SECONDS = 600  # that a text without a recording is taken to last


class Said(NamedTuple):
    samples: np.ndarray
    voice: np.ndarray  # the clip, as the codec got it
    stopped: bool  # by itself
    caption: str


class Prompt(NamedTuple):
    source: Clips
    clip: Example
    other: Example | None  # of the same source, with another text

    @property
    def name(self) -> str:
        return f"{self.source.name}/{self.clip.id}"

    @property
    def recording(self) -> str:
        """A shard holds many."""
        return self.clip.group if self.clip.group.startswith(BY_CONTENT) else place_of(self.clip)

    @property
    def is_recorded(self) -> bool:
        """A Seed-TTS-eval list may hold texts that nobody has said."""
        return self.clip.entry.files["audio"] != self.clip.entry.files.get("voice")

    def say(self, synthesizer: Synthesizer, files: Files, continuation: bool | None, rng: np.random.Generator) -> Said:
        """The voice is another clip's, whose vector can thus give nothing of the words away."""
        clip, lender, text = self.clip, self.other or self.clip, text_of(self.clip)
        if named := clip.entry.files.get("voice"):
            with files.open(named) as stream, open_audio(stream) as audio:
                voice = synthesizer.voice_of(audio)
            whose, voice_text = named.uri.rpartition("/")[2], clip.entry.fields["voice_text"]
        else:
            with self.source.sound(files, lender) as audio:
                voice = synthesizer.voice_of(audio)
            whose, voice_text = lender.id, text_of(lender)
        goes_on = bool(named) if continuation is None else continuation

        seconds = synthesizer.network.options.seconds(clip.facts["patches"])
        if not self.is_recorded:  # then that is the voice clip's length, whose pace must serve
            seconds = min(seconds * len(text) / len(voice_text), LONGEST_SECONDS)
        options = Generation(text=text, layout=clip.facts["layout"], max_seconds=2 * seconds + 1)
        if goes_on:
            options = options.model_copy(update={"voice_text": voice_text})
        latents, stopped = synthesizer.generate(options, voice, rng)
        caption = f'"{text}" {"going on from" if goes_on else "in the voice of"} {whose}'
        caption += ", interleaved" * (options.layout == "interleave")
        return Said(synthesizer.codec.decode(latents), voice, stopped, caption)


def pair_up(clips: Sequence[Example]) -> list[tuple[Example, Example | None]]:
    """The clips in an order that follows from their ids, each with the next one that says something else."""
    ring = sorted(clips, key=lambda clip: seed_of("evaluation", clip.id))
    pairs = []
    for place, clip in enumerate(ring):
        others = (ring[(place + step) % len(ring)] for step in range(1, len(ring)))
        pairs.append((clip, next((other for other in others if text_of(other) != text_of(clip)), None)))
    return pairs


def in_turn(sources: Sequence[Clips]) -> list[Prompt]:
    rounds = zip_longest(*([Prompt(source, *pair) for pair in pair_up(source.examples)] for source in sources))
    return [prompt for prompts in rounds for prompt in prompts if prompt]
