"""The built-in scorers, which judge generated audio or video through a pretrained encoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dalsegno.errors import DataError
from dalsegno.spec.scorers import Scorer

from ..encoders.audio import AudioEncoder, cosine
from ..encoders.pictures import PictureEncoder
from .distances import KernelDistance, Labelled, cubic_kernel, frechet_distance, gaussian_kernel
from .jackknife import Statistic, groups_of, pseudo_values
from .observations import Observation

REAL_SIDE = {"audio": ("audio", "recording"), "video": ("frames", "recording"), "text_audio": ("text",)}


class Embedded(NamedTuple):
    example: str
    file: str
    made: np.ndarray  # [vectors, width]
    real: np.ndarray  # the same, of the recording or of the text
    recoded: np.ndarray | None = None  # of the recording after a round trip through the codec


class Embedder:
    def __init__(self, scorer: Scorer, number: int, device: torch.device, pulse: Callable[[], None]) -> None:
        self._scorer, self._field, self._pulse = scorer, f"evaluation.scorers.{number}", pulse
        kind = PictureEncoder if scorer.about.use == "video" else AudioEncoder
        self._encoder = kind(scorer.encoder_at(number), device)

    def embed(self, added: tuple[str, str, Any, Any]) -> Embedded | None:
        """Of what `add_output` was given. None for an example with no recording or text to judge it by."""
        self._pulse()
        name, file, example, output = added
        encoder, seconds = self._encoder, self._scorer.window_seconds
        given, made = (
            _Values(one, f"{self._field}: the {what} for {name}")
            for one, what in ((example, "example"), (output, "output"))
        )
        if isinstance(example, Mapping) and not example.keys() & REAL_SIDE[self._scorer.about.use]:
            return None
        if isinstance(encoder, PictureEncoder):
            videos = [made.frames("frames"), given.frames("recording", "frames")]
            videos += [given.frames("frames")] if given.has("recording", "frames") else []
            return Embedded(name, file, *(encoder.vector(frames)[None] for frames in videos))
        sound = made.samples("audio"), (made if made.has("sample_rate") else given).rate("sample_rate")
        if self._scorer.about.use == "audio":
            sounds = [sound, (given.samples("recording", "audio"), given.rate("recording_rate", "sample_rate"))]
            sounds += [(given.samples("audio"), given.rate("sample_rate"))] if given.has("recording", "audio") else []
            return Embedded(name, file, *(encoder.vectors(*one, seconds) for one in sounds))
        text = given.text("text")
        return Embedded(name, file, encoder.vector(*sound)[None], encoder.text_vector(text)[None]) if text else None


def observations(
    kind: str, embedded: Sequence[Embedded], pulse: Callable[[], None] = lambda: None
) -> list[Observation]:
    if kind == "text_audio_agreement":
        return [Observation(one.example, one.file, cosine(one.made[0], one.real[0]), 1.0) for one in embedded]
    statistic = _frechet(embedded) if kind.startswith("frechet") else _kernel(embedded, kind)
    return pseudo_values(statistic, [one.example for one in embedded], [one.file for one in embedded], pulse)


def _frechet(embedded: Sequence[Embedded]) -> Statistic:
    made, real = [one.made for one in embedded], [one.real for one in embedded]
    return lambda kept: frechet_distance(*(np.concatenate([side[n] for n in kept]) for side in (made, real)))


def _kernel(embedded: Sequence[Embedded], kind: str) -> Statistic:
    names = [one.file for one in embedded]
    files, groups = np.unique(names, return_inverse=True)[1], groups_of(names)
    made, real = (
        Labelled(np.concatenate(side), *(labels.repeat(list(map(len, side))) for labels in (files, groups)))
        for side in ([one.made for one in embedded], [one.real for one in embedded])
    )
    kernel = gaussian_kernel(real.vectors) if kind == "kernel_audio_distance" else cubic_kernel
    distance = KernelDistance(made, real, kernel)
    return lambda kept: distance.among(np.unique(groups[kept]))


class _Values:
    """An example or an output, which a user's method may have given any form. Of several keys the first counts."""

    def __init__(self, values: Any, whose: str) -> None:
        self._values, self._whose = values if isinstance(values, Mapping) else {}, whose

    def has(self, *keys: str) -> bool:
        return all(key in self._values for key in keys)

    def samples(self, *keys: str) -> np.ndarray:
        def fits(value: Any) -> bool:
            return isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind == "f" and value.size > 0

        return self._take(keys, fits, "samples from -1 to 1, with or without an axis of channels")

    def frames(self, *keys: str) -> np.ndarray:
        def fits(value: Any) -> bool:
            is_video = isinstance(value, np.ndarray) and value.ndim == 4 and value.shape[3] in (1, 3) and value.size > 0
            return is_video and (value.dtype == np.uint8 or value.dtype.kind == "f")

        return self._take(keys, fits, "[frames, height, width, 1 or 3 colours], as bytes or from 0 to 1")

    def rate(self, *keys: str) -> int:
        def fits(value: Any) -> bool:
            return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf" and 1000 <= value <= 1_000_000

        return int(self._take(keys, fits, "a number of hertz from 1,000 to 1,000,000"))

    def text(self, *keys: str) -> str | None:
        return self._take(keys, lambda value: isinstance(value, str | None), "a text or None")

    def _take(self, keys: Sequence[str], fits: Callable[[Any], bool], wanted: str) -> Any:
        key = next((key for key in keys if key in self._values), None)
        if key is None:
            has = f"; it has {', '.join(map(str, self._values)):.200}" if self._values else ""
            raise DataError(f"{self._whose} should be a dict with '{keys[-1]}' ({wanted}){has}")
        if not fits(value := self._values[key]):
            found = f"{value.dtype} of shape {list(value.shape)}" if isinstance(value, np.ndarray) else f"{value!r:.60}"
            raise DataError(f"{self._whose} has {found} as '{key}', which should be {wanted}")
        return value
