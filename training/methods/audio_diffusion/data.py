"""Clips and pairs of clips, cut from the examples, with their conditions, noise and times."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from dalsegno.errors import DataError

from ...codecs.projection import Projection
from ...data.corpus import Example, Split
from ...data.datasets import Dataset, Slot, Taken, abridged, outline
from .augmentation import augment, random_gap
from .conditions import Given, code_span, collate, frame_step, gap_frames, stack
from .diffusion import draw_times
from .objective import Batch
from .rows import Kind
from .scaling import Scaling
from .spec import Spec
from .text import Tokenizer
from .tracks import Recording, Tracks


class Take(NamedTuple):
    """The sides of an example that are trained on together. The first gives the conditions."""

    example: Example
    sides: tuple[str, ...]

    @property
    def frames(self) -> int:
        """Those that all sides have: nothing is ever compared with padding."""
        return min(self.example.facts["frames"][side] for side in self.sides)

    @property
    def good(self) -> list[bool]:
        return [side == "audio" and self.example.facts.get("good", True) for side in self.sides]


class Clip(NamedTuple):
    clean: np.ndarray  # [sides, model.frames, channels], with zeros after `frames`
    frames: int
    good: list[bool]
    weight: float
    given: Given
    take: Take
    start: int
    text: str | None


def check_kind(spec: Spec, kind: Kind, uri: str) -> None:
    """Whether the loss can learn from this kind of data."""
    if spec.loss == "denoise" and kind != "clips" and spec.data.denoise_on is None:
        what = "pairs" if kind == "pairs" else "labelled clips"
        unpaired = '. If these are memory maps of single clips, add "pairs": false to their description'
        raise DataError(
            f"'{uri}' holds {what}. To tune on them, set init_from and a preference loss; "
            f"to denoise them, set data.denoise_on to chosen or both{unpaired * (kind == 'pairs')}"
        )
    if spec.is_tuning and kind not in (("pairs", "labelled") if spec.loss == "kto" else ("pairs",)):
        needed = "pairs or a label column" if spec.loss == "kto" else "pairs (chosen and rejected)"
        raise DataError(
            f"{spec.loss} needs {needed}, which '{uri}' lacks; "
            f"to train on it, set objective.loss: {'kto' if kind == 'labelled' else 'denoise'}"
        )


def takes_of(examples: Iterable[Example], paired: bool, with_bad: bool) -> list[Take]:
    takes = []
    for example in examples:
        sides = ("audio", "rejected") if example.facts["kind"] == "pairs" else ("audio",)
        takes += [Take(example, sides)] if paired else [Take(example, (side,)) for side in sides]
    return [take for take in takes if with_bad or any(take.good)]


class Cutter:
    """Cuts the clip that begins at a given frame."""

    def __init__(
        self,
        spec: Spec,
        tracks: Tracks,
        scaling: Scaling | Projection,
        tokenizer: Tokenizer,
        centroids: np.ndarray | None,
    ) -> None:
        self._options, self._tracks, self._scaling = spec.model, tracks, scaling
        self._tokenizer, self._centroids = tokenizer, centroids

    def _read(self, example: Example, role: str, start: int, count: int) -> np.ndarray:
        return self._scaling.apply(self._tracks.latents(example, role, max(0, start), start + count))

    def cut(self, take: Take, start: int, aligned: bool = False) -> Clip:
        options, facts = self._options, take.example.facts
        frames = min(options.frames, take.frames - start)
        clean = np.zeros((len(take.sides), options.frames, options.channels), np.float32)
        clean[:, :frames] = [self._read(take.example, side, start, frames) for side in take.sides]

        given = Given(options)
        # The times in aligned lyrics count from the file's start, so they are wrong for any later clip.
        text = facts.get("aligned_text") if start == 0 and (aligned or "text" not in facts) else facts.get("text")
        if text and options.text.length:
            given.set_text(self._tokenizer.encode(text))
        if options.semantic.length:
            given.set_semantic(self._tracks.codes(take.example, code_span(options, start), self._centroids))
        if options.context_frames:
            given.set_context(self._before(take, start))
        if options.infill_frames and ("infill" in facts["frames"] or "gap" in facts):
            first, last = gap_frames(options, *facts.get("gap", (0, 0)))
            role = "infill" if "infill" in facts["frames"] else take.sides[0]
            given.set_alongside("infill", self._read(take.example, role, start, frames), (first - start, last - start))
        if "stem" in facts["frames"]:
            given.set_alongside("stem", self._read(take.example, "stem", start, frames))
        return Clip(clean, frames, take.good, facts.get("weight", 1.0), given, take, start, text)

    def taken(self, clip: Clip, t: float) -> Iterator[Taken]:
        """One for each side."""
        options, example, given = self._options, clip.take.example, clip.given

        def decoded(number: int) -> str:
            side = ["good" if clip.good[number] else "bad"] if example.facts["kind"] != "clips" else []
            has_text = (given.text != options.text.vocabulary - 1).any()  # augmentation may have dropped it
            heard = {"codes": given.semantic != options.semantic.padding, **given.known}
            return "; ".join(
                [
                    *side,
                    f"latents {outline(clip.clean[number, : clip.frames])}",
                    f"t {t:.3f}",
                    *([f"text {abridged(clip.text or '')!r}"] if has_text else []),
                    *(f"{kind} {known.sum()}/{len(known)}" for kind, known in heard.items() if known.any()),
                ]
            )

        rate = options.codec.frame_rate
        span = example.facts.get("start", 0) + clip.start / rate, clip.frames / rate
        for number, side in enumerate(clip.take.sides):
            yield Taken(example.id, self._tracks.uri(example, side), *span, "seconds", partial(decoded, number))

    def recording(self, clip: Clip, audio_channels: int) -> Recording | None:
        rate = self._options.codec.frame_rate
        return self._tracks.recording(clip.take.example, clip.start / rate, clip.frames / rate, audio_channels)

    def _before(self, take: Take, start: int) -> np.ndarray:
        """The end of the row's context, if the clip is near enough to it, and then the track's own past."""
        count, example = self._options.context_frames, take.example
        own = self._read(example, take.sides[0], start - count, count)
        if "context" not in example.facts["frames"] or len(own) == count:
            return own
        return np.concatenate([self._read(example, "context", example.facts["frames"]["context"] - count, count), own])


def make_batch(clips: Sequence[Clip], noise: np.ndarray, t: np.ndarray) -> Batch:
    valid = torch.arange(noise.shape[1]) < torch.tensor([clip.frames for clip in clips])[:, None]
    return Batch(
        clean=stack([clip.clean for clip in clips]),
        good=torch.tensor([clip.good for clip in clips]),
        noise=torch.from_numpy(noise),
        t=torch.from_numpy(t),
        conditions=collate([clip.given for clip in clips]),
        valid=None if valid.all() else valid,  # without a mask, attention can take its fastest kernel
        from_mean=torch.zeros(len(clips), dtype=torch.bool),
        weight=torch.tensor([clip.weight for clip in clips]),
    )


class Clips(Dataset[Batch]):
    """A take has as many items as clips fit into it. Training cuts them anywhere, and validation end to end."""

    def __init__(self, spec: Spec, cutter: Cutter, split: Split, weight: float | None) -> None:
        super().__init__(split.name, weight, spec.train.micro_batch_size)
        self._spec, self._cutter = spec, cutter
        self._examples = split.examples
        found = (
            (number, place, take.frames)
            for number, example in enumerate(split.examples)
            for place, take in enumerate(self._takes_of(example))
        )
        self._takes = np.fromiter(found, (int, 3))  # [takes, (example, which of its takes, frames)]
        if not len(self._takes):
            raise DataError(f"data.denoise_on: '{split.name}' has no good clip to train or to validate on")
        self._starts = np.append(0, (self._takes[:, 2] // spec.model.frames).clip(min=1).cumsum())

    def _takes_of(self, example: Example) -> list[Take]:
        return takes_of([example], self._spec.is_tuning, self._spec.data.denoise_on != "chosen")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def load(self, items: Sequence[int], slot: Slot) -> Batch:
        objective, rng = self._spec.objective, slot.rng
        clips = [self._clip(item, slot) for item in items]
        noise = rng.standard_normal((len(clips), *clips[0].clean.shape[1:]), np.float32)
        places = slot.number * self.batch_size + np.arange(len(clips))
        t = draw_times(objective, rng, self._spec.seed if slot.training else "validation", places)
        batch = make_batch(clips, noise, t)
        if slot.taken is not None:
            slot.taken.extend(chain.from_iterable(map(self._cutter.taken, clips, t)))
        from_mean = rng.random(len(clips)) < objective.augmentation.mean_input * slot.training
        return batch._replace(good=batch.good ^ objective.swap_labels, from_mean=torch.from_numpy(from_mean))

    def _clip(self, item: int, slot: Slot) -> Clip:
        model, options, rng = self._spec.model, self._spec.objective.augmentation, slot.rng
        number = int(np.searchsorted(self._starts, item, "right")) - 1
        example, place, _ = self._takes[number].tolist()
        take = self._takes_of(self._examples[example])[place]
        if not slot.training:
            return self._cutter.cut(take, int(item - self._starts[number]) * model.frames)

        step = frame_step(model)
        aligned = "aligned_text" in take.example.facts and rng.random() < options.aligned_text
        start = 0 if aligned else step * int(rng.integers(max(0, take.frames - model.frames) // step + 1))
        clip = self._cutter.cut(take, start, aligned)
        may_infill = model.infill_frames and len(take.sides) == 1 and not clip.given.known["infill"].any()
        if may_infill and rng.random() < options.self_infill:
            clip.given.set_alongside("infill", clip.clean[0, : clip.frames], random_gap(clip.frames, rng))
        augment(clip.given, options, rng)
        return clip
