"""Clips: encoded once, checked against each source's layout and the budgets, and batched with their draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from heapq import nsmallest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...data.corpus import Example, Split
from ...data.datasets import Dataset, Plan, Slot, Taken, abridged, outline
from ...data.entries import Prepared, Unusable
from ...data.files import Files
from ...data.prepared import PreparedCache
from ...data.segments import SPAN, Audio, refuse_if_cut_short
from ...data.sounds import Sample, open_sound
from ...seeds import seed_of
from .codecs import Posterior, SpeechCodec
from .model import Statistics
from .spec import Layout, Spec
from .tokens import Vocabulary
from .waveforms import even_edges, read_speech, resample, whole_patches

STATISTICS_CLIPS = 2000
MOST_SILENCE = 300  # seconds at a clip's ends; a file that is over the budget by more is not even read
MOST_VOICE_SECONDS = 60  # of the clip that a row names as its voice
LEAST_VARIANCE = 0.01  # a band above all the clips' content never leaves the floor


class Utterance(NamedTuple):
    """A clip, with all the draws for one use of it."""

    tokens: list[int]
    latents: np.ndarray  # [patches, frames, latent], raw
    speaker: np.ndarray
    t: float
    noise: np.ndarray  # like the latents
    keeps_text: bool = True
    keeps_speaker: bool = True


class Batch(NamedTuple):
    """Utterances, padded at the end."""

    tokens: Tensor  # [clips, tokens]
    lengths: Tensor  # [clips], in tokens
    is_audio: Tensor  # [clips, tokens]
    before_audio: Tensor  # [clips, patches]: the position whose state draws each patch
    patches: Tensor  # [clips]
    latents: Tensor  # [clips, patches, frames, latent]
    noise: Tensor
    speaker: Tensor  # [clips, speaker_dim]
    t: Tensor  # [clips]
    keeps_text: Tensor  # [clips]
    keeps_speaker: Tensor  # [clips]


def collate(utterances: Sequence[Utterance], vocabulary: Vocabulary) -> Batch:
    def padded(field: str, value: float = 0) -> Tensor:
        rows = [torch.as_tensor(getattr(one, field)) for one in utterances]
        return pad_sequence(rows, batch_first=True, padding_value=value)

    tokens = padded("tokens", vocabulary.eos)
    is_audio = tokens == vocabulary.audio
    return Batch(
        tokens=tokens,
        lengths=torch.tensor([len(one.tokens) for one in utterances]),
        is_audio=is_audio,
        before_audio=pad_sequence([row.nonzero()[:, 0] - 1 for row in is_audio], batch_first=True),
        patches=is_audio.sum(1),
        latents=padded("latents"),
        noise=padded("noise"),
        speaker=padded("speaker"),
        t=torch.tensor([one.t for one in utterances], dtype=torch.float32),
        keeps_text=torch.tensor([one.keeps_text for one in utterances]),
        keeps_speaker=torch.tensor([one.keeps_speaker for one in utterances]),
    )


def text_of(clip: Example) -> str:
    return str((clip.facts if clip.part else clip.entry.fields)["text"])


def prepare_clip(spec: Spec, vocabulary: Vocabulary, codec: SpeechCodec, sample: Sample) -> Prepared:
    text, model = sample.cells.get("text", ""), spec.model
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        raise Unusable(f"its text should be a string, not {text!r:.60}")
    try:
        if not (tokens := vocabulary.encode(str(text))):
            raise Unusable("it has no text; add one or remove " + ("it" if sample.part else "the line"))
    except ValueError as error:
        raise Unusable(str(error)) from None
    if "voice" in sample.sounds:
        with sample.open("voice") as audio:
            read_speech(audio, MOST_VOICE_SECONDS)
    with sample.open() as audio:
        refuse_if_cut_short(sample.cells.get(SPAN), audio)
        samples, rate = read_speech(audio, spec.train.micro_batch_seconds + MOST_SILENCE)
    samples = even_edges(resample(samples, rate, model.sample_rate), model.sample_rate)
    samples = whole_patches(samples, model.patch_samples)
    patches = len(samples) // model.patch_samples
    _check_duration(spec, patches)  # `admit_clip` would too, but encoding minutes of audio could exhaust memory

    posterior = {name: array for name, array in codec.encode(samples)._asdict().items() if array is not None}
    arrays = {"text": np.array(tokens, np.int32), "speakers": codec.training_speakers(samples), **posterior}
    facts = {"patches": patches, "text_tokens": len(tokens), "posterior": list(posterior)}
    return Prepared(facts | {"text": text} if sample.part else facts, arrays)


def admit_clip(spec: Spec, vocabulary: Vocabulary, clip: Example, layout: Layout) -> Example:
    patches, text_tokens = clip.facts["patches"], clip.facts["text_tokens"]
    _check_duration(spec, patches)
    if layout == "interleave" and patches < text_tokens:
        raise Unusable(
            f"the interleave layout needs a patch for each of its {text_tokens} tokens, and it has {patches}"
        )
    tokens = len(vocabulary.lay_out(layout, [0] * text_tokens, patches))
    if tokens > (budget := spec.train.micro_batch_tokens):
        raise Unusable(f"its {tokens} tokens exceed train.micro_batch_tokens ({budget}); split it, or raise that")
    return replace(clip, facts=clip.facts | {"layout": layout, "tokens": tokens})


def _check_duration(spec: Spec, patches: int) -> None:
    if patches > spec.model.patches(budget := spec.train.micro_batch_seconds):
        raise Unusable(
            f"its {spec.model.seconds(patches):.1f} s, with the silence at its ends, exceed "
            f"train.micro_batch_seconds ({budget:g}); split it, or raise that"
        )


class Clips(Dataset[Batch]):
    def __init__(
        self,
        spec: Spec,
        cache: PreparedCache,
        vocabulary: Vocabulary,
        codec: SpeechCodec,
        split: Split,
        weight: float | None,
    ) -> None:
        super().__init__(split.name, weight, spec.train.micro_batch_size)
        self.examples = split.examples
        self._spec, self._cache, self._vocabulary, self._codec = spec, cache, vocabulary, codec
        self._sizes = np.fromiter(((clip.facts["patches"], clip.facts["tokens"]) for clip in split.examples), (int, 2))

    def __len__(self) -> int:
        return len(self.examples)

    def plan(self, order: np.ndarray) -> Plan:
        """Sort each pool of clips by length, and cut it wherever a padded micro-batch would pass a budget."""
        train = self._spec.train
        most_patches = self._spec.model.patches(train.micro_batch_seconds)
        batches: list[np.ndarray] = []
        for start in range(0, len(order), train.sorting_pool):
            sizes = self._sizes[pool := order[start : start + train.sorting_pool]].tolist()
            cut: list[list[int]] = [[]]  # places in the pool
            longest = 0
            for place in sorted(range(len(pool)), key=lambda place: sizes[place][0]):
                patches, tokens = sizes[place]
                room = min(self.batch_size, most_patches // patches, train.micro_batch_tokens // max(longest, tokens))
                if len(cut[-1]) >= room:
                    cut.append([])
                    longest = 0
                cut[-1].append(place)
                longest = max(longest, tokens)
            # A batch's first clip has a random place in the pool, so this undoes the sorting between batches.
            batches += [pool[places] for places in sorted(cut)]
        return batches  # type: ignore[return-value]

    def load(self, items: Sequence[int], slot: Slot) -> Batch:
        clips = [self.examples[item] for item in items]
        utterances = [self.draw(clip, slot.rng, slot.training) for clip in clips]
        if slot.taken is not None:
            slot.taken.extend(map(self._taken, clips, utterances))
        return collate(utterances, self._vocabulary)

    def _taken(self, clip: Example, utterance: Utterance) -> Taken:
        def decoded() -> str:
            kept = {"text": utterance.keeps_text, "speaker": utterance.keeps_speaker}
            text = f"{abridged(text_of(clip))!r} in {len(utterance.tokens)} tokens"
            dropped = "".join(f"; {what} dropped" for what in kept if not kept[what])
            return f"{text}; latents {outline(utterance.latents)}; t {utterance.t:.3f}{dropped}"

        # As it is in the file. Only what 0.1.0 prepared lacks that, and gives the length with the added silence.
        seconds = clip.facts.get("seconds", self._spec.model.seconds(len(utterance.latents)))
        return Taken(clip.id, clip.entry.files["audio"].uri, clip.facts.get("start"), seconds, "seconds", decoded)

    def text(self, clip: Example) -> list[int]:
        return self._cache.array(clip, "text").tolist()

    def sound(self, files: Files, clip: Example) -> AbstractContextManager[Audio]:
        return open_sound(files, self._cache, clip)

    def posterior(self, clip: Example) -> Posterior:
        return self._codec.narrow(Posterior(*(self._cache.array(clip, name) for name in clip.facts["posterior"])))

    def draw(self, clip: Example, rng: np.random.Generator, training: bool) -> Utterance:
        model = self._spec.model
        latents = self.posterior(clip).draw(rng).reshape(-1, model.patch_size, model.latent_dim)
        return Utterance(
            tokens=self._vocabulary.lay_out(clip.facts["layout"], self.text(clip), len(latents)),
            latents=latents,
            speaker=rng.choice(self._cache.array(clip, "speakers")),
            t=rng.random(),
            noise=rng.standard_normal(latents.shape, np.float32),
            keeps_text=not training or rng.random() >= model.cfg_droprate,
            keeps_speaker=not training or rng.random() >= model.xvec_drop_rate,
        )


def latents_to_fit(cache: PreparedCache, splits: Sequence[Split]) -> Iterator[np.ndarray]:
    """The codec's own, of a fixed subset of the clips."""
    clips = (clip for split in splits for clip in split.examples)
    return (cache.array(clip, "mean") for clip in nsmallest(STATISTICS_CLIPS, clips, lambda clip: seed_of(clip.id)))


def latent_statistics(cache: PreparedCache, codec: SpeechCodec, splits: Sequence[Split]) -> Statistics:
    narrowed = [codec.narrow(Posterior(latents)).mean for latents in latents_to_fit(cache, splits)]
    frames = np.concatenate(narrowed, dtype=np.float64)
    return Statistics(frames.mean(0).tolist(), frames.var(0).clip(min=LEAST_VARIANCE).tolist())
